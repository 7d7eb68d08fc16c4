"""Checks results against Gymnasium's interface, and inspects chains of wrappers."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from rdqn_tf.utils.errors import UsageError

Env = gymnasium.Env[Any, Any]

_MAX_FORMATTED_LENGTH = 80


def iterate_layers(env: Any) -> Iterator[Any]:
    """Yields the wrappers from the outermost inwards, and then the unwrapped environment."""
    yield env
    while isinstance(env, gymnasium.Wrapper):
        env = env.env
        yield env


def is_from_gymnasium(value: Any) -> bool:
    """Returns whether Gymnasium defines this function or class, or the class of this object."""
    return str(getattr(value, "__module__", "")).startswith("gymnasium.")


def call_reset(reset: Callable[..., Any], **kwargs: Any) -> tuple[Any, Any]:
    """Returns (observation, info), or raises a `UsageError` for legacy Gym's interface."""
    try:
        result = reset(**kwargs)
    except TypeError:
        try:
            inspect.signature(reset).bind(**kwargs)
        except TypeError as error:
            raise UsageError(
                f"The environment's reset() has legacy Gym's signature: it {error}.\nDefine it as "
                "reset(self, *, seed=None, options=None), call super().reset(seed=seed), and "
                "return (observation, info)."
            ) from None
        raise
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not isinstance(result[1], dict | None):
        raise UsageError(
            f"The environment's reset() returned {format_value(result)}, as in legacy Gym's "
            "interface.\nReturn (observation, info), where info is a dict."
        )
    return result[0], result[1]


def check_step_result(result: Any) -> None:
    """Raises a `UsageError` unless the result of `step` has five values."""
    is_sequence = isinstance(result, tuple | list)
    if not is_sequence or len(result) != 5:
        actual = f"{len(result)} values" if is_sequence else format_value(result)
        raise UsageError(
            f"The environment's step() returned {actual}, but Gymnasium's interface has 5.\n"
            "Return (observation, reward, terminated, truncated, info), not legacy Gym's `done`."
        )


def convert_to_float(value: Any) -> float | None:
    """Returns a real number or an array of size 1 as a float, and None for any other value."""
    if isinstance(value, numbers.Real):
        return float(value)
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None


def copy_arrays(value: Any) -> Any:
    """Returns a copy of a nest of arrays, which the environment cannot change afterwards."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: copy_arrays(child) for key, child in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(copy_arrays, value))
    return value


def format_value(value: Any) -> str:
    """Returns a value as one short line, for an error message."""
    with np.printoptions(threshold=8, edgeitems=2):
        text = " ".join((str(value) if isinstance(value, np.ndarray) else repr(value)).split())
    return text if len(text) <= _MAX_FORMATTED_LENGTH else f"{text[: _MAX_FORMATTED_LENGTH - 3]}..."
