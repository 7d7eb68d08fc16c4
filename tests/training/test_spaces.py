"""Training and exporting for each type of observation space and action space."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests import support, toy_tasks

# The nested space contains a Discrete, a vector and an image, so it represents the others.
SPACE_NAMES = [
    pytest.param(observations, actions, marks=() if observations == "nested" else pytest.mark.slow)
    for observations, actions in zip(toy_tasks.OBSERVATIONS, ["discrete", "multi"] * 4, strict=True)
]


@pytest.mark.parametrize(("observations", "actions"), SPACE_NAMES)
def test_a_space_is_learned_and_the_export_returns_env_actions(observations, actions, tmp_path):
    kwargs = {"observations": observations, "actions": actions}
    bindings = ("Task.env = 'tests.toy_tasks:Match-v0'", f"Task.kwargs = {kwargs}")
    directory, summary = support.train(
        tmp_path, *bindings, steps=1000, batch_size=16, evaluations=0
    )
    assert summary["eval_return"] == 1
    assert "capped" not in summary["eval_protocol"]  # Episodes terminate without a time limit.

    env, export = toy_tasks.MatchEnv(**kwargs), tf.saved_model.load(directory.policy)
    batch = tree.map_structure(lambda *cues: np.stack(cues), *env.cues)
    np.testing.assert_array_equal(export.action(batch), env.answers)
    signature = export.signatures["serving_default"]
    input_names = sorted(signature.structured_input_signature[1])
    inputs = dict(zip(input_names, map(tf.constant, tree.flatten(batch)), strict=True))
    np.testing.assert_array_equal(signature(**inputs)["action"], env.answers)


@pytest.mark.slow
def test_the_action_mask_applies_to_acting_targets_and_the_export(tmp_path):
    directory, _ = support.train(
        tmp_path,
        "Task.env = 'tests.toy_tasks:Masked-v0'",
        "Task.action_mask = True",
        "RDQNAgent.gamma = 0.5",
        "RDQNAgent.target_epsilon = 0.0",
        "q_network.hidden = [64]",
        steps=6000,
    )
    batch = {"observation": np.array([0, 1]), "action_mask": np.int8([[0, 0, 1, 1], [0, 1, 1, 1]])}
    export = tf.saved_model.load(directory.policy)
    assert export.action(batch).numpy().tolist() == [2, 1]
    # The best valid action has a mean reward of -1.5, so later steps add -1.5 × 0.5 / (1 - 0.5).
    expected = np.where(batch["action_mask"], -np.arange(4) - 1.5, -np.inf)
    np.testing.assert_allclose(export.q_values(batch), expected, atol=0.15)
