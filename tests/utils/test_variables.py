"""Copying values between variables and arrays."""

import numpy as np
import pytest
import tensorflow as tf

from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import assign_values, get_values


@pytest.fixture
def variables():
    return [
        tf.Variable(tf.zeros(64), name="dense/bias"),
        tf.Variable(tf.zeros((4, 64)), name="dense/kernel"),
    ]


def test_values_round_trip(variables):
    assign_values(variables, [np.ones(64), np.full((4, 64), 2)])
    assert [value.mean() for value in get_values(variables)] == [1, 2]


def test_shape_mismatch_names_the_variable_and_assigns_nothing(variables):
    with pytest.raises(UsageError, match=r"for dense/kernel: expected \(4, 64\), got \(6, 64\)\."):
        assign_values(variables, [np.ones(64), np.ones((6, 64))])
    assert not variables[0].numpy().any()


def test_count_mismatch_names_both_counts(variables):
    with pytest.raises(UsageError, match="variable count mismatch: expected 2, got 1"):
        assign_values(variables, [np.ones(64)])
