"""The agent's training input: a batch of B sequences of T timesteps."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf


class RecurrentInputs(NamedTuple):
    """The inputs of a recurrent network.

    Attributes:
        observation: A nest of [B, T, ...] tensors.
        is_first: [B, T], true at the first timestep of an episode.
        action: [B, T], the action taken at each timestep.
        state: The recurrent state before the first timestep, as [B, ...] tensors.
    """

    observation: Any
    is_first: tf.Tensor
    action: tf.Tensor
    state: list[tf.Tensor]

    def slice_time(self, start: int, stop: int | None) -> RecurrentInputs:
        """Returns the timesteps from index `start` to `stop`, with the same `state`."""
        observation, is_first, action = tf.nest.map_structure(
            lambda x: x[:, start:stop], (self.observation, self.is_first, self.action)
        )
        return RecurrentInputs(observation, is_first, action, self.state)


class SequenceBatch(NamedTuple):
    """The fields of a `Trajectory` that targets are computed from.

    Attributes:
        observation: A nest of [B, T, ...] tensors, with any action mask.
        action: [B, T] integers.
        behavior_probs: [B, T, A], μ when the action was taken. It is 0 at padding timesteps.
        reward: [B, T], the reward that followed the action.
        discount: [B, T], the environment's discount without γ. It is 0 on termination.
        boundary: [B, T], true where the observation is an episode's last.
        recurrent_inputs: The inputs of a recurrent network, for `burn_in + T` timesteps.
        burn_in: The number of earlier timesteps in `sequence`, which only advance the state.
    """

    observation: Any
    action: tf.Tensor
    behavior_probs: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    boundary: tf.Tensor
    recurrent_inputs: RecurrentInputs | None = None
    burn_in: int = 0


def mark_episode_starts(boundary: tf.Tensor) -> tf.Tensor:
    """Returns [B, T] flags that are true after each boundary timestep.

    Index 0 is always false: if an episode starts there, the stored state is already zero.
    """
    return tf.pad(boundary[:, :-1], [[0, 0], [1, 0]])
