"""Runs a policy's episodes as a plain loop over one instance of the environment would."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.vector import Episode, VectorEnvAdapter, check_finite
from rdqn_tf.evaluation.env_copies import EnvCopies, make_evaluation_envs
from rdqn_tf.evaluation.result import EvaluationResult
from rdqn_tf.utils import global_random

# An episode that reaches this length is assumed never to end. A year of five-minute steps is less.
_ENDLESS_TEST_LIMIT = 120_000
_MIN_STEP_CAP = 2_000


@dataclasses.dataclass
class StepCap:
    """Decides where to truncate the episodes of an environment that has no time limit.

    Attributes:
        fixed_limit: `Task.eval_time_limit`, which overrides the other attributes.
        longest_episode: The length of the longest episode that is known to have ended uncapped.
        is_endless: Whether some episodes are assumed never to end.
    """

    fixed_limit: int | None = None
    longest_episode: int = 0
    is_endless: bool = False

    @property
    def limit(self) -> int:
        """The maximum length of the next episode."""
        return max(self.regular_limit, _ENDLESS_TEST_LIMIT if self.needs_endless_test else 0)

    @property
    def regular_limit(self) -> int:
        """The maximum length of an episode, except during the test for endless episodes."""
        return self.fixed_limit or max(_MIN_STEP_CAP, 2 * self.longest_episode)

    @property
    def needs_endless_test(self) -> bool:
        """Whether an episode may exceed `regular_limit`, to test whether it ends."""
        return not self.fixed_limit and not self.is_endless


@contextlib.contextmanager
def open_evaluation_envs(
    task: Task, episode_count: int, seed: int, render: bool = False
) -> Iterator[VectorEnvAdapter]:
    """Yields `make_evaluation_envs`. On exit, closes them and restores the global generators."""
    with global_random.preserve_state():
        envs = make_evaluation_envs(task, episode_count, seed, render)
        with contextlib.closing(envs):
            yield envs


class EpisodeRunner:
    """Runs greedy or ε-greedy episodes, and appends them to a result.

    Args:
        envs: The environments to run them in.
        make_q_values: Maps a number of environments N to a stepper that computes [N, A] Q-values,
            with −∞ for invalid actions.
        result: Supplies the seed and ε, and receives the episodes.
        step_cap: Limits the length of episodes. It is updated as they end.
        is_exact: Whether episode i must be the one that `reset(seed=seed + i)` starts on a single
            instance. Otherwise the episodes only have the same distribution, and a single instance
            is seeded only once, so that one that replays a dataset does not restart it.
    """

    def __init__(
        self,
        envs: VectorEnvAdapter,
        make_q_values: Callable[[int], Stepper],
        result: EvaluationResult,
        step_cap: StepCap,
        is_exact: bool = True,
    ) -> None:
        self.result, self.step_cap = result, step_cap
        self._make_q_values, self._is_exact = make_q_values, is_exact
        self._restart(envs.get_valid_envs() if isinstance(envs, EnvCopies) else envs)

    def run_episodes(
        self, episode_count: int, on_observation: Callable[[], None] = lambda: None
    ) -> EvaluationResult:
        """Returns `result` with `episode_count` episodes. Calls `on_observation` every timestep."""
        for _ in self.iterate_steps(episode_count):
            on_observation()
        return self.result

    def iterate_steps(self, episode_count: int) -> Iterator[None]:
        """Runs until `result` has `episode_count` episodes, and yields at every timestep."""
        episodes = self.result.episodes
        while (remaining := episode_count - len(episodes)) > 0:
            envs, is_first_batch = self.envs, not episodes
            yield from self._run_batch(min(remaining, envs.env_count))
            # State that persists across episodes is detectable after the first or the last batch.
            if isinstance(envs, EnvCopies) and (is_first_batch or len(episodes) == episode_count):
                envs.check_equivalence(self._is_exact)
                if envs.get_valid_envs() is not envs:
                    self._restart(envs.get_valid_envs())

    def _restart(self, envs: VectorEnvAdapter) -> None:
        """Discards the episodes in `result`, and switches to `envs`."""
        self.envs = envs
        self._stepper = self._make_q_values(envs.env_count)
        # The second word makes this stream differ from that of `env.reset(seed=seed)`.
        self._random = np.random.default_rng([self.result.seed, 1])
        self.result.clear()
        self.result.seeds_every_episode = self._is_exact or isinstance(envs, EnvCopies)

    def _run_batch(self, episode_count: int) -> Iterator[None]:
        """Runs one episode in each of the first `episode_count` environments.

        Taking the first episodes to end instead would bias the result towards short ones.
        """
        envs, result, cap = self.envs, self.result, self.step_cap
        first_seed = result.seed + len(result.episodes)
        seeds = [first_seed + i if i < episode_count else None for i in range(envs.env_count)]
        envs.reset(seeds if result.seeds_every_episode or not result.episodes else None)
        self._stepper.reset_state()
        limits = (None, None) if envs.has_time_limit else (cap.limit, cap.regular_limit)
        limit, regular_limit = limits
        episodes: dict[int, Episode] = {}
        q_taken: list[np.ndarray] = []
        rewards: list[np.ndarray] = []
        terminated_indices, running_indices = set(), set(range(episode_count))
        env_indices = np.arange(envs.env_count)
        while running_indices and len(rewards) != limit:
            if len(rewards) == regular_limit and isinstance(envs, EnvCopies):
                running_indices = {min(running_indices)}  # One suffices for the endless test.
                envs.pause_all_but(running_indices)
            yield
            check_finite("an observation", envs.observation)
            q_values = self._stepper(envs.observation)
            actions = self._select_actions(q_values)
            self._stepper.record_actions(actions)
            reward, terminated, _, ended_episodes = envs.step(actions)
            q_taken.append(q_values[env_indices, actions])
            rewards.append(reward)
            for index in running_indices & ended_episodes.keys():
                episodes[index] = ended_episodes[index]
                running_indices.remove(index)
                cap.longest_episode = max(cap.longest_episode, episodes[index].length)
                terminated_indices |= {index} if terminated[index] else set()
        yield

        if len(episodes) < episode_count and cap.needs_endless_test:
            cap.is_endless = bool(running_indices)
            return  # The caller repeats the batch with the limit that the test has determined.
        result.capped_lengths += [len(rewards)] * len(running_indices)
        episodes = envs.get_unfinished_episodes() | episodes if running_indices else episodes
        new_episodes = [episodes[index] for index in range(episode_count)]
        result.episodes += new_episodes
        check_finite("a reward", [np.array([episode.total_reward for episode in new_episodes])])
        if result.value_errors:
            history = np.array([q_taken, rewards], float)  # [2, timesteps, environments]
            for index, episode in enumerate(new_episodes):
                values, episode_rewards = history[:, : episode.length, index]
                result.value_errors.add(values, episode_rewards, index in terminated_indices)

    def _select_actions(self, q_values: np.ndarray) -> np.ndarray:
        """Samples [N] ε-greedy actions for masked [N, A] Q-values. At ε = 0 it draws nothing."""
        if self.result.epsilon:
            is_random = self._random.random((len(q_values), 1)) < self.result.epsilon
            noise = self._random.random(q_values.shape)
            q_values = np.where(is_random & (q_values > -np.inf), noise, q_values)
        return q_values.argmax(axis=1)
