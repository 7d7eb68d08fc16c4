"""Validates values against the constraints that their type annotations declare.

An annotation is checked if it is `bool`, a `Literal` of strings, or an `int` or `float` annotated
with an `Interval`. Each may be optional. Other annotations are ignored. A float must be finite, and
an integer must fit in 32 bits unless its interval has other bounds.
"""

from __future__ import annotations

import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from annotated_types import Interval as Interval

from rdqn_tf.utils import checks

PositiveInt = Annotated[int, Interval(ge=1)]
PositiveFloat = Annotated[float, Interval(gt=0)]
NonNegativeFloat = Annotated[float, Interval(ge=0)]
FiniteFloat = Annotated[float, Interval()]
Probability = Annotated[float, Interval(ge=0, le=1)]
PositiveFraction = Annotated[float, Interval(gt=0, le=1)]
Seed = Annotated[int, Interval(ge=0, le=2**63 - 1)]


def check_fields(instance: Any, prefix: str | None = None) -> None:
    """Validates the fields of a dataclass. Errors name a field as "Class.field" by default."""
    check_arguments(type(instance), vars(instance), prefix)


def check_arguments(
    function: Callable[..., Any], values: Mapping[str, Any], prefix: str | None = None
) -> None:
    """Validates the arguments of a call.

    Args:
        function: Declares the constraints.
        values: The arguments by name, usually `locals()`.
        prefix: Precedes a parameter's name in an error. It is "function." by default.
    """
    prefix = f"{function.__name__}." if prefix is None else prefix
    for name, annotation in _get_annotations(function).items():
        if name in values:
            check_value(prefix + name, values[name], annotation)


def check_value(name: str, value: Any, annotation: Any) -> None:
    """Raises a `UsageError` with `name`, the expected range and `value`, unless it conforms."""
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        members = [member for member in parameters if member is not types.NoneType]
        if value is not None and len(members) == 1:
            check_value(name, value, members[0])
    elif annotation is bool:
        checks.check_bool(name, value)
    elif origin is Literal:
        checks.check_choice(name, value, parameters)
    elif origin is Annotated:
        for metadata in parameters[1:]:
            if isinstance(metadata, Interval):
                _check_interval(name, value, parameters[0], metadata)


def _check_interval(name: str, value: Any, number_type: type, interval: Any) -> None:
    limit: Any = checks.MAX_INT32 if number_type is int else math.inf
    low = -limit if interval.ge is None else interval.ge
    high = limit if interval.le is None else interval.le
    if number_type is int:
        checks.check_integer(name, value, low if interval.gt is None else interval.gt + 1, high)
    elif interval.gt == 0:
        checks.check_positive(name, value, high)
    else:
        checks.check_number(name, value, low, high)
    if interval.gt is not None:
        checks.require(value > interval.gt, name, f"above {interval.gt}", value)
    if interval.lt is not None:
        checks.require(value < interval.lt, name, f"below {interval.lt}", value)


@functools.cache
def _get_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(function, include_extras=True)
