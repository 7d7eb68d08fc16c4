import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rdqn_tf
from rdqn_tf.agents import gaps, heads, optimizers
from tests.agents.factories import OFF_POLICY_BINDINGS, FixedRewardEnv


@given(
    outputs=arrays(float, 4, elements=st.integers(-40, 40).map(lambda x: x / 8)),
    strength=st.floats(0, 0.99),
    limit=st.floats(0.1, 10),
)
def test_q_values_preserve_the_order_and_the_maximum_of_the_outputs(outputs, strength, limit):
    q = gaps.wide_gaps(strength, limit).q_values(tf.constant(outputs)).numpy()
    np.testing.assert_array_equal(q.argsort(kind="stable"), outputs.argsort(kind="stable"))
    assert q.max() == outputs.max()
    assert (q - outputs <= strength * limit + 1e-12).all()


@pytest.mark.parametrize(("error_loss", "expected"), [(None, 9), (optimizers.huber_loss, 2.5)])
def test_the_loss_regresses_an_output_on_the_target_minus_its_margin(error_loss, expected):
    head = heads.resolve_head(gaps.wide_gaps(), error_loss)
    assert head.loss(tf.constant([[5.0, 1.0]]), tf.constant([[7.0, 1.0]]), [1]) == expected


@pytest.mark.slow
def test_true_values_are_learned_off_policy_for_gaps_below_and_above_the_limit():
    bindings = [
        *OFF_POLICY_BINDINGS,
        "RDQNAgent.head = @wide_gaps()",
        "wide_gaps.strength = 0.75",
        "wide_gaps.limit = 80",
        "RDQNAgent.target_update_period = 32",
    ]
    run = rdqn_tf.learn(
        FixedRewardEnv, gin_params=bindings, gamma=1.0, steps=5000, deterministic=True
    )
    expected = np.add.outer([200, 100, 0], FixedRewardEnv.REWARDS)
    np.testing.assert_allclose(run.policy.q_values([0, 1, 2]), expected, atol=1.5)


@pytest.mark.parametrize("kwargs", [{"strength": 1}, {"strength": -0.1}, {"limit": 0}])
def test_an_invalid_argument_raises_with_its_name(kwargs):
    with pytest.raises(rdqn_tf.UsageError, match=f"wide_gaps.{next(iter(kwargs))}"):
        gaps.wide_gaps(**kwargs)
