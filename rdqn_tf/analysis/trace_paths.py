"""Computes every trace weight that a rule can produce, without enumerating all trajectories.

Trajectories with the same current weight and the same future weights form an equivalence class.
The classes at successive offsets form a layered directed acyclic graph.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rdqn_tf import rules
from rdqn_tf.utils.errors import UsageError

_MAX_EDGE_COUNT = 2_000_000  # Per layer.
_MANTISSA_BITS = 18  # Weights that agree to this precision are merged.


class TraceLayer(NamedTuple):
    """The equivalence classes at one offset.

    The coefficient of a TD error at this offset is the weight of its class times the product of
    the factors on the edges that lead to it.

    Attributes:
        weights: [classes].
        factors: [classes, pairs]. The factor on the edge of each possible next state-action pair.
        successors: [classes, pairs]. The class in the next layer that each edge leads to.
    """

    weights: np.ndarray
    factors: np.ndarray
    successors: np.ndarray


def build_trace_layers(
    rule: rules.Rule, lambda_: float, horizon: int, traces: np.ndarray
) -> list[TraceLayer]:
    """Returns the layers of the offsets 0 to `horizon - 1`.

    Args:
        rule: Defines the weight of a trajectory.
        lambda_: The trace decay λ.
        horizon: The maximum number of TD errors in a target.
        traces: [pairs]. The trace coefficient C of each state-action pair.

    Raises:
        UsageError: A layer has too many edges.
    """
    if rule.weight is rules.Rule.weight:  # The weight is a product of traces: one class per layer.
        successors: np.ndarray = np.zeros((1, len(traces)), int)
        return [
            TraceLayer(np.ones(1), traces[None] * (offset < horizon - 1), successors)
            for offset in range(horizon)
        ]

    # The forward pass enumerates the reachable (weight, product of traces) tuples.
    distinct_traces, trace_indices = np.unique(_round_mantissa(traces), return_inverse=True)
    classes, unmerged_layers = np.ones((1, 2)), []
    for offset in range(1, horizon):
        _check_edge_count(len(classes) * len(distinct_traces), rule, horizon)
        weights = classes[:, 0]
        weight, product, trace = np.broadcast_arrays(
            classes[:, :1], classes[:, 1:], distinct_traces
        )
        product = _round_mantissa(product * trace)
        tensors = (tf.constant(x, tf.float32) for x in (weight, trace, product, lambda_))
        history = rules.History(*tensors, offset)  # type: ignore[call-arg]
        next_weight = np.broadcast_to(rule.weight(history), trace.shape)
        next_classes = np.stack([_round_mantissa(next_weight), product], -1).reshape(-1, 2)
        classes, successors = np.unique(next_classes, axis=0, return_inverse=True)
        unmerged_layers.append((weights, successors.reshape(trace.shape)))
    unmerged_layers.append((classes[:, 0], np.zeros((len(classes), len(distinct_traces)), int)))

    # The backward pass merges the classes that have equal weights and equal successors.
    merged_indices, layers = np.zeros(1, int), list[TraceLayer]()
    for weights, successors in reversed(unmerged_layers):
        signatures = np.column_stack([weights, merged_indices[successors]])
        signatures, merged_indices = np.unique(signatures, axis=0, return_inverse=True)
        merged_indices = merged_indices.ravel()
        _check_edge_count(len(signatures) * len(traces), rule, horizon)
        successors = signatures[:, 1:].astype(int)[:, trace_indices]
        factors = np.full(successors.shape, 1.0 if layers else 0.0)  # The last layer ends the sum.
        layers.append(TraceLayer(signatures[:, 0], factors, successors))
    return layers[::-1]


def _round_mantissa(values: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(np.minimum(values, np.finfo(np.float32).max, dtype=float))
    return np.asarray(np.ldexp(np.round(mantissa * 2**_MANTISSA_BITS), exponent - _MANTISSA_BITS))


def _check_edge_count(edge_count: int, rule: rules.Rule, horizon: int) -> None:
    if edge_count > _MAX_EDGE_COUNT:
        raise UsageError(
            f"The rule {rule.name} has too many distinct trace weights at RDQNAgent.horizon="
            f"{horizon}: expected at most {_MAX_EDGE_COUNT:,} combinations at one offset, got "
            f"{edge_count:,}. Lower RDQNAgent.horizon."
        )
