"""Estimates the lower bound that matrix multiplication puts on the time of a gradient step."""

from __future__ import annotations

import functools
import math
import timeit
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rdqn_tf.training.model import Model


@functools.cache
def measure_peak_rate() -> float:
    """Returns the multiplications per second of a large float32 matmul in NumPy, on all cores."""
    matrix = np.ones((1024, 1024), np.float32)
    return 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def count_multiplications_per_update(model: Model) -> float:
    """Counts the forward pass, the backward pass (two forward passes) and the target passes."""
    forward_count = sum(
        math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
        for layer in model.inference_q_function.network.layers
        if hasattr(layer, "kernel")
    )
    spec = model.plan.sequence_spec
    return model.config.run.batch_size * forward_count * (4 + spec.horizon / spec.training_length)
