"""The exact analysis matches closed forms, and brute-force enumeration on a small MDP."""

import itertools

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdqn_tf import rules
from rdqn_tf.analysis import tabular_mdp, trade_off
from rdqn_tf.analysis.return_operator import ReturnOperator
from rdqn_tf.envs.task import Task
from tests import reference
from tests.support import run_cli_in_process

GAMMA = 0.9


class RandomMDPEnv(gymnasium.Env):
    """Has 3 states, 2 actions, and 2 possibly terminal outcomes for each state-action pair."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)
    initial_state_distrib = np.full(3, 1 / 3)

    def __init__(self, seed):
        rng = np.random.default_rng(seed)

        def sample_outcomes():
            probs = rng.dirichlet([1, 1])
            return [(prob, rng.integers(3), rng.normal(), rng.random() < 0.2) for prob in probs]

        self.P = [[sample_outcomes() for _ in range(2)] for _ in range(3)]


def make_operator(env, rule, lambda_, horizon, gamma=GAMMA):
    mdp = tabular_mdp.read_mdp(Task(env), gamma)
    target_probs = mdp.make_epsilon_greedy_policy(mdp.optimal_values, 0.1)
    behavior_probs = mdp.make_epsilon_greedy_policy(mdp.optimal_values, 0.6)
    return ReturnOperator(mdp, rule, lambda_, horizon, target_probs, behavior_probs)


def compute_reference_moments(env, operator, rule_name, q, state, action):
    """Returns the mean and the variance of the reference target over all trajectories."""
    horizon, trajectory_probs, targets = operator.horizon, [], []
    for choices in itertools.product(range(2), repeat=2 * horizon - 1):
        outcome_indices, actions = choices[:horizon], [action, *choices[horizon:], 0]
        states, rewards, discounts, trajectory_prob = [state], [], [], 1
        for step, outcome_index in enumerate(outcome_indices):
            prob, next_state, reward, terminated = env.P[states[-1]][actions[step]][outcome_index]
            action_prob = operator.behavior_probs[states[-1], actions[step]] if step else 1
            trajectory_prob *= prob * action_prob
            states.append(next_state)
            rewards.append(reward)
            discounts.append(0 if terminated else GAMMA)
        sequence = {
            "q": q[states],
            "target_probs": operator.target_probs[states],
            "behavior_probs": operator.behavior_probs[states],
            "actions": actions,
            "rewards": [*rewards, 0],
            "discounts": [*discounts, 0],
            "boundary": [False] * (horizon + 1),
        }
        batch = {key: np.array([value]) for key, value in sequence.items()}
        targets.append(
            reference.compute_targets(rule_name, operator.lambda_, horizon, **batch).item()
        )
        trajectory_probs.append(trajectory_prob)
    mean = np.dot(trajectory_probs, targets)
    return mean, np.dot(trajectory_probs, (np.array(targets) - mean) ** 2)


@pytest.mark.parametrize("rule_name", reference.RULE_NAMES[:-6])
@settings(max_examples=3)
@given(seed=st.integers(0, 999), lambda_=st.floats(0.3, 1), horizon=st.sampled_from([4, 3, 1]))
def test_moments_and_jacobian_match_enumeration(rule_name, seed, lambda_, horizon):
    env, q = RandomMDPEnv(seed), np.random.default_rng(seed).normal(size=6)
    operator = make_operator(env, reference.make_rule(rule_name), lambda_, horizon)
    linearization = operator.linearize(q)
    expected = [
        compute_reference_moments(env, operator, rule_name, q.reshape(3, 2), state, action)
        for state, action in np.ndindex(3, 2)
    ]
    mean, variance = operator.compute_moments(linearization)
    np.testing.assert_allclose(np.transpose([mean, variance]), expected, atol=1e-3, rtol=1e-3)
    # With the greedy actions held fixed, each of these operators is affine in Q.
    intercept, _ = operator.compute_moments(linearization._replace(value=0 * q, baseline=0 * q))
    jacobian = operator.compute_jacobian(linearization)
    np.testing.assert_allclose(jacobian @ q, mean - intercept, atol=1e-4)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1"])
def test_general_q_matches_the_closed_form(env_id):
    operator = make_operator(env_id, rules.general_q(), 0.8, 6, gamma=0.99)
    mdp = operator.mdp
    target_policy = mdp.make_policy_matrix(operator.target_probs).toarray()
    behavior_policy = mdp.make_policy_matrix(operator.behavior_probs).toarray()
    target_transitions = mdp.discounted_transitions @ target_policy
    behavior_transitions = mdp.discounted_transitions @ behavior_policy
    trace_sum = sum(np.linalg.matrix_power(0.8 * behavior_transitions, j) for j in range(1, 6))
    baseline = np.repeat(target_policy, mdp.action_count, axis=0)
    jacobian = target_transitions + trace_sum @ (target_transitions - baseline)
    identity = np.eye(len(jacobian))
    intercept = (identity + trace_sum) @ mdp.expected_rewards
    fixed_point = np.linalg.solve(identity - jacobian, intercept)
    q_pi = np.linalg.solve(identity - target_transitions, mdp.expected_rewards)
    expected_contraction = np.abs(jacobian).sum(1)[mdp.is_nonterminal].max()
    expected_bias = np.abs(fixed_point - q_pi)[mdp.is_nonterminal].max()

    actual = trade_off.compute_trade_off(operator)
    assert actual.contraction == pytest.approx(expected_contraction, rel=1e-4)
    assert actual.bias == pytest.approx(expected_bias, rel=1e-3)
    assert actual.verdict == "converges to the wrong values"


def test_frozen_lake_optimal_value_and_terminal_states():
    mdp = tabular_mdp.read_mdp(Task("FrozenLake-v1"), 0.99)
    assert mdp.optimal_values[:4].max() == pytest.approx(0.5420, abs=1e-4)
    assert np.flatnonzero(~mdp.is_nonterminal[::4]).tolist() == [5, 7, 11, 12, 15]


def test_command_detects_divergence_of_a_custom_rule(tmp_path, capfd, monkeypatch):
    (tmp_path / "divergent_rules.py").write_text(
        "import gin\nfrom rdqn_tf import rules\n@gin.configurable\n"
        "def triple_trace():\n    return rules.Rule('triple_trace', lambda s: 3 * s.lambda_)\n"
    )
    gin_path = tmp_path / "triple_trace.gin"
    gin_path.write_text("import divergent_rules\nRDQNAgent.rule = @triple_trace()")
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["--env=FrozenLake-v1", f"--rules=dqn,retrace,{gin_path}"]
    flags += ["--axis=RDQNAgent.lambda_=[0, 1]", f"--root_dir={tmp_path}"]
    stdout = run_cli_in_process(capfd, "analyze", *flags).stdout
    table = pd.read_csv(tmp_path / "analysis.csv").set_index(["rule", "lambda_"])
    assert table.xs(0, level="lambda_")["contraction"].tolist() == pytest.approx([0.99] * 3)
    verdicts = table.xs(1, level="lambda_")["verdict"].tolist()
    assert verdicts == ["converges to Q*", "converges to Q^π", "diverges"]
    assert table.loc[("retrace", 1), "bias"] == table.loc[("dqn", 1), "bias_optimal"] == 0
    assert "diverges" in stdout
    assert (tmp_path / "trade_off.png").exists()


def test_retrace_has_zero_variance_in_a_deterministic_env(tmp_path, capfd):
    flags = ("--env=CliffWalking-v1", "--rules=retrace,peng", f"--root_dir={tmp_path}")
    run_cli_in_process(capfd, "analyze", *flags)
    variance = pd.read_csv(tmp_path / "analysis.csv").set_index("rule")["variance"]
    assert variance["retrace"] == 0 < variance["peng"]


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--env=CartPole-v1", "has no model"),
        ("--gin_param=RDQNAgent.gamma=1", "below 1"),
        ("--gin_param=gated.chi=0.1", "no effect"),
        ("--target_epsilon=2", "from 0 to 1"),
    ],
)
def test_invalid_flag_is_a_usage_error(flag, expected_message, tmp_path, capfd):
    output_directory = tmp_path / "output"
    flags = ("--env=FrozenLake-v1", f"--root_dir={output_directory}", flag)
    assert expected_message in run_cli_in_process(capfd, "analyze", *flags, status=2).stderr
    assert not output_directory.exists()


def test_unrelated_file_is_not_overwritten(tmp_path, capfd):
    (tmp_path / "analysis.csv").write_text("user data")
    run_cli_in_process(capfd, "analyze", "--env=FrozenLake-v1", f"--root_dir={tmp_path}", status=2)
    assert (tmp_path / "analysis.csv").read_text() == "user data"
