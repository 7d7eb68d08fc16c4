"""Hyperparameter schedules, as functions of the completed fraction of a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import gin
import tensorflow as tf

from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveFraction,
    check_arguments,
)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Interpolates between two values, and is then constant. `linear` and `geometric` build one.

    Attributes:
        start: The value at the start of the run.
        end: The final value.
        fraction: The fraction of the run after which the value is `end`.
        geometric: Whether the interpolation is geometric rather than linear.
    """

    start: float
    end: float
    fraction: float
    geometric: bool

    def get_value(self, progress: Any) -> tf.Tensor:
        """Returns the float32 value at the completed fraction `progress` of the run."""
        end_weight = tf.minimum(tf.cast(progress, tf.float32) / self.fraction, 1.0)
        if self.geometric:
            return self.start * (self.end / self.start) ** end_weight
        return self.start * (1 - end_weight) + self.end * end_weight


# A hyperparameter that may change during a run.
Scalar: TypeAlias = float | Schedule | tf.Variable | Callable[[], tf.Tensor]


@gin.configurable(module="rdqn_tf.schedules")
def linear(
    start: NonNegativeFloat = 1.0, end: NonNegativeFloat = 0.0, fraction: PositiveFraction = 1.0
) -> Schedule:
    """Returns a schedule that changes by a constant amount at every step.

    Args:
        start: The value at the start of the run, 0 or more.
        end: The final value, 0 or more.
        fraction: The fraction of the run after which the value is `end`, above 0 and at most 1.
    """
    check_arguments(linear, locals())
    return Schedule(start, end, fraction, geometric=False)


@gin.configurable(module="rdqn_tf.schedules")
def geometric(
    start: PositiveFloat = 1.0, end: PositiveFloat = 0.01, fraction: PositiveFraction = 1.0
) -> Schedule:
    """Returns a schedule that changes by a constant factor at every step: exponential decay.

    Args:
        start: The value at the start of the run, above 0.
        end: The final value, above 0.
        fraction: The fraction of the run after which the value is `end`, above 0 and at most 1.
    """
    check_arguments(geometric, locals())
    return Schedule(start, end, fraction, geometric=True)


def get_current_value(value: Scalar, progress: Any) -> tf.Tensor:
    """Returns a hyperparameter's current value as a float32 scalar.

    Args:
        value: A number, a schedule, a variable or a function of no arguments.
        progress: The completed fraction of the run. Only a schedule reads it.
    """
    if isinstance(value, Schedule):
        return value.get_value(progress)
    return tf.cast(value() if callable(value) else value, tf.float32)


def check_scalar(
    name: str, value: object, check_number: Callable[..., None], **limits: float
) -> None:
    """Validates a number, or both ends of a schedule. Variables and functions are not checked.

    Args:
        name: The parameter's name, for the error message.
        value: A `Scalar`.
        check_number: A range check from `checks`.
        **limits: The keyword arguments of `check_number`.

    Raises:
        UsageError: If a value is out of range, or is a gin reference that lacks its brackets.
    """
    if isinstance(value, Schedule):
        check_number(f"The start of {name}", value.start, **limits)
        check_number(f"The end of {name}", value.end, **limits)
    elif str(getattr(value, "__module__", "")).startswith("rdqn_tf."):  # Such as @linear, uncalled.
        checks.require(False, name, "a number, or a schedule such as @linear()", value)
    elif not callable(value) and not tf.is_tensor(value):
        check_number(name, value, **limits)
