"""Compares two configurations, for resumed runs, sweeps, searches and remote actors.

`Settings` map a gin key to its gin text. Properties that gin does not hold, such as the
environment's spaces, are added under descriptive keys.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rdqn_tf.config import gin_files
from rdqn_tf.utils.errors import UsageError

Settings = Mapping[str, Any]


def require_same(expected: Settings, actual: Settings, heading: str, advice: str = "") -> None:
    """Raises a `UsageError` with a line "key: expected -> actual" for each difference."""
    lines = []
    for key in sorted({*expected, *actual}):
        expected_value, actual_value = expected.get(key, "not set"), actual.get(key, "not set")
        if not are_equal(expected_value, actual_value):
            lines.append(f"  {key}: {expected_value} -> {actual_value}")
    if lines:
        raise UsageError("\n".join([heading, *lines, advice]).rstrip())


def are_equal(first: Any, second: Any) -> bool:
    """Compares gin texts by value: "(64,)" equals "[64]", and "1.0" equals "1"."""
    if first == second:
        return True
    try:
        return _are_values_equal(*(gin_files.parse_value(str(x)) for x in (first, second)))
    except UsageError:  # One of them is a description, and not gin text.
        return False


def _are_values_equal(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_values_equal, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        has_same_keys = first.keys() == second.keys()
        return has_same_keys and all(_are_values_equal(first[key], second[key]) for key in first)
    if isinstance(first, gin_files.Reference) and isinstance(second, gin_files.Reference):
        return first.is_call == second.is_call and gin_files.is_same_name(first.name, second.name)
    return bool(first == second)
