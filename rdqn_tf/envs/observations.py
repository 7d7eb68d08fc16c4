"""Validates observations against their space, and copies them into its dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rdqn_tf.envs.interface import format_value
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import format_path


def validate_observation(nest: Any, value: Any, path: tuple[Any, ...] = ()) -> Any:
    """Returns a copy of an observation with the dtypes of its spaces, and with string keys.

    The bounds of a `Box` are not enforced, since many correct environments slightly exceed them.

    Args:
        nest: The leaf spaces, nested in dicts and tuples.
        value: The observation.
        path: The keys that lead to `value` in the complete observation, for error messages.

    Raises:
        UsageError: If the structure, a shape, a dtype or a discrete value does not match `nest`.
    """
    is_box = type(nest) is spaces.Box and type(value) is np.ndarray
    if is_box and value.dtype == nest.dtype and value.shape == nest.shape:
        return value.copy()
    if type(nest) is dict:
        if not isinstance(value, Mapping):
            raise _make_error(path, value, nest, "is not a dict")
        if missing_keys := nest.keys() - value.keys():
            raise _make_error(path, value, nest, f"lacks the key {min(map(repr, missing_keys))}")
        return {
            str(key): validate_observation(child, value[key], (*path, key))
            for key, child in nest.items()
        }
    if type(nest) is tuple:
        is_sequence = isinstance(value, tuple | list) or np.ndim(value) > 0
        if not is_sequence or len(value) != len(nest):
            raise _make_error(path, value, nest, f"is not a tuple of {len(nest)} elements")
        return tuple(
            validate_observation(child, value[index], (*path, index))
            for index, child in enumerate(nest)
        )
    is_index = type(value) is int and type(nest) is spaces.Discrete
    if is_index and 0 <= value - int(nest.start) < nest.n:
        return value
    return _validate_array(nest, value, path)


def remove_keys(space: Any, keys: Sequence[str]) -> Any:
    """Returns a `Dict` space without the keys in `Task.ignore`."""
    if not keys:
        return space
    if not isinstance(space, spaces.Dict):
        raise UsageError(
            f"Task.ignore requires a Dict observation space, not {format_value(space)}."
        )
    for key in keys:
        checks.check_choice("Each of Task.ignore", str(key), map(str, space))
    subspaces = {key: subspace for key, subspace in space.items() if key not in keys}
    checks.require(
        bool(subspaces), "Task.ignore", "a proper subset of the observation's keys", keys
    )
    return spaces.Dict(subspaces)


def stringify_keys(space: Any) -> Any:
    """Returns the space with every `Dict` key as a string, which a SavedModel requires."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(stringify_keys, space))
    if not isinstance(space, spaces.Dict):
        return space
    subspaces = {str(key): stringify_keys(subspace) for key, subspace in space.items()}
    expected = "distinct as strings"
    checks.require(len(subspaces) == len(space), "The observation's keys", expected, list(space))
    return spaces.Dict(list(subspaces.items()))


def _validate_array(space: Any, value: Any, path: tuple[Any, ...]) -> np.ndarray:
    try:
        array = np.array(value)
    except ValueError:
        raise _make_error(path, value, space, "has rows of different lengths") from None
    if array.dtype != space.dtype:
        if array.dtype.kind not in "biuf":
            raise _make_error(path, value, space, "is not numeric")
        with np.errstate(invalid="ignore", over="ignore"):
            original, array = array, array.astype(space.dtype)
        if array.dtype.kind != "f" and not np.array_equal(original, array):
            raise _make_error(
                path, value, space, f"is not representable in the dtype {space.dtype}"
            )
    if array.shape != space.shape:
        raise _make_error(path, value, space, f"has shape {array.shape}, not {space.shape}")
    if not isinstance(space, spaces.Box):
        low = getattr(space, "start", 0)
        if ((array < low) | (array >= low + _get_value_counts(space))).any():
            raise _make_error(path, value, space, "is outside its space")
    return array


def _get_value_counts(space: Any) -> Any:
    if isinstance(space, spaces.MultiBinary):
        return 2
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


def _make_error(path: tuple[Any, ...], value: Any, space: Any, problem: str) -> UsageError:
    return UsageError(
        f"The environment does not match its observation_space: {format_path(path)} {problem}.\n"
        f"  Its value is {format_value(value)}, and its space is {format_value(space)}.\n"
        "  Change what the environment returns, or its observation_space, so that they agree."
    )
