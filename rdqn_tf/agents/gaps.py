"""Advantage learning (Baird 1999; Bellemare et al. 2016), for every rule.

An action gap is the maximum Q-value minus that action's Q-value. Gaps are often much smaller than
the values, so a small approximation error changes the greedy action. With this head the network
outputs wider gaps, and `q_values` narrows them again, so the rule's fixed point is unchanged. It is
equivalent to Munchausen DQN (Vieillard et al. 2020) at temperature 0.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated

import gin
import tensorflow as tf

from rdqn_tf import returns, rules
from rdqn_tf.agents import heads, optimizers
from rdqn_tf.utils.constraints import Interval, PositiveFloat, check_arguments


@gin.configurable(module="rdqn_tf.gaps")
def wide_gaps(
    strength: Annotated[float, Interval(ge=0, lt=1)] = 0.9, limit: PositiveFloat = 1.0
) -> GapHead:
    """Returns a head whose outputs have action gaps 1 / (1 − strength) times those of its Q-values.

    Args:
        strength: The advantage learning coefficient, from 0 (no effect) to below 1.
        limit: No gap grows by more than `strength × limit`, in units of the environment's reward.
    """
    check_arguments(wide_gaps, locals())
    return GapHead(optimizers.squared_loss, strength, limit)


@dataclasses.dataclass(frozen=True)
class GapHead(heads.ScalarHead):
    """Each output is an action's Q-value minus a margin, which is 0 for the greedy action.

    A target has shape [2]: the rule's target, and the target network's margin for the action taken.
    """

    strength: float
    limit: float

    def target_size(self, num_actions: int, horizon: int) -> int:
        return 2

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs + self._compute_margins(outputs)

    def targets(self, outputs: tf.Tensor, sequences: returns.Sequences) -> tf.Tensor:
        actions = sequences.steps.actions
        margins = rules.gather_action_values(self._compute_margins(outputs), actions)
        components = [
            returns.compute_targets(*sequences),
            returns.slice_time(margins, 0, sequences.horizon),
        ]
        return tf.stop_gradient(tf.stack(components, -1))

    def mean(self, targets: tf.Tensor) -> tf.Tensor:
        return targets[..., 0]

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return super().loss(targets[..., 0] - targets[..., 1], outputs, actions)

    def _compute_margins(self, outputs: tf.Tensor) -> tf.Tensor:
        gaps = tf.reduce_max(outputs, -1, keepdims=True) - outputs
        return self.strength * tf.minimum(gaps, self.limit)
