"""The hook that evaluates the greedy policy during a run and at its end."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from rdqn_tf.collection.collector import Collector
from rdqn_tf.config.run_config import Config
from rdqn_tf.config.settings import RandomStream
from rdqn_tf.envs.vector import Episode, generate_env_seeds
from rdqn_tf.evaluation.episode_runner import EpisodeRunner, StepCap
from rdqn_tf.evaluation.intervals import ReturnRange
from rdqn_tf.evaluation.result import EvaluationResult
from rdqn_tf.evaluation.value_errors import ValueErrors
from rdqn_tf.inference.policy import GreedyNetwork
from rdqn_tf.runs.info_names import name_info_metrics
from rdqn_tf.training.callbacks import EVAL_RETURN
from rdqn_tf.training.evaluation_envs import EvaluationEnvs
from rdqn_tf.training.hooks import TrainingHook, has_crossed_period
from rdqn_tf.training.loop import TrainingLoop
from rdqn_tf.utils.cooperative_job import CooperativeJob
from rdqn_tf.utils.errors import RunError

_MIN_FINAL_EPISODES, _MAX_FINAL_EPISODES = 30, 10_000
# Further episodes may take this fraction of the run's steps, up to the limit.
_FINAL_STEP_FRACTION, _MAX_FINAL_STEPS = 0.2, 20_000
_TARGET_INTERVAL_WIDTH = 0.08  # As a fraction of the mean.
_MAX_RESULT_DELAY = 20_000  # In steps.


class _PendingEvaluation(NamedTuple):
    step: int
    weights: list[np.ndarray]
    longest_episode: int
    job: CooperativeJob[EvaluationResult]


class Evaluator(TrainingHook):
    """Runs episodes while the loop waits for the learner, and emits the score a fixed delay later.

    Args:
        loop: The loop that calls this hook.
        config: The run's configuration.
        network: Runs the greedy policy.
        check_for_stop: Is called between evaluation steps, and may raise.
        is_blocking: Whether training waits for each score, as callbacks need.
        shared_collector: The collector whose one instance evaluation must borrow. An evaluation
            then waits until the training episode has ended, and training waits for the score.

    Attributes:
        best_return: The highest mean return so far.
        best_weights: The latest weights that reached it.
        longest_episode: The length of the longest training episode so far.
        envs: Provides the evaluation environments.
        is_running_episodes: Whether an evaluation is running, or has raised.
    """

    def __init__(
        self,
        loop: TrainingLoop,
        config: Config,
        network: GreedyNetwork,
        check_for_stop: Callable[[], None],
        is_blocking: bool,
        shared_collector: Collector | None,
    ) -> None:
        self._loop, self._network, self._check_for_stop = loop, network, check_for_stop
        self._task, self._run, self._agent_settings = config.task, config.run, config.agent
        self._period = self._run.get_period(self._run.evaluations)
        self._shared_collector = shared_collector
        self.envs = EvaluationEnvs(shared_collector)
        self._evaluated_step = self.longest_episode = 0
        self._is_endless = self.is_running_episodes = False
        is_blocking = is_blocking or config.task.is_exclusive
        self._result_delay = 0 if is_blocking else min(self._period // 2, _MAX_RESULT_DELAY)
        self._pending: _PendingEvaluation | None = None
        self.best_return: float | None = None
        self.best_weights: list[np.ndarray] = []

    def on_episode(self, step: int, episode: Episode) -> None:
        self.longest_episode = max(self.longest_episode, episode.length)

    def should_pause(self) -> bool:
        collector = self._shared_collector
        return collector is not None and self._is_due() and collector.is_between_episodes

    def between_steps(self) -> None:
        if self._shared_collector:
            self.finish_pending_evaluation()  # An interrupted one must not wait for an episode.
        if self.should_pause():
            self._start_evaluation()

    def before_round(self) -> None:
        if self._shared_collector is None and self._is_due():
            self._start_evaluation()
        elif self._pending and self._loop.source.step >= self._pending.step + self._result_delay:
            self.finish_pending_evaluation()

    def while_waiting(self, is_waiting: Callable[[], bool]) -> None:
        if self._pending:
            self._pending.job.advance(is_waiting)

    def finish_pending_evaluation(self) -> None:
        """Runs the remaining episodes of any pending evaluation, and records its score."""
        if self._pending:
            step, weights, _, job = self._pending
            self.is_running_episodes = True
            result = job.run_to_completion(self._check_for_stop)
            self.is_running_episodes, self._pending = False, None
            self._record_result(step, weights, result)

    def close(self) -> None:
        """Closes the evaluation environments."""
        with contextlib.closing(self.envs):
            if self._pending:
                self._pending.job.close()

    def evaluate_final_policy(self, training_range: ReturnRange | None) -> EvaluationResult:
        """Scores the final policy, on episodes that no earlier evaluation has used.

        Args:
            training_range: The lowest and highest training return.
        """
        step, fixed_count = self._loop.source.step, self._run.final_episodes
        episode_count = fixed_count or _MIN_FINAL_EPISODES
        is_endless = self._is_endless and not self.longest_episode
        cap = StepCap(self._task.eval_time_limit, self.longest_episode, is_endless)
        max_steps = 0 if fixed_count else min(_FINAL_STEP_FRACTION * step, _MAX_FINAL_STEPS)
        weights = self._loop.learner.get_weights()
        with self._open_runner(step, weights, episode_count, cap, is_final=True) as runner:
            while episode_count > len(runner.result.episodes):
                result = runner.run_episodes(episode_count, self._check_for_stop)
                interval = result.compute_interval(training_range)
                max_width = _TARGET_INTERVAL_WIDTH * abs(result.returns.mean())
                if not interval or interval[1] - interval[0] > max_width:
                    max_count = int(max_steps * episode_count / result.step_count)
                    episode_count = min(2 * episode_count, max_count, _MAX_FINAL_EPISODES)
            return runner.result

    def record_final_result(self, result: EvaluationResult) -> None:
        """Records the final score, unless this step has a score already."""
        if self._evaluated_step != (step := self._loop.source.step):
            self._evaluated_step = step
            self._record_result(step, self._loop.learner.get_weights(), result)

    def get_state(self) -> dict[str, Any]:
        pending = self._pending
        return {
            "step": self._evaluated_step,
            "pending_weights": pending.weights if pending else [],
            "pending_longest_episode": pending.longest_episode if pending else 0,
            "best_return": self.best_return,
            "best_weights": self.best_weights,
            "longest_episode": self.longest_episode,
            "is_endless": self._is_endless,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._evaluated_step = state["step"]
        self.best_return, self.best_weights = state["best_return"], state["best_weights"]
        self.longest_episode, self._is_endless = state["longest_episode"], state["is_endless"]
        if weights := state["pending_weights"]:
            self._create_job(weights, state["pending_longest_episode"])

    def _is_due(self) -> bool:
        step = self._loop.source.step
        is_last_step = step >= self._run.steps
        return not is_last_step and has_crossed_period(self._evaluated_step, step, self._period)

    def _start_evaluation(self) -> None:
        self.finish_pending_evaluation()
        weights = self._loop.learner.get_weights()
        self._evaluated_step = self._loop.source.step
        self._create_job(weights, self.longest_episode)
        if not self._result_delay:
            self.finish_pending_evaluation()

    def _create_job(self, weights: list[np.ndarray], longest_episode: int) -> None:
        step, episode_count = self._evaluated_step, self._run.eval_episodes
        # An early policy often cycles without end, so the training episodes set the step cap.
        is_endless = self._is_endless or longest_episode > 0
        cap = StepCap(self._task.eval_time_limit, longest_episode, is_endless)

        def run_episodes() -> Generator[None, None, EvaluationResult]:
            with self._open_runner(step, weights, episode_count, cap, is_final=False) as runner:
                yield from runner.iterate_steps(episode_count)
                return runner.result

        job = CooperativeJob(run_episodes())
        self._pending = _PendingEvaluation(step, weights, longest_episode, job)

    def _record_result(
        self, step: int, weights: list[np.ndarray], result: EvaluationResult
    ) -> None:
        """Keeps `weights` if they are the best so far, and passes the metrics to every hook."""
        mean_return = float(result.returns.mean())
        if self.best_return is None or mean_return >= self.best_return:
            self.best_return, self.best_weights = mean_return, weights
        metrics = {EVAL_RETURN: mean_return}
        if result.capped_lengths:
            metrics["eval/capped_episodes"], self._is_endless = len(result.capped_lengths), True
        metrics |= name_info_metrics("eval_info", result.compute_info_means())
        metrics |= result.value_errors.get_metrics() if result.value_errors else {}
        self._loop.hooks.on_metrics(step, metrics)

    @contextlib.contextmanager
    def _open_runner(
        self, step: int, weights: list[np.ndarray], episode_count: int, cap: StepCap, is_final: bool
    ) -> Iterator[EpisodeRunner]:
        task, run = self._task, self._run
        subkeys = (step, 1) if is_final and self._evaluated_step == step else (step,)
        seed_sequence = run.get_seed_sequence(RandomStream.EVALUATION, *subkeys)
        # Halving leaves room below 2³¹ for the seeds of the later episodes.
        seed = generate_env_seeds(seed_sequence, 1)[0] // 2
        reward_scale = self._agent_settings["reward_scale_factor"] or 1.0
        value_errors = ValueErrors(self._agent_settings["gamma"], reward_scale, task.clip_rewards)
        result = EvaluationResult(task, seed, run.eval_epsilon, value_errors=value_errors)
        try:
            with self.envs.open(task, episode_count, seed, allows_native=not is_final) as envs:
                make_q_values = functools.partial(self._network.make_stepper, "q_values", weights)
                yield EpisodeRunner(envs, make_q_values, result, cap, is_exact=False)
        except RunError as error:
            raise RunError(f"At step {step:,}: {error.message}") from error
