"""Copies values between TensorFlow variables and NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rdqn_tf.utils.errors import UsageError

_MISMATCH_HINT = "Check observation_space and q_network.hidden."


def get_values(variables: Sequence[Any]) -> list[np.ndarray]:
    """Returns the current value of each variable, from the first local replica if it has any."""
    # Reading a mirrored statistic directly is a collective operation that every worker must join.
    replicas = (getattr(variable, "values", [variable])[0] for variable in variables)
    return [np.asarray(replica.numpy()) for replica in replicas]


def check_shapes(variables: Sequence[Any], values: Sequence[Any]) -> None:
    """Raises a `UsageError` unless `values` has one array of the right shape for each variable."""
    if len(variables) != len(values):
        raise UsageError(
            f"Checkpoint variable count mismatch: expected {len(variables)}, got {len(values)}. "
            + _MISMATCH_HINT
        )
    for variable, value in zip(variables, values, strict=True):
        expected, actual = tuple(variable.shape), tuple(value.shape)
        if expected != actual:
            raise UsageError(
                f"Checkpoint shape mismatch for {variable.name.removesuffix(':0')}: "
                f"expected {expected}, got {actual}. {_MISMATCH_HINT}"
            )


def assign_values(variables: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    """Assigns `values` to `variables` in order, after checking all their shapes."""
    check_shapes(variables, values)
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def upgrade_weights(variables: Sequence[Any], values: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns `values` with an entry inserted for each of `variables` that format 2 lacks."""
    defaults = [getattr(variable, "format_2_value", None) for variable in variables]
    if len(values) != sum(default is None for default in defaults):
        return list(values)
    stored_values = iter(values)
    return [next(stored_values) if default is None else default for default in defaults]
