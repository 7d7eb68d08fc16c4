"""Adapts a Gymnasium vector environment to the stream of timesteps that the collector stores."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tree
from gymnasium.vector import AutoresetMode, VectorEnv

from rdqn_tf.envs import interface
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.autoreset import IS_PAUSED, NextStepEmulator, has_separate_instances
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.spec import MASK_KEY, ActionSpec, EnvSpec
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.wrappers.validation import (
    EPISODE_SUMMARY,
    EpisodeSummary,
    find_validation_wrapper,
)
from rdqn_tf.utils import global_random
from rdqn_tf.utils.errors import RunError
from rdqn_tf.utils.spaces import convert_to_nest

_SEED_LIMIT = 2**31  # Many simulators take a signed 32-bit seed.


class Episode(NamedTuple):
    """A finished episode: its raw return, its length and the scalars in its last `info`."""

    total_reward: float
    length: int
    info: dict[str, float]


class VectorStep(NamedTuple):
    """The result of one step of N instances.

    Attributes:
        reward: [N] rewards, after all wrappers.
        terminated: [N] flags for the episodes that reached a terminal state.
        boundary: [N] flags for the instances that ignored their action. The step is not a
            transition for those, and `observation` now holds the start of a trajectory.
        episodes: The episodes that ended, by the index of their instance.
    """

    reward: np.ndarray
    terminated: np.ndarray
    boundary: np.ndarray
    episodes: dict[int, Episode]


class VectorEnvAdapter:
    """Presents any vector environment with next-step autoreset, and with actions as indices.

    The step that ends an episode returns its final observation. The next one is a boundary step,
    which returns the first observation of a new episode and counts toward no return or length:

        observation   s0   s1   s2 (final)   s0'   s1'
        step            a0   a1     boundary    a0'

    `vector_env` belongs to the caller, so it is neither saved in checkpoints nor closed. The
    subclass `TaskVectorEnv` builds and owns its instances.

    Args:
        vector_env: N instances with a discrete action space.
        autoreset_mode: The mode that `vector_env` implements. See `autoreset` for the cost of modes
            other than `NEXT_STEP`.
        task: The run's environment settings. By default they have their default values.
        spec: The spaces and the mask convention. By default they are the spaces of `vector_env`,
            without action masks.

    Attributes:
        env_count: N.
        observation: The [N, ...] leaves, in the order of `tree.flatten`. They are valid until the
            next `step` or `reset`.
        ended: [N] flags for the instances whose `observation` is an episode's final one.
        has_time_limit: Whether every episode is known to end.
        cleanup: Resources that `close` releases.
    """

    _masks_boundary_rewards = True  # A vector wrapper may change the 0 of a boundary step.

    def __init__(
        self,
        vector_env: VectorEnv[Any, Any, Any],
        autoreset_mode: AutoresetMode,
        task: Task | None = None,
        spec: EnvSpec | None = None,
    ) -> None:
        env_class: Any = type(vector_env.unwrapped)
        self.task = task or Task(env_class)
        self.spec = spec or EnvSpec(
            vector_env.single_observation_space,
            ActionSpec(ActionCodec(vector_env.single_action_space)),
        )
        self.env_count, self.has_time_limit = vector_env.num_envs, False
        self.cleanup = contextlib.ExitStack()
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        self._attach_vector_env(vector_env)

    @property
    def is_picklable(self) -> bool:
        """Whether `save_snapshot` can capture the complete state of the instances."""
        return False

    def reset(self, seeds: Sequence[int | None] | None) -> None:
        """Starts new episodes.

        Args:
            seeds: A seed for each instance, or None. A natively vectorized environment has one
                random generator, and takes the first seed.
        """
        seed = seeds and (list(seeds) if has_separate_instances(self._vector_env) else seeds[0])
        self.observation = tree.flatten(self._reset_env(seed=seed)[0])
        self.ended = np.zeros(self.env_count, bool)
        self.returns, self.lengths = np.zeros(self.env_count), np.zeros(self.env_count, np.int64)

    def step(self, actions: np.ndarray) -> VectorStep:
        """Takes [N] action indices, and updates `observation` and `ended`."""
        observation, reward, terminated, truncated, info = self._step_env(actions)
        is_array = type(observation) is np.ndarray
        self.observation = [observation] if is_array else tree.flatten(observation)
        boundary = np.ones(self.env_count, bool) if IS_PAUSED in info else self.ended
        self.ended = terminated | truncated
        if self._masks_boundary_rewards:
            reward = np.where(boundary, 0.0, reward)
        self.returns += reward
        self.lengths += ~boundary
        episodes = {}
        for index in self.ended.nonzero()[0].tolist():
            summary = info[EPISODE_SUMMARY][index] if EPISODE_SUMMARY in info else None
            episodes[index] = self._make_episode(index, summary)
            self.returns[index] = self.lengths[index] = 0
        return VectorStep(reward, terminated, boundary, episodes)

    def get_unfinished_episodes(self) -> dict[int, Episode]:
        """Returns each instance's episode as if it ended at the current step."""
        summaries = enumerate(self._summarize_episodes())
        return {index: self._make_episode(index, summary) for index, summary in summaries}

    def render(self) -> tuple[Any, float | None]:
        """Returns the first instance's frame, and its frame rate if it declares one."""
        frames = self._vector_env.render()
        return None if frames is None else frames[0], self._vector_env.metadata.get("render_fps")

    def get_episode_state(self) -> dict[str, Any]:
        """Returns the observation, return and length of each episode in progress."""
        names = ("observation", "ended", "returns", "lengths")
        return {name: getattr(self, name) for name in names}

    def save_snapshot(self) -> bytes | None:
        """Returns the complete state of the instances, or None if it cannot be saved."""
        return None

    def restore(self, episode_state: dict[str, Any], snapshot: bytes | None) -> bool:
        """Restores the results of `get_episode_state` and `save_snapshot`.

        Returns:
            Whether the episodes can be resumed. Otherwise `reset` must precede the next `step`.
        """
        self.observation, self.ended = episode_state["observation"], episode_state["ended"]
        self.returns, self.lengths = episode_state["returns"], episode_state["lengths"]
        return snapshot is not None and self._restore_snapshot(snapshot)

    def close_temporarily(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which the instances that this object owns are closed.

        Another instance may be opened in the context. Call `reset` after it.
        """
        return contextlib.nullcontext()

    def close(self) -> None:
        """Releases the resources that this object owns."""
        self.cleanup.close()

    def _attach_vector_env(self, vector_env: Any) -> None:
        """Selects the functions that reset and step `vector_env`, with no avoidable indirection."""
        self._vector_env = vector_env
        self._reset_env, self._step_env = vector_env.reset, vector_env.step
        space = vector_env.single_action_space
        if not isinstance(space, gymnasium.spaces.Discrete) or space.start != 0:
            self._step_env = functools.partial(_decode_and_step, vector_env, ActionCodec(space))
        if self._autoreset_mode is not AutoresetMode.NEXT_STEP:
            paths = [path for path, _ in tree.flatten_with_path(self.spec.nest)]
            mask_index = paths.index((MASK_KEY,)) if self.spec.action.mask_placement else None
            env = NextStepEmulator(vector_env, self._step_env, self._autoreset_mode, mask_index)
            self._reset_env, self._step_env = env.reset, env.step

    def _summarize_episodes(self) -> Sequence[EpisodeSummary | None]:
        return [None] * self.env_count

    def _restore_snapshot(self, snapshot: bytes) -> bool:
        return False

    def _make_episode(self, index: int, summary: EpisodeSummary | None) -> Episode:
        raw_return, info = summary or (None, {})
        total_reward = float(self.returns[index]) if raw_return is None else raw_return
        return Episode(total_reward, int(self.lengths[index]), info)


def get_env_spec(env: Env) -> EnvSpec:
    """Returns the spec of a result of `Task.make_env`, and marks its frame-stacked leaves."""
    for layer in interface.iterate_layers(env):
        if isinstance(layer, gymnasium.wrappers.FrameStackObservation):
            for leaf in tree.flatten(convert_to_nest(layer.observation_space)):
                leaf.is_stacked = True
    return EnvSpec(env.observation_space, find_validation_wrapper(env).action_spec)


def read_env_spec(task: Task) -> EnvSpec:
    """Opens one instance in this process, and returns its spec after closing it."""
    with global_random.preserve_state(), contextlib.closing(task.make_env()) as env:
        return get_env_spec(env)


def generate_env_seeds(seed_sequence: np.random.SeedSequence, env_count: int) -> list[int]:
    """Returns a seed below 2³¹ for each instance."""
    return (seed_sequence.generate_state(env_count, np.uint32) % _SEED_LIMIT).tolist()


def check_finite(subject: str, arrays: Iterable[np.ndarray], step: int | None = None) -> None:
    """Raises a `RunError` if the environment's output holds a NaN or an infinity.

    Args:
        subject: Names the output in the message, such as "a reward".
        arrays: The output.
        step: The training step, or None in evaluation.
    """
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            context = "in evaluation" if step is None else f"at step {step:,}"
            raise RunError(f"The environment returned {subject} that is NaN or infinite {context}.")


def _decode_and_step(vector_env: Any, codec: ActionCodec, indices: np.ndarray) -> Any:
    actions = [codec.decode(row) for row in codec.table[indices]]
    batch: Any = gymnasium.vector.utils.create_empty_array(codec.space, len(actions))
    return vector_env.step(gymnasium.vector.utils.concatenate(codec.space, actions, batch))
