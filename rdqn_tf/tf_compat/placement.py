"""Decides which computations run on a GPU, and works around missing GPU kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_MAX_SMALL_NETWORK_WEIGHTS = 100_000
# Maps each dtype that has no GPU gather kernel to one that has, and that preserves its values.
_GPU_GATHER_DTYPES = {tf.uint8: tf.float16, tf.int8: tf.float16}
_GPU_GATHER_DTYPES |= dict.fromkeys((tf.int16, tf.uint16, tf.uint32, tf.uint64), tf.int64)


def has_gpu() -> bool:
    """Returns whether a GPU is visible to TensorFlow."""
    return bool(tf.config.get_visible_devices("GPU"))


def is_dense(variables: Sequence[Any]) -> bool:
    """Returns whether the network with these variables has no convolutions."""
    return all(variable.shape.rank <= 2 for variable in variables)


def is_small(variables: Sequence[Any]) -> bool:
    """Returns whether the network is dense, and so small that dispatch overhead dominates."""
    weight_count = sum(variable.shape.num_elements() for variable in variables)
    return is_dense(variables) and weight_count <= _MAX_SMALL_NETWORK_WEIGHTS


def cast_for_gather(values: tf.Tensor) -> tf.Tensor:
    """Returns `values` in a dtype for which the device has a gather kernel."""
    return tf.cast(values, (has_gpu() and _GPU_GATHER_DTYPES.get(values.dtype)) or values.dtype)


def gather(values: tf.Tensor, indices: tf.Tensor, **kwargs: int) -> tf.Tensor:
    """Returns `tf.gather(values, indices, **kwargs)` for any dtype on any device."""
    return tf.cast(tf.gather(cast_for_gather(values), indices, **kwargs), values.dtype)
