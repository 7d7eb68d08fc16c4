"""Metrics of a rule's eligibility traces, and of the discrepancy between π and μ."""

from __future__ import annotations

import tensorflow as tf

from rdqn_tf import returns, rules

# A trace counts as cut once its weight is at most this fraction of λ^j, its on-policy weight.
_CUT_THRESHOLD = 0.1


def compute_trace_metrics(
    rule: rules.Rule,
    horizon: int,
    steps: rules.Steps,
    discounts: tf.Tensor,
    boundary: tf.Tensor,
    batch_size: int,
) -> dict[str, tf.Tensor]:
    """Computes metrics over the training timesteps that are not boundary timesteps.

    Args:
        rule: The trace rule.
        horizon: The maximum number of rewards in one target.
        steps: The rule's inputs, for [B, T] timesteps.
        discounts: [B, T], 0 on termination.
        boundary: [B, T], true at boundary timesteps.
        batch_size: The "correct/" metrics are counts out of this many timesteps, as in the paper.

    Returns:
        Scalars by TensorBoard tag.
    """
    valid = tf.cast(~returns.slice_time(boundary, 0, horizon), tf.float32)

    def compute_masked_mean(values: tf.Tensor) -> tf.Tensor:
        """Averages [B, T − horizon] values."""
        total = tf.reduce_sum(tf.math.multiply_no_nan(tf.cast(values, tf.float32), valid))
        return tf.math.divide_no_nan(total, tf.reduce_sum(valid))

    def compute_mean(values: tf.Tensor) -> tf.Tensor:
        """Averages [B, T] values."""
        return compute_masked_mean(returns.slice_time(values, 0, horizon))

    trace_length, is_cut = tf.ones_like(valid), tf.zeros_like(valid, tf.bool)
    for offset, weight, discount in returns.iterate_trace_weights(
        rule, horizon, steps, discounts, boundary
    ):
        trace_length += tf.where(discount > 0, weight, 0.0)
        is_cut |= (discount > 0) & (weight <= _CUT_THRESHOLD * steps.lambda_**offset)

    metrics = {
        "learning/q": compute_mean(steps.q_greedy),
        "trace/length": compute_masked_mean(trace_length),
        "trace/share_cut": compute_masked_mean(is_cut),
        "trace/ratio_mean": compute_mean(steps.ratio),
        "trace/ratio_max": tf.reduce_max(returns.slice_time(steps.ratio, 0, horizon) * valid),
        "discrepancy/beta": compute_mean(steps.beta),
        "discrepancy/eta": compute_mean(steps.eta),
    }
    pi_mode = tf.argmax(steps.target_probs, -1, tf.int32)
    mu_mode = tf.argmax(steps.behavior_probs, -1, tf.int32)
    # Each measurement is a classifier of near on-policy timesteps, with its own true label.
    for name, prediction, label in (
        ("beta", rules.beta(steps), pi_mode == mu_mode),
        ("eta", rules.eta(steps), (steps.actions == pi_mode) == (steps.actions == mu_mode)),
    ):
        metrics[f"discrepancy/share_near_{name}"] = compute_mean(prediction)
        metrics[f"correct/{name}"] = batch_size * compute_mean(prediction == label)
        retrace_accuracy = compute_mean((steps.ratio >= 1) == label)
        metrics[f"correct/retrace_by_{name}"] = batch_size * retrace_accuracy
    return metrics


def compute_masked_std(values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Returns the standard deviation of `values` over the elements where `valid` is 1."""
    weights = tf.math.divide_no_nan(valid, tf.reduce_sum(valid))
    deviations = values - tf.reduce_sum(weights * values)
    return tf.sqrt(tf.reduce_sum(weights * tf.square(deviations)))
