"""Connects the training loop to its hooks in an open run directory, and writes the results."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import platform
import shutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from rdqn_tf.collection.collector import Collector, ExperienceSource, SourceLostError
from rdqn_tf.evaluation.intervals import ReturnRange
from rdqn_tf.evaluation.result import EvaluationResult, format_score
from rdqn_tf.inference.policy import Policy, TrainingEnvInfo
from rdqn_tf.replay.buffer import ReplayBuffer
from rdqn_tf.runs import episodes
from rdqn_tf.runs.logs import Logs
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.training.builder import TrainingComponents
from rdqn_tf.training.callbacks import Callback, CallbackHook, stop_at_return
from rdqn_tf.training.checkpointer import Checkpointable, Checkpointer, Stopwatch
from rdqn_tf.training.evaluator import Evaluator
from rdqn_tf.training.hooks import EarlyStop, HookList, StopHook
from rdqn_tf.training.loop import TrainingLoop
from rdqn_tf.training.metrics_logger import MetricsLogger
from rdqn_tf.training.online_source import OnlineBatchSource
from rdqn_tf.utils.progress import ProgressBar
from rdqn_tf.utils.signals import StopRequested, StopSignal
from rdqn_tf.utils.version import VERSION

_LIBRARIES = ("tensorflow", "tf-agents", "dm-reverb", "gymnasium", "gin-config", "numpy")


class Trainer:
    """Trains one online run.

    Attributes:
        is_trained: Whether only the final evaluation and the exports remain.
    """

    def __init__(
        self,
        components: TrainingComponents,
        collector: ExperienceSource,
        replay_buffer: ReplayBuffer,
        logs: Logs,
        directory: RunDirectory,
        callbacks: Sequence[Callback],
        stop_signal: StopSignal,
    ) -> None:
        self._components, self._directory = components, directory
        self._stop_signal, self._logs = stop_signal, logs
        self.model, self.learner = components.model, components.learner
        config, hooks = self.model.config, HookList()
        self._run, self._stopwatch = config.run, Stopwatch()
        self.is_trained = False
        self.source = OnlineBatchSource(
            self.model.plan, collector, replay_buffer, components.behavior_policy, hooks
        )
        self._loop = TrainingLoop(self.source, self.learner, hooks)

        callbacks = [*self._run.callbacks, *callbacks]
        if self._run.stop_at_return is not None:
            callbacks.append(stop_at_return(self._run.stop_at_return))
        self._callback_hook = CallbackHook(callbacks, self._get_callback_policy)
        self._logger = MetricsLogger(self._loop, self._run, logs)
        is_exclusive = config.task.is_exclusive
        self._evaluator = Evaluator(
            self._loop,
            config,
            components.greedy_network,
            stop_signal.raise_if_set,
            is_blocking=bool(callbacks),
            shared_collector=collector
            if is_exclusive and isinstance(collector, Collector)
            else None,
        )
        checkpointed: dict[str, Checkpointable] = {
            "learner": self.learner,
            "behavior_policy": components.behavior_policy,
            "source": collector,
            "replay": replay_buffer,
            "logs": logs,
            "metrics_logger": self._logger,
            "evaluator": self._evaluator,
            "clock": self._stopwatch,
        }
        self.checkpointer = Checkpointer(
            directory.checkpoints, checkpointed, replay_buffer.storage, self._run.checkpoint_seconds
        )
        hooks.extend([self._logger, self._callback_hook, StopHook(stop_signal)])
        hooks.extend([self.checkpointer, self._evaluator])

    def train(self, verbose: bool) -> None:
        """Trains to the end. It saves a checkpoint before a stop or a user's error propagates."""
        source = self.source
        progress_bar = ProgressBar(self._run.steps, source.step, "steps", verbose)
        self._logger.progress_bar = progress_bar
        try:
            with contextlib.closing(progress_bar), contextlib.suppress(EarlyStop):
                source.collector.publish_weights(self.learner.update_count)
                self._loop.run()
        except BaseException as error:
            is_env_error = source.collector.has_env_failed or self._evaluator.is_running_episodes
            is_user_error = is_env_error or self._callback_hook.is_in_callback
            if is_user_error or isinstance(error, StopRequested | SourceLostError):
                self.checkpointer.save()
            if is_env_error:  # The signal may have caused it, by ending the environment workers.
                self._stop_signal.raise_if_set()
            raise
        source.set_weights(self.learner.get_weights(), self.learner.update_count)
        self.is_trained = True
        self._finish_run()

    def close(self) -> None:
        """Closes the evaluation environments."""
        self._evaluator.close()

    def get_policy(self, best: bool = False) -> Policy:
        """Returns the current policy, or the one with the highest evaluation score."""
        network = self._components.greedy_network
        return Policy(network, self._get_weights(best), self._describe_training())

    def export_policies(self) -> None:
        """Writes `policy/` and `best_policy/`."""
        self._components.exporter.save(self._directory.policy, self._get_weights(best=False))
        self._components.exporter.save(self._directory.best_policy, self._get_weights(best=True))

    def _describe_training(self) -> TrainingEnvInfo:
        statements, spec = self.model.config.statements, self.model.env_spec
        return TrainingEnvInfo(
            statements, spec.describe(), spec.action, self._evaluator.longest_episode
        )

    def _get_weights(self, best: bool) -> list[np.ndarray]:
        return (best and self._evaluator.best_weights) or self.learner.get_weights()

    def _get_callback_policy(self) -> Policy:
        """Returns the current policy, whose `evaluate` uses the run's evaluation environments."""
        open_envs = self._evaluator.envs.open
        env_info = dataclasses.replace(self._describe_training(), open_envs=open_envs)
        return Policy(self._components.greedy_network, self._get_weights(best=False), env_info)

    def _finish_run(self) -> None:
        """Evaluates and exports. The weights are saved first, so that a failure loses nothing."""
        keeps_checkpoints = self._run.keep_checkpoints
        if keeps_checkpoints:
            self.checkpointer.save()
        try:
            with contextlib.suppress(EarlyStop):
                self._evaluator.finish_pending_evaluation()
            with contextlib.suppress(EarlyStop):
                self._logger.emit_metrics({})
            self._logs.episodes.flush()
            training_range = episodes.read_return_range(self._directory.episodes)
            result = self._evaluator.evaluate_final_policy(training_range)
            with contextlib.suppress(EarlyStop):
                self._evaluator.record_final_result(result)
            summary = self._make_summary(result, training_range)
            if keeps_checkpoints:
                self.checkpointer.save(replace=True)
            self.export_policies()
        except BaseException as error:
            if not keeps_checkpoints:
                self.checkpointer.save()
            if not isinstance(error, KeyboardInterrupt):
                with contextlib.suppress(Exception):  # The export may be what failed.
                    self.export_policies()
            raise
        self._directory.write_summary(summary)
        if not keeps_checkpoints:
            shutil.rmtree(self._directory.checkpoints, ignore_errors=True)

    def _make_summary(
        self, result: EvaluationResult, training_range: ReturnRange | None
    ) -> dict[str, Any]:
        model = self.model
        versions = {"rdqn_tf": VERSION, "python": platform.python_version()}
        for name in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        return {
            "env": model.config.task.name,
            "rule": model.agent.rule.name,
            "seed": self._run.seed,
            "env_steps": self.source.step,
            "updates": self.learner.update_count,
            "replicas": model.strategy.num_replicas_in_sync,
            "device": model.device,
            "replay": self.source.replay_buffer.storage.name,
            "seconds": round(self._stopwatch.get_elapsed_seconds(), 3),
            "train_return": self._logger.compute_final_return(),
            "eval_return": float(result.returns.mean()),
            "eval_interval": result.compute_interval(training_range),
            "eval_info": result.compute_info_means(),
            "eval_protocol": result.describe_protocol(),
            "eval_episodes": len(result.episodes),
            "eval_capped_episodes": len(result.capped_lengths),
            "eval_capped_lengths": sorted(set(result.capped_lengths)),
            "eval_seed": result.seed,
            "eval_seeds_every_episode": result.seeds_every_episode,
            "best_eval_return": self._evaluator.best_return,
            "versions": versions,
        }


def format_final_score(directory: RunDirectory) -> str:
    """Returns the line that reports a finished run's score."""
    summary = directory.read_summary()
    assert summary
    score = format_score(summary["eval_return"], summary.get("eval_interval"))
    return (
        f"Final policy: {score} over {summary['eval_protocol']}, after "
        f"{summary['env_steps']:,} steps in {summary['seconds']:.1f} s."
    )
