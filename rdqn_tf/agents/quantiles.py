"""Distributional RL with quantiles, for every rule (Gruslys et al. 2018; Tang et al. 2022).

S_j shifts and scales a distribution by z → r_t + … + γ^j r_{t+j} + γ^{j+1} z. The target is

    S_0 Z(x_{t+1}) + Σ_{j=1}^{k-1} w_j [S_j Z(x_{t+j+1}) − S_{j-1} baseline_{t+j}],

a mixture whose weights sum to 1, though some are negative. Its mean is the scalar target.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated

import gin
import tensorflow as tf

from rdqn_tf import returns, rules
from rdqn_tf.utils.constraints import Interval, check_arguments


@gin.configurable(module="rdqn_tf.quantiles")
def quantiles(count: Annotated[int, Interval(ge=1, le=256)] = 16) -> QuantileHead:
    """Returns a head that learns the distribution of each action's return, as QR-DQN does.

    Args:
        count: The number of quantiles for each action, from 1 to 256.
    """
    check_arguments(quantiles, locals())
    return QuantileHead(count)


@dataclasses.dataclass(frozen=True)
class QuantileHead:
    """A `Head` in which output i of an action is the return's quantile at (i + ½) / count.

    A target has shape [2, atoms]: the value of each atom of the mixture, and its weight.

    Attributes:
        count: The number of quantiles for each action.
    """

    count: int

    def num_outputs(self, num_actions: int) -> int:
        return num_actions * self.count

    def target_size(self, num_actions: int, horizon: int) -> int:
        # Each atom has a value, a weight, and in `loss` a comparison with each quantile.
        return (self.count + 2) * horizon * self.num_outputs(num_actions)

    def quantiles(self, outputs: tf.Tensor) -> tf.Tensor:
        """Reshapes [..., A × count] `outputs` to [..., A, count]."""
        trailing_shape = (outputs.shape[-1] // self.count, self.count)
        return tf.reshape(outputs, tf.concat([tf.shape(outputs)[:-1], trailing_shape], 0))

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.quantiles(outputs), -1)

    def targets(self, outputs: tf.Tensor, sequences: returns.Sequences) -> tf.Tensor:
        rule, horizon, steps, rewards, discounts, boundary = sequences
        multiply_no_nan = tf.math.multiply_no_nan

        def stack_windows(values: tf.Tensor, offset: int) -> tf.Tensor:
            """Maps [B, T, ...] to [B, T − horizon, horizon, ...] windows from index t + offset."""
            slices = [returns.slice_time(values, offset + j, horizon) for j in range(horizon)]
            return tf.stack(slices, 2)

        terms = list(returns.iterate_trace_weights(rule, horizon, steps, discounts, boundary))
        ones = tf.ones_like(returns.slice_time(rewards, 0, horizon))
        cumulative_discounts = tf.stack([ones, *(discount for _, _, discount in terms)], -1)
        masked_weights = [tf.where(discount > 0, weight, 0.0) for _, weight, discount in terms]
        trace_weights = tf.stack([ones, *masked_weights, 0 * ones], -1)  # w_0 = 1 and w_k = 0.
        shift = tf.cumsum(multiply_no_nan(stack_windows(rewards, 0), cumulative_discounts), -1)
        scale = multiply_no_nan(stack_windows(discounts, 0), cumulative_discounts)

        value_weights = stack_windows(rules.compute_action_weights(rule.value, steps), 1)
        weights = trace_weights[..., :-1, None] * value_weights
        baseline_weights = stack_windows(rules.compute_action_weights(rule.baseline, steps), 1)
        weights -= trace_weights[..., 1:, None] * baseline_weights
        values = shift[..., None] + multiply_no_nan(stack_windows(outputs, 1), scale[..., None])
        atoms = tf.stack([values, tf.repeat(weights / self.count, self.count, -1)], 2)
        shape = (-1, tf.shape(ones)[1], 2, horizon * outputs.shape[-1])
        return tf.stop_gradient(tf.reshape(atoms, shape))

    def scaled(self, targets: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return targets * tf.stack([factor, 1.0])[:, None]

    def mean(self, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(targets[..., 0, :] * targets[..., 1, :], -1)

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Returns the quantile regression loss, from the total weight and value of lower atoms."""
        predictions = rules.gather_action_values(
            tf.linalg.matrix_transpose(self.quantiles(outputs)), actions[..., None]
        )
        values, weights = targets[..., 0, :], targets[..., 1, :]
        is_below = tf.cast(values[..., None, :] < predictions[..., None], predictions.dtype)
        weight_below = tf.linalg.matvec(is_below, weights)
        value_below = tf.linalg.matvec(is_below, weights * values)
        levels = (tf.range(self.count, dtype=predictions.dtype) + 0.5) / self.count
        mean_errors = self.mean(targets)[..., None] - predictions
        return tf.reduce_mean(levels * mean_errors + weight_below * predictions - value_below, -1)
