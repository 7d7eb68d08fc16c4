"""Steps the environments under the behavior policy, and emits sequences and episodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.envs.interface import copy_arrays
from rdqn_tf.envs.vector import Episode, VectorEnvAdapter, check_finite, generate_env_seeds
from rdqn_tf.replay.sequences import SequenceAdder, SequenceSpec, view_as_bytes
from rdqn_tf.utils import global_random, system
from rdqn_tf.utils.errors import RunError


class SourceLostError(RunError):
    """No more experience will arrive, but the run's state is valid and can be saved."""


class ExperienceSink(Protocol):
    """Receives what an `ExperienceSource` collects."""

    def add_sequences(self, sequences: np.ndarray) -> None:
        """Receives [N] complete sequences, as records of `SequenceSpec.dtype`."""

    def add_episode(self, step: int, episode: Episode) -> None:
        """Receives an episode that ended at `step`."""


class ExperienceSource(Protocol):
    """Produces a run's experience: a `Collector`, or a server for remote actors.

    Attributes:
        step_count: The environment steps so far.
        has_env_failed: Whether an environment has raised. `get_state` is still valid then.
    """

    step_count: int
    has_env_failed: bool

    def collect(
        self, end_step: int, sink: ExperienceSink, should_pause: Callable[[], bool]
    ) -> None:
        """Collects until `step_count` reaches `end_step`, or until `should_pause` is true."""

    def publish_weights(self, update_count: int) -> None:
        """Is called when the behavior policy has the weights after `update_count` updates."""

    def get_metrics(self) -> dict[str, float]:
        """Returns scalars to log."""

    def get_state(self) -> dict[str, Any]:
        """Returns what a checkpoint stores."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores a result of `get_state`."""


class Collector:
    """An `ExperienceSource` that steps environments in this process.

    The step that autoresets an environment becomes its episode's boundary timestep, and is not
    counted in `step_count`.

    Args:
        envs: The vectorized environment.
        sequence_spec: The layout of the sequences to emit.
        policy: Returns the [environments, actions] probabilities μ.
        seed_sequence: Seeds the actions and the episodes.
    """

    def __init__(
        self,
        envs: VectorEnvAdapter,
        sequence_spec: SequenceSpec,
        policy: Stepper,
        seed_sequence: np.random.SeedSequence,
    ) -> None:
        self.envs, self._policy = envs, policy
        self._rng = np.random.default_rng(seed_sequence)
        self._adder = SequenceAdder(sequence_spec, envs.env_count)
        # Any further arrays of the policy's state belong to its exploration, and are not replayed.
        self._network_state_count = len(sequence_spec.state_specs)
        self._truncated_state: dict[str, Any] | None = None  # Of episodes that cannot continue.
        self.step_count, self.has_env_failed = 0, False
        self._reset_envs()

    @property
    def is_between_episodes(self) -> bool:
        """Whether no episode is in progress."""
        return self._truncated_state is not None or bool(self.envs.ended.all())

    def collect(
        self, end_step: int, sink: ExperienceSink, should_pause: Callable[[], bool]
    ) -> None:
        if self._truncated_state is not None:
            self._restart_episodes(sink, self._truncated_state["observation"])
        while self.step_count < end_step:
            self._step_envs(sink)
            if should_pause():
                return

    def truncate_episodes(self) -> None:
        """Releases the environments for evaluation. The next `collect` starts new episodes."""
        self._truncated_state = self._truncated_state or copy_arrays(self.envs.get_episode_state())

    def publish_weights(self, update_count: int) -> None:
        """Does nothing, since the behavior policy is in this process."""

    def get_metrics(self) -> dict[str, float]:
        return {}

    def get_state(self) -> dict[str, Any]:
        snapshot = None if self.has_env_failed else self.envs.save_snapshot()
        return {
            "steps": self.step_count,
            "random": self._rng.bit_generator.state,
            "global_random": global_random.get_state(),
            "filled": self._adder.timestep_index,
            "pending": view_as_bytes(self._adder.pending_sequences),
            "pending_states": self._adder.recurrent_states,
            "policy_state": self._policy.state,
            "episodes": self._truncated_state or self.envs.get_episode_state(),
            "is_resumable": snapshot is not None and self._truncated_state is None,
            "envs": snapshot,
            "python": system.PYTHON_VERSION,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.step_count = state["steps"]
        if "pending" not in state:  # Remote actors collected until now.
            return
        self._rng.bit_generator.state = state["random"]
        if state["global_random"]:
            global_random.set_state(state["global_random"])
        self._adder.timestep_index = state["filled"]
        view_as_bytes(self._adder.pending_sequences)[:] = state["pending"]
        self._adder.recurrent_states = state["pending_states"]
        self._policy.state = state["policy_state"]
        snapshot = state["envs"] if state["python"] == system.PYTHON_VERSION else None
        is_restored = self.envs.restore(state["episodes"], snapshot)
        self._truncated_state = None if state["is_resumable"] and is_restored else state["episodes"]

    def _step_envs(self, sink: ExperienceSink) -> None:
        envs = self.envs
        self._begin_timestep(envs.observation)
        probs = self._policy(envs.observation)
        cumulative_probs = probs.cumsum(axis=1)
        thresholds = self._rng.random((len(probs), 1)) * cumulative_probs[:, -1:]
        actions = (cumulative_probs > thresholds).argmax(axis=1)
        self._policy.record_actions(actions)
        try:
            reward, terminated, boundary, episodes = envs.step(actions)
            step_count = self.step_count + len(boundary) - int(np.count_nonzero(boundary))
            check_finite("an observation", envs.observation, step_count)
            check_finite("a reward", [reward], step_count)
        except (Exception, SystemExit):
            # The episodes end at the last valid observation, as if they had been truncated.
            observation = self._adder.get_current_observation()
            self._truncated_state = envs.get_episode_state() | {"observation": observation}
            self.has_env_failed = True
            raise
        self.step_count = step_count
        self._policy.reset_state(boundary)
        for episode in episodes.values():
            sink.add_episode(step_count, episode)
        self._end_timestep(
            sink,
            action=actions,
            behavior_probs=probs,
            reward=reward.clip(-1, 1) if envs.task.clip_rewards else reward,
            discount=~terminated,
            boundary=boundary,
        )

    def _restart_episodes(self, sink: ExperienceSink, last_observation: list[np.ndarray]) -> None:
        """Ends each episode with a boundary timestep, as a truncation does, and resets."""
        self._begin_timestep(last_observation)
        self._end_timestep(sink, action=0, behavior_probs=0, reward=0, discount=1, boundary=True)
        self.has_env_failed = True  # Unless the reset succeeds.
        self._reset_envs()
        self._truncated_state, self.has_env_failed = None, False

    def _begin_timestep(self, observation: list[np.ndarray]) -> None:
        self._adder.begin_timestep(observation, self._policy.state[: self._network_state_count])

    def _end_timestep(self, sink: ExperienceSink, **columns: Any) -> None:
        sequences = self._adder.end_timestep(self.step_count, **columns)
        if sequences is not None:
            sink.add_sequences(sequences)

    def _reset_envs(self) -> None:
        seed_sequence = np.random.SeedSequence(self._rng.integers(2**63))
        self.envs.reset(generate_env_seeds(seed_sequence, self.envs.env_count))
        check_finite("an observation", self.envs.observation, self.step_count)
        self._policy.reset_state()
