"""The n-step, off-policy return that is the regression target of every rule.

B is the number of sequences, T their length and A the number of actions. Timesteps are aligned as
in a TF-Agents `Trajectory`: index t holds the observation x_t, the action taken there, and the
reward and discount that followed. A boundary timestep holds an episode's final observation, and no
transition.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from rdqn_tf import rules
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError

MAX_HORIZON = 256


class Sequences(NamedTuple):
    """A rule and the timesteps that it applies to: the arguments of `compute_targets`, in order.

    Attributes:
        rule: Z, the baseline and the trace.
        horizon: The maximum number of rewards in one target.
        steps: The Q-values, π, μ and the actions.
        rewards: [B, T].
        discounts: [B, T], including γ, and 0 on termination.
        boundary: [B, T], true at boundary timesteps.
    """

    rule: rules.Rule
    horizon: int
    steps: rules.Steps
    rewards: tf.Tensor
    discounts: tf.Tensor
    boundary: tf.Tensor


def unified_return(
    *,
    rule: rules.Rule,
    lambda_: float | tf.Tensor,
    horizon: int,
    q: Any,
    target_probs: Any,
    behavior_probs: Any,
    actions: Any,
    rewards: Any,
    discounts: Any,
    boundary: Any,
    greedy_actions: Any = None,
) -> tf.Tensor:
    """Computes the target Y_t for each timestep that is followed by `horizon` more.

        Y_t = r_t + γ Z(x_{t+1}) + Σ_{j=1}^{horizon-1} γ^j w_j δ_{t+j}

    The module `rules` defines Z, the trace weight w_j and the TD error δ. The sum stops at the end
    of an episode. Each array argument may be a tensor, a NumPy array or a nested list.

    Args:
        rule: Z, the baseline and the trace, such as `rules.retrace()`.
        lambda_: The trace decay λ, from 0 to 1.
        horizon: The maximum number of rewards in one target, from 1 to `MAX_HORIZON`.
        q: [B, T, A] action values, usually the target network's. They set the result's dtype.
        target_probs: [B, T, A], the target policy π(·|x_t).
        behavior_probs: [B, T, A], the behavior policy μ(·|x_t) when the action was taken.
        actions: [B, T] integers, the action taken at x_t.
        rewards: [B, T], the reward r_t that followed that action.
        discounts: [B, T], the discount that followed it: γ, or 0 on termination.
        boundary: [B, T], true where x_t is an episode's final observation.
        greedy_actions: [B, T] integers that replace the arg max of `q`, as double Q-learning or an
            action mask requires.

    Returns:
        [B, T − horizon] targets without a gradient. The target of a boundary timestep is 0.

    Raises:
        UsageError: If an argument is out of range or has the wrong shape, or if T ≤ `horizon`.
    """
    check_rule_and_horizon(rule, horizon)
    if not tf.is_tensor(lambda_):
        checks.check_number("lambda_", lambda_, 0, 1)
    q = tf.convert_to_tensor(q)
    q = q if q.dtype.is_floating else tf.cast(q, tf.float32)
    q.shape.assert_has_rank(3)
    if q.shape[1] is not None and q.shape[1] <= horizon:
        raise UsageError(
            f"With horizon={horizon}, q must have {horizon + 1} timesteps or more, "
            f"not {q.shape[1]}."
        )

    def convert(name: str, value: Any, dtype: tf.DType, rank: int = 2) -> tf.Tensor:
        tensor = tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)
        expected = q.shape[:rank]
        is_compatible = tensor.shape.is_compatible_with(expected)
        checks.require(is_compatible, name, f"of shape {expected}", tensor.shape)
        return tensor

    steps = rules.Steps(
        convert("lambda_", lambda_, q.dtype, rank=0),
        q,
        convert("target_probs", target_probs, q.dtype, rank=3),
        convert("behavior_probs", behavior_probs, q.dtype, rank=3),
        convert("actions", actions, tf.int32),
        None if greedy_actions is None else convert("greedy_actions", greedy_actions, tf.int32),
    )
    return compute_targets(
        rule,
        horizon,
        steps,
        convert("rewards", rewards, q.dtype),
        convert("discounts", discounts, q.dtype),
        convert("boundary", boundary, tf.bool),
    )


def check_rule_and_horizon(rule: object, horizon: object, prefix: str = "") -> None:
    """Raises a `UsageError` for an invalid argument, with `prefix` before the parameter's name."""
    rules.check_rule(f"{prefix}rule", rule)
    checks.check_integer(f"{prefix}horizon", horizon, high=MAX_HORIZON)


def compute_targets(
    rule: rules.Rule,
    horizon: int,
    steps: rules.Steps,
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    boundary: tf.Tensor,
) -> tf.Tensor:
    """Computes `unified_return` without validating or converting the arguments.

    `Sequences` describes them.

    Returns:
        [B, T − horizon] targets without a gradient. The target of a boundary timestep is 0.
    """
    # multiply_no_nan(x, 0) is 0 even for a NaN, so no value after an episode's end has an effect.
    multiply_no_nan = tf.math.multiply_no_nan
    bootstrap_values = multiply_no_nan(rule.value(steps)[:, 1:], discounts[:, :-1])
    one_step_targets = rewards[:, :-1] + bootstrap_values
    td_errors = one_step_targets - rule.baseline(steps)[:, :-1]
    targets = slice_time(one_step_targets, 0, horizon - 1)
    for offset, weight, discount in iterate_trace_weights(
        rule, horizon, steps, discounts, boundary
    ):
        targets += multiply_no_nan(
            slice_time(td_errors, offset, horizon - 1), multiply_no_nan(weight, discount)
        )
    is_boundary = slice_time(boundary, 0, horizon)
    return tf.stop_gradient(tf.where(is_boundary, tf.zeros_like(targets), targets))


def iterate_trace_weights(
    rule: rules.Rule, horizon: int, steps: rules.Steps, discounts: tf.Tensor, boundary: tf.Tensor
) -> Iterator[tuple[int, tf.Tensor, tf.Tensor]]:
    """Computes the eligibility traces of all training timesteps in parallel.

    `Sequences` describes the arguments.

    Yields:
        For j = 1 … horizon − 1: the offset j, the trace weight w_j, and the cumulative discount
        γ^j, which is 0 once the episode has ended. Both tensors are [B, T − horizon].
    """
    zeros = tf.zeros_like(discounts)
    coefficients = tf.cast(rule.trace(steps), discounts.dtype) + zeros
    trace_discounts = tf.where(boundary[:, 1:], zeros[:, 1:], discounts[:, :-1])
    weight = product = discount = slice_time(zeros, 0, horizon) + 1
    for offset in range(1, horizon):
        coefficient = slice_time(coefficients, offset, horizon)
        product = tf.math.multiply_no_nan(product, coefficient)
        weight = rule.weight(rules.History(weight, coefficient, product, steps.lambda_, offset))
        step_discount = slice_time(trace_discounts, offset - 1, horizon - 1)
        discount = tf.math.multiply_no_nan(step_discount, discount)
        yield offset, weight, discount


def slice_time(values: tf.Tensor, offset: int, trailing_steps: int) -> tf.Tensor:
    """Returns `T - trailing_steps` timesteps of [B, T, ...] `values`, from index `offset`."""
    return values[:, offset : (offset - trailing_steps) or None]
