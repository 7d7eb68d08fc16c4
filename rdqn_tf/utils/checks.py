"""Validators that raise a `UsageError` with a parameter's name, expected value and actual value."""

from __future__ import annotations

import difflib
import inspect
import math
import numbers
import sys
from collections.abc import Iterable
from typing import Any

from rdqn_tf.utils.errors import UsageError

MAX_INT32 = 2**31 - 1


def suggest_closest_name(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns " Did you mean 'x'?" for the closest choice, or "" if none reaches `cutoff`."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), choices_by_lowercase, n=1, cutoff=cutoff)
    return f" Did you mean '{choices_by_lowercase[matches[0]]}'?" if matches else ""


def make_missing_extra_error(purpose: str, extra: str) -> UsageError:
    """Returns the error for a missing optional dependency, with the command that installs it."""
    return UsageError(
        f"{purpose} needs the '{extra}' extra. In a clone of rdqn_tf, run:\n"
        f'  "{sys.executable}" -m pip install -c constraints.txt -e ".[{extra}]"'
    )


def require(condition: bool, name: str, expected: str, value: object) -> None:
    """Raises "{name} must be {expected}, not {value}." unless `condition` is true."""
    if not condition:
        actual = f"the function {value.__name__}" if hasattr(value, "__name__") else repr(value)
        raise UsageError(f"{name} must be {expected}, not {actual}.")


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> None:
    """Raises unless `value` is a finite number in [low, high]."""
    if high < math.inf:
        bounds = f" from {low} to {high}" if low > -math.inf else f" of {high} or less"
    else:
        bounds = f" of {low} or more" if low > -math.inf else ""
    require(_is_finite_number(value) and low <= value <= high, name, f"a number{bounds}", value)


def check_positive(name: str, value: Any, high: float = math.inf) -> None:
    """Raises unless `value` is a finite number in (0, high]."""
    expected = "a number above 0" + (f" and at most {high}" if high < math.inf else "")
    require(_is_finite_number(value) and 0 < value <= high, name, expected, value)


def check_integer(name: str, value: object, low: int = 1, high: int = MAX_INT32) -> None:
    """Raises unless `value` is an integer in [low, high]."""
    is_in_range = isinstance(value, numbers.Integral) and low <= int(value) <= high
    expected = f"an integer from {low:,} to {high:,}"
    require(is_in_range and not isinstance(value, bool), name, expected, value)


def check_bool(name: str, value: object) -> None:
    """Raises unless `value` is True or False."""
    require(isinstance(value, bool), name, "True or False", value)


def check_callable(name: str, value: Any, argument_count: int, example: str) -> None:
    """Raises unless `value` accepts `argument_count` positional arguments."""
    try:
        inspect.signature(value).bind_partial(*[None] * argument_count)
    except TypeError:
        require(False, name, f"a function such as {example}", value)
    except ValueError:  # Some built-in functions have no introspectable signature.
        pass


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raises unless `value` is one of `choices`, and suggests the closest one."""
    choices = list(choices)
    if value not in choices:
        hint = suggest_closest_name(str(value), choices)
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}.{hint}")


def _is_finite_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    try:
        return math.isfinite(value)
    except OverflowError:  # An integer that exceeds the range of a float.
        return False
