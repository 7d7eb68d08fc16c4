"""Validation of values against their type annotations."""

from __future__ import annotations

import dataclasses
import math
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdqn_tf.utils import constraints
from rdqn_tf.utils.constraints import Interval
from rdqn_tf.utils.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Settings:
    batch_size: constraints.PositiveInt = 1
    epsilon: constraints.Probability | None = None
    label: str = ""

    def __post_init__(self):
        constraints.check_fields(self)


def make_schedule(steps: constraints.PositiveInt, prefix=None) -> bool:
    constraints.check_arguments(make_schedule, locals(), prefix)


def is_valid(value, annotation):
    try:
        constraints.check_value("value", value, annotation)
    except UsageError:
        return False
    return True


@given(
    st.sampled_from([int, float]),
    st.dictionaries(st.sampled_from(["gt", "ge"]), st.integers(-2, 2), max_size=1),
    st.dictionaries(st.sampled_from(["lt", "le"]), st.integers(-2, 2), max_size=1),
    st.floats(-3, 3),
)
def test_interval_accepts_exactly_its_members(number_type, lower_bound, upper_bound, random_float):
    bounds = {"gt": -math.inf, "ge": -math.inf, "lt": math.inf, "le": math.inf}
    bounds |= lower_bound | upper_bound
    annotation = Annotated[number_type, Interval(**lower_bound, **upper_bound)]
    for value in (*range(-3, 4), random_float):
        is_member = bounds["gt"] < value < bounds["lt"] and bounds["ge"] <= value <= bounds["le"]
        expected = is_member and isinstance(value, int | number_type)
        assert is_valid(value, annotation) == expected, value


@pytest.mark.parametrize("annotation", [constraints.PositiveInt, constraints.FiniteFloat])
def test_numbers_must_be_finite_and_may_be_numpy_scalars(annotation):
    assert is_valid(np.int64(1), annotation)
    for value in (math.nan, math.inf, -math.inf, 10**400, True, "1", [1], None):
        assert not is_valid(value, annotation), value


def test_integers_have_32_bits_unless_the_interval_is_wider():
    assert not is_valid(2**31, constraints.PositiveInt)
    assert is_valid(2**63 - 1, constraints.Seed)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Annotated[int, Interval(ge=1, le=4096)], 2.5, "an integer from 1 to 4,096, not 2.5."),
        (constraints.Probability, 2, "a number from 0 to 1, not 2."),
        (constraints.NonNegativeFloat, -1, "a number of 0 or more, not -1."),
        (constraints.PositiveFraction, 0, "a number above 0 and at most 1, not 0."),
        (constraints.FiniteFloat, "high", "a number, not 'high'."),
        (Annotated[float, Interval(le=1)], 2, "a number of 1 or less, not 2."),
        (Annotated[float, Interval(ge=0, lt=1)], 1, "below 1, not 1."),
        (Annotated[float, "unit: s", Interval(gt=1)], 1, "above 1, not 1."),
        (bool, 1, "True or False, not 1."),
        (Literal["relu", "tanh"], "rleu", "one of relu, tanh, not 'rleu'. Did you mean 'relu'?"),
    ],
)
def test_error_names_the_parameter_and_the_expected_and_actual_values(annotation, value, expected):
    with pytest.raises(UsageError) as error:
        constraints.check_value("Run.setting", value, annotation)
    assert error.value.message == f"Run.setting must be {expected}"


@pytest.mark.parametrize(
    "annotation", [bool | None, Literal["a"] | None, constraints.PositiveInt | None]
)
def test_optional_annotation_also_accepts_none(annotation):
    assert is_valid(None, annotation)
    assert not is_valid(0, annotation)


@pytest.mark.parametrize("annotation", [int, str, list[bool], constraints.PositiveInt | str])
def test_other_annotations_are_ignored(annotation):
    assert is_valid(-0.5, annotation)


def test_dataclass_fields_are_named_with_their_class():
    Settings(epsilon=0.5, label=3)
    with pytest.raises(UsageError, match=r"^Settings\.epsilon must"):
        Settings(epsilon=2)


def test_arguments_are_named_with_their_function_or_a_prefix():
    make_schedule(1)
    with pytest.raises(UsageError, match=r"^make_schedule\.steps must"):
        make_schedule(0)
    with pytest.raises(UsageError, match=r"^--steps must"):
        make_schedule(0, prefix="--")
