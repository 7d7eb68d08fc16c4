"""The state that a policy carries between the timesteps of one environment.

It is a flat list of arrays: a recurrent network's, followed by the exploration's. Each array is
zero at the start of an episode.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

# An array with this spec holds the last action plus 1. The code that selects the action writes it.
LAST_ACTION_SPEC = tf.TensorSpec((), tf.int32, "last_action")


def is_last_action(spec: tf.TensorSpec) -> bool:
    """Returns whether `spec` describes the last action."""
    return spec.name == LAST_ACTION_SPEC.name


def make_initial_state(specs: Sequence[tf.TensorSpec], batch_size: tf.Tensor) -> list[tf.Tensor]:
    """Returns [batch_size, ...] zeros for each of the unbatched `specs`."""
    return [tf.zeros((batch_size, *spec.shape), spec.dtype) for spec in specs]


def record_last_action(
    state: Sequence[tf.Tensor], specs: Sequence[tf.TensorSpec], actions: tf.Tensor
) -> list[tf.Tensor]:
    """Returns `state` with the [N] `actions` written to each array that holds the last action."""
    return [
        tf.cast(actions, tf.int32) + 1 if is_last_action(spec) else array
        for array, spec in zip(state, specs, strict=True)
    ]
