"""The protocols of the functions that extend `RDQNAgent`'s targets and loss.

Each is traced into the training graph, so it must consist of TensorFlow operations.
"""

from __future__ import annotations

from typing import Any, Protocol

import tensorflow as tf

from rdqn_tf.agents import validation
from rdqn_tf.agents.exploration import PolicyInputs
from rdqn_tf.agents.sequence_batch import SequenceBatch


class IntrinsicReward(Protocol):
    """A bonus that is added to the environment's reward whenever a transition is replayed."""

    def __call__(self, observation: Any, action: tf.Tensor, next_observation: Any, /) -> tf.Tensor:
        """Returns the [B, T] bonuses, in units of the environment's reward.

        Args:
            observation: A nest of [B, T, ...] tensors, without the action mask.
            action: [B, T] int32 indices.
            next_observation: The observation that followed each action.
        """


class AuxiliaryLoss(Protocol):
    """A loss that is added to each example's TD loss, and that trains the Q-network."""

    def __call__(self, inputs: PolicyInputs, action: tf.Tensor, /) -> tf.Tensor:
        """Returns each example's loss, with the shape of `action`.

        Args:
            inputs: A minibatch, with the online network's differentiable Q-values. They have the
                value scale of the TD loss, so they are normalized if `reward_scale_factor` is None.
            action: The int32 actions taken: [N], or [N, T] for a recurrent network.
        """


def compute_intrinsic_rewards(
    intrinsic_reward: IntrinsicReward, observation: Any, batch: SequenceBatch
) -> tf.Tensor:
    """Returns [B, T] bonuses, which are 0 at boundary timesteps and at the last timestep.

    Args:
        intrinsic_reward: Is called on the first T − 1 timesteps.
        observation: `batch.observation` without the action mask.
        batch: [B, T] timesteps.
    """
    bonuses = intrinsic_reward(
        tf.nest.map_structure(lambda x: x[:, :-1], observation),
        tf.cast(batch.action[:, :-1], tf.int32),
        tf.nest.map_structure(lambda x: x[:, 1:], observation),
    )
    name = "The result of RDQNAgent.intrinsic_reward"
    bonuses = validation.convert_like(name, bonuses, batch.reward[:, :-1])
    return tf.where(batch.boundary, 0.0, tf.pad(bonuses, [[0, 0], [0, 1]]))
