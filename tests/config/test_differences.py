"""The comparison of two configurations."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdqn_tf.config import differences, gin_files
from rdqn_tf.utils.errors import UsageError

INTEGER_LISTS = st.lists(st.integers(-9, 9), max_size=3)


@given(INTEGER_LISTS, INTEGER_LISTS)
def test_literals_are_compared_by_value(first, second):
    second_as_floats = repr(tuple(map(float, second)))
    assert differences.are_equal(repr(first), second_as_floats) == (first == second)


def test_a_reference_equals_its_module_qualified_form():
    assert differences.are_equal("[@rules.peng()]", "[@peng()]")
    for different_reference in ("[@peng]", "[@my_peng()]", "[@scope/peng()]"):
        assert not differences.are_equal("[@peng()]", different_reference)


def test_the_error_has_one_line_for_each_difference():
    stored_values, new_values = (
        gin_files.get_resolved_values(gin_files.parse(text))
        for text in ("N = 3\nRun.a = %N\nRun.b = 1", "Run.a = 3\nRun.b = 2\nRun.c = 'x'")
    )
    with pytest.raises(UsageError) as caught:
        differences.require_same(stored_values, new_values, "Changed:")
    assert caught.value.message == "Changed:\n  Run.b: 1 -> 2\n  Run.c: not set -> 'x'"
