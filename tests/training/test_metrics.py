"""The values of the metrics and of the summary that a run reports."""

import numpy as np
import pytest
import tensorflow as tf

import rdqn_tf
from rdqn_tf.evaluation.value_errors import ValueErrors
from tests.cue_envs import CUE_OBSERVATIONS, MAX_RETURN, QUICK_RUN, BinaryCueEnv


def learn_from_random_actions(env, *bindings):
    """Trains with a uniform μ, a decaying λ and γ = 0, so that each target equals a reward."""
    bindings += ("RDQNAgent.lambda_ = @decay/linear()", "RDQNAgent.epsilon_greedy = 1.0")
    return rdqn_tf.learn(env, gin_params=bindings, **QUICK_RUN | {"gamma": 0.0})


def test_training_uses_clipped_rewards_and_reports_raw_returns():
    run = learn_from_random_actions(
        lambda: BinaryCueEnv(reward_scale=50.0), "Task.clip_rewards = True"
    )
    np.testing.assert_allclose(run.policy.q_values(CUE_OBSERVATIONS), np.eye(2), atol=0.05)
    assert run.summary["eval_return"] == 50 * MAX_RETURN
    assert {200} <= set(run.episodes["return"]) <= set(range(0, 50 * MAX_RETURN + 1, 50))
    last_tenth = run.episodes[run.episodes["step"] > 0.9 * run.summary["env_steps"]]
    assert run.summary["train_return"] == pytest.approx(last_tenth["return"].mean())


def test_the_best_policy_is_the_one_with_the_highest_evaluation_return(tmp_path):
    """The reward scale is highest in the fourth evaluation, whatever the policy."""
    evaluations = []

    class PicklableCueEnv(BinaryCueEnv):
        metadata = {"picklable": True}  # noqa: RUF012  (Each evaluation gets a new instance.)

    def make_env():
        return PicklableCueEnv(reward_scale=1000.0 if len(evaluations) == 3 else 1.0)

    def record_evaluation(event):
        if "return/eval" in event.metrics:
            evaluations.append(event)

    run = rdqn_tf.learn(make_env, callbacks=record_evaluation, root_dir=tmp_path, **QUICK_RUN)
    assert run.summary["best_eval_return"] == evaluations[3].metrics["return/eval"] > MAX_RETURN
    expected = evaluations[3].policy.q_values(CUE_OBSERVATIONS)
    assert not np.allclose(expected, run.policy.q_values(CUE_OBSERVATIONS), rtol=1e-3)
    for policy in (run.best_policy, tf.saved_model.load(tmp_path / "best_policy")):
        np.testing.assert_allclose(policy.q_values(CUE_OBSERVATIONS), expected, rtol=1e-5)


@pytest.mark.slow
def test_short_noisy_episodes_are_evaluated_often_and_get_a_confidence_interval(capsys):
    summary = rdqn_tf.learn("Blackjack-v1", steps=6000, deterministic=True).summary
    episode_count = int(summary["eval_protocol"].split()[0].replace(",", ""))
    low, high = summary["eval_interval"]
    assert episode_count > 500
    assert low < summary["eval_return"] < high < low + 0.2
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert f"(95% interval {low:.5g} to {high:.5g})" in last_line
    assert "capped" not in last_line


def test_the_protocol_reports_episodes_that_reach_the_evaluation_time_limit():
    class EndlessCueEnv(BinaryCueEnv):
        def step(self, action):
            observation, reward, *_, info = super().step(action)
            return observation, reward, False, False, info

    bindings = ["Task.eval_time_limit = 20"]
    with pytest.warns(RuntimeWarning, match="30 of them capped at 20 steps"):
        run = rdqn_tf.learn(EndlessCueEnv, gin_params=bindings, **QUICK_RUN)
    assert run.summary["eval_protocol"] == "30 greedy episodes, 30 of them capped at 20 steps"


@pytest.mark.parametrize("terminated", [True, False])
def test_the_value_error_equals_a_constant_overestimate(terminated):
    """Clipping and scaling make every reward 2, so the true values are known in both cases."""
    errors, remaining_steps = ValueErrors(0.5, 2.0, True), np.arange(6, 0, -1)
    true_values = 4 * (1 - terminated * 0.5**remaining_steps)
    errors.add(true_values + 3, np.full(6, 7.0), terminated)
    assert errors.get_metrics() == pytest.approx({"value/error": 3, "value/absolute_error": 3})


def test_a_run_logs_its_value_error_its_standard_deviations_and_a_scheduled_lambda():
    run = learn_from_random_actions(BinaryCueEnv)
    metrics = run.metrics.pivot(index="step", columns="name", values="value")
    final_metrics = metrics.ffill().iloc[-1]
    expected_error = run.policy.q_values(CUE_OBSERVATIONS).max(1).mean() - 1
    assert final_metrics["value/error"] == pytest.approx(expected_error, abs=0.01)
    assert final_metrics["spread/target"] == pytest.approx(0.5, abs=0.02)
    assert final_metrics["spread/td_error"] < 0.05
    lambdas = metrics["learning/lambda"].dropna()
    np.testing.assert_allclose(lambdas, 1 - lambdas.index / run.summary["env_steps"], atol=0.01)
    assert final_metrics["trace/length"] < 1.2 < metrics["trace/length"].dropna().iloc[0]
