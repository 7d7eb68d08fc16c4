"""A binding that gin would accept and ignore is an error."""

import pytest

from rdqn_tf.utils.errors import UsageError
from tests import support


@pytest.mark.parametrize(
    ("binding", "expected_text"),
    [
        ("qm.base = @peng()", "nothing in this run uses qm"),
        ("epsilom/linear.end = 0.1", "'epsilon/linear.end'"),
        ("LAMBDA = 0.5", "no effect"),
        ("q_network.num_actions = 3", "the run sets that parameter itself"),
    ],
    ids=["configurable", "scope", "macro", "overridden"],
)
def test_an_unused_binding_is_rejected_in_a_short_message(binding, expected_text):
    with (
        support.build_model("Task.env = 'CartPole-v1'", *support.TINY, binding) as model,
        pytest.raises(UsageError) as caught,
    ):
        model.config.check_effects()
    assert expected_text in caught.value.message
    assert len(caught.value.message.splitlines()) <= 3
