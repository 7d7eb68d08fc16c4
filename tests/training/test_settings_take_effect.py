"""Hyperparameters whose effect on a run is easy to lose without an error."""

import gymnasium
import numpy as np
import pytest

import rdqn_tf
from tests import support
from tests.cue_envs import CUE_OBSERVATIONS, MAX_RETURN, QUICK_RUN, BinaryCueEnv


@pytest.mark.slow
def test_double_q_changes_the_result_at_the_default_round_size():
    double_q = "RDQNAgent.double_q = True"
    with support.build_model("Task.env = 'CartPole-v1'", double_q) as model:
        equal_round_size = f"Run.updates_per_round = {model.plan.round_size}"
    runs = (
        rdqn_tf.learn("CartPole-v1", gin_params=binding, **QUICK_RUN)
        for binding in (equal_round_size, double_q)
    )
    assert not np.allclose(*(run.policy.q_values(np.zeros((1, 4))) for run in runs), rtol=1e-4)


@pytest.mark.slow
def test_the_dueling_penalty_shrinks_q_values_by_the_analytic_factor():
    """The only action has a reward of 1, so V + A converges to 1 / (1 + p / 4) for a penalty p.

    An episode has nine penalized observations and eight targets, so the effective p is 9 / 8.
    """
    run = rdqn_tf.learn(
        lambda: gymnasium.wrappers.TransformReward(BinaryCueEnv(actions=1), lambda _: 1.0),
        gin_params=["q_network.dueling_penalty = 1.0"],
        **QUICK_RUN | {"gamma": 0.0},
    )
    np.testing.assert_allclose(run.policy.q_values(CUE_OBSERVATIONS), 1 / (1 + 9 / 32), atol=0.01)


def test_eval_epsilon_randomizes_only_the_evaluations_of_the_run():
    run = rdqn_tf.learn(BinaryCueEnv, gin_params=["Run.eval_epsilon = 1.0"], **QUICK_RUN)
    assert run.summary["eval_return"] == pytest.approx(MAX_RETURN / 2, abs=0.7)
    assert run.policy.evaluate(episodes=5).mean() == MAX_RETURN
