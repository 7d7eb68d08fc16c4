"""The value scale, which makes training independent of the magnitude of the rewards."""

from __future__ import annotations

from typing import Any, ClassVar

import tensorflow as tf

from rdqn_tf.networks.scaling import make_statistic
from rdqn_tf.tf_compat import internals


class RewardScaler(internals.RenamedAttributes, tf.Module):
    """Tracks the mean absolute nonzero reward, by which a network's outputs are multiplied.

    A positive factor that is common to all Q-values changes no greedy action.

    Attributes:
        size: The value scale. It is 1 until the first nonzero reward.
        sums: The weighted sum of the absolute rewards, and the weighted count of the nonzero ones.
    """

    renamed_attributes: ClassVar = {"size": "value_scale"}

    def __init__(self) -> None:
        super().__init__()
        self.value_scale = make_statistic(1.0)
        self.sums = make_statistic([0.0, 0.0], tf.float64)

    @property
    def weights(self) -> list[tf.Variable]:
        """The variables, in the order that checkpoints store them."""
        return [self.value_scale, self.sums]

    def discard_history(self) -> None:
        """Resets the sums. The value scale remains until the next nonzero reward."""
        self.sums.assign([0.0, 0.0])

    def update(self, rewards: tf.Tensor, weights: Any = 1.0) -> None:
        """Adds [B, T] `rewards` to the statistics, with scalar or [B] `weights`."""
        # Under XLA, a matrix product is many times faster than the equivalent reduction.
        weights = weights * tf.ones_like(rewards[None, :, 0])
        totals = [weights @ tf.abs(rewards), weights @ tf.cast(rewards != 0, rewards.dtype)]
        sums = self.sums + tf.reduce_sum(tf.cast(tf.concat(totals, 0), tf.float64), axis=1)
        self.sums.assign(sums)
        self.value_scale.assign(
            tf.where(sums[1] > 0, tf.cast(sums[0] / sums[1], tf.float32), self.value_scale)
        )
