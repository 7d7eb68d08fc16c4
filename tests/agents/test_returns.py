import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rdqn_tf import returns, rules
from rdqn_tf.agents import trace_metrics
from rdqn_tf.utils.errors import UsageError
from tests import reference
from tests.reference import RULE_NAMES, make_random_batch
from tests.support import DATA

CASES = json.loads((DATA / "return_cases.json").read_text())["cases"]
seeds = st.integers(0, 2**32 - 1)


def compute_targets(name, lambda_, horizon, **batch):
    rule = reference.make_rule(name)
    return returns.unified_return(rule=rule, lambda_=lambda_, horizon=horizon, **batch).numpy()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"horizon{case['horizon']}")
def test_matches_rlax(case):
    batch = {key: [value] for key, value in case["inputs"].items()}
    for name, expected in case["expected"].items():
        actual = compute_targets(name, case["lambda_"], case["horizon"], **batch)[0]
        np.testing.assert_allclose(actual, [x or 0 for x in expected], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", RULE_NAMES)
@settings(max_examples=15)
@given(
    seed=seeds, lambda_=st.floats(0, 1), horizon=st.integers(1, 6), action_count=st.integers(2, 5)
)
def test_matches_the_equation(name, seed, lambda_, horizon, action_count):
    batch = make_random_batch(seed, action_count=action_count)
    if seed % 2:  # As with double Q-learning or an action mask.
        batch["greedy_actions"] = make_random_batch(seed + 1, action_count=action_count)["actions"]
    expected = reference.compute_targets(name, lambda_, horizon, **batch)
    np.testing.assert_allclose(
        compute_targets(name, lambda_, horizon, **batch), expected, atol=1e-9
    )


@pytest.mark.parametrize("name", [name for name in RULE_NAMES if name != "n_step"])
def test_lambda_0_and_horizon_1_are_one_step(name):
    batch = make_random_batch(0, boundary_probability=0)
    q, uses_max = batch["q"], any(x in name for x in ("dqn", "watkins", "q_star", "peng", "gated"))
    mixed_probs = batch["behavior_probs" if name == "alpha_retrace" else "target_probs"]
    z = q.max(-1) if uses_max else (q * (batch["target_probs"] + mixed_probs) / 2).sum(-1)
    one_step = batch["rewards"][:, :-1] + batch["discounts"][:, :-1] * z[:, 1:]
    np.testing.assert_allclose(compute_targets(name, 0.9, 1, **batch), one_step)
    np.testing.assert_allclose(compute_targets(name, 0.0, 4, **batch), one_step[:, :-3])


@pytest.mark.parametrize(("name", "lambda_"), [("peng", 1.0), ("n_step", 0.3)])
def test_uncorrected_rules_give_the_n_step_return(name, lambda_):
    batch = make_random_batch(1, sequence_length=5, boundary_probability=0)
    expected = batch["rewards"][:, :4] @ 0.9 ** np.arange(4) + 0.9**4 * batch["q"][:, 4].max(-1)
    np.testing.assert_allclose(compute_targets(name, lambda_, 4, **batch)[:, 0], expected)


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (rules.q_sigma(0), "tree_backup"),
        (rules.q_sigma(1), "importance_sampling"),
        (rules.alpha_retrace(1), "retrace"),
        (rules.gated(0), "watkins"),
        (rules.gated(1), "peng"),
        (rules.soft_watkins(0), "watkins"),
        (rules.soft_watkins(1e9), "q_star"),
    ],
)
@settings(max_examples=15)
@given(seed=seeds)
def test_a_rule_with_an_extreme_parameter_equals_another_rule(rule, name, seed):
    batch = make_random_batch(seed)
    if rule.name == "soft_watkins":
        batch["target_probs"] = np.eye(3)[batch["q"].argmax(-1)]
    actual = returns.unified_return(rule=rule, lambda_=0.8, horizon=5, **batch)
    np.testing.assert_allclose(actual, reference.compute_targets(name, 0.8, 5, **batch), atol=1e-9)


def test_alpha_retrace_bootstraps_from_pi_where_a_final_observation_has_no_mu():
    batch = make_random_batch(9, boundary_probability=0)
    batch["boundary"][:, 1], batch["behavior_probs"][:, 1] = True, 0
    actual, expected = (
        compute_targets(name, 0.9, 3, **batch)[:, 0] for name in ("alpha_retrace", "retrace")
    )
    np.testing.assert_allclose(actual, expected)


def test_retrace_is_importance_sampling_on_policy():
    batch = make_random_batch(2)
    batch["behavior_probs"] = batch["target_probs"]
    np.testing.assert_allclose(
        compute_targets("retrace", 0.9, 5, **batch),
        compute_targets("importance_sampling", 0.9, 5, **batch),
    )


@pytest.mark.parametrize("action_count", [2, 3])
def test_beta_is_eta_only_with_two_actions(action_count):
    batch = make_random_batch(3, action_count=action_count, batch_size=50)
    beta, eta = (compute_targets(f"qm/retrace/{m}", 0.9, 5, **batch) for m in ("beta", "eta"))
    assert np.array_equal(beta, eta) == (action_count == 2)


@pytest.mark.parametrize("name", RULE_NAMES)
@pytest.mark.parametrize("discount", [0.0, 0.9])
def test_a_later_episode_changes_no_earlier_target(name, discount):
    batch = make_random_batch(4, boundary_probability=0)
    batch["boundary"][:, 4], batch["discounts"][:, 3] = True, discount
    expected = compute_targets(name, 1.0, 6, **batch)[:, :5]
    for key in ("q", "target_probs"):
        batch[key][:, 5:] = np.nan
    for key in ("rewards", "discounts"):
        batch[key][:, 4:] = np.nan
    batch["behavior_probs"][:, 4 + (name == "alpha_retrace") :] = np.nan  # Its Z reads μ.
    np.testing.assert_array_equal(compute_targets(name, 1.0, 6, **batch)[:, :5], expected)


@pytest.mark.parametrize("discount", [0.0, 0.9])
def test_only_truncation_bootstraps_from_the_final_observation(discount):
    batch = make_random_batch(5, boundary_probability=0)
    batch["boundary"][:, 1], batch["discounts"][:, 0] = True, discount
    expected = batch["rewards"][:, 0] + discount * batch["q"][:, 1].max(-1)
    np.testing.assert_allclose(compute_targets("peng", 0.9, 4, **batch)[:, 0], expected)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("rule", [rules.importance_sampling(), rules.truncated_is()])
def test_overflowing_ratios_after_an_episode_boundary_give_no_nan(rule, xla):
    batch = {
        key: array.astype(np.float32) if array.dtype == float else array
        for key, array in make_random_batch(6, 40, boundary_probability=0).items()
    }
    batch["boundary"][:, 2] = True
    batch["behavior_probs"][:, 2:], batch["behavior_probs"][:, 20::3] = 1e-30, 0
    batch["target_probs"][:, 10::4] = 0
    compute_in_graph = tf.function(
        lambda: returns.unified_return(rule=rule, lambda_=1, horizon=37, **batch),
        jit_compile=xla,
        autograph=False,
    )
    assert np.isfinite(compute_in_graph()).all()


@pytest.mark.parametrize(
    ("name", "converges"),
    [("retrace", True), ("tree_backup", True), ("importance_sampling", True), ("general_q", False)],
)
def test_off_policy_evaluation_on_a_known_mdp(name, converges):
    """The action is the next state. Each three-step path is weighted by its probability under μ."""
    reward = np.array([[0.0, 1.0], [-1.0, 2.0]])
    pi, mu = np.array([[0.1, 0.9], [0.2, 0.8]]), np.array([[0.9, 0.1], [0.85, 0.15]])
    transitions = np.einsum("s,at,tb->satb", np.ones(2), np.eye(2), pi).reshape(4, 4)
    exact_q = np.linalg.solve(np.eye(4) - 0.8 * transitions, reward.ravel()).reshape(2, 2)
    paths = np.array(list(np.ndindex(2, 2, 2, 2)))
    actions = np.roll(paths, -1, axis=1)
    path_probs = mu[paths, actions][:, 1:3].prod(axis=1)
    batch = {"target_probs": pi[paths], "behavior_probs": mu[paths], "actions": actions}
    batch |= {
        "rewards": reward[paths, actions],
        "discounts": np.full((16, 4), 0.8),
        "boundary": np.zeros((16, 4), bool),
    }
    q = np.zeros((2, 2))
    for _ in range(80):
        q = (
            (path_probs * compute_targets(name, 0.9, 3, q=q[paths], **batch)[:, 0])
            .reshape(2, 2, 4)
            .sum(-1)
        )
    error = np.abs(q - exact_q).max()
    assert error < 1e-4 if converges else error > 1


def test_targets_have_no_gradient():
    batch = make_random_batch(7)
    q = tf.Variable(batch.pop("q"))
    with tf.GradientTape() as tape:
        actual = returns.unified_return(rule=rules.retrace(), lambda_=0.9, horizon=3, q=q, **batch)
    assert tape.gradient(actual, q) is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"horizon": 12}, "13 timesteps"),
        ({"lambda_": 1.5}, "lambda_"),
        ({"rule": rules.retrace}, "rule"),
        ({"rewards": np.zeros((3, 11))}, "rewards"),
    ],
)
def test_an_invalid_argument_raises_with_its_name(overrides, message):
    arguments = {
        "rule": rules.retrace(),
        "lambda_": 0.9,
        "horizon": 3,
        **make_random_batch(8),
        **overrides,
    }
    with pytest.raises(UsageError, match=message):
        returns.unified_return(**arguments)


def test_trace_metrics_match_hand_computed_values():
    """The mode of π is action 0. That of μ is action 0 at timesteps 0 and 1, and then action 1."""
    mu = [[0.9, 0.1], [0.8, 0.2], [0.1, 0.9], [0.1, 0.9]]
    pi = tf.constant([[[0.95, 0.05]] * 4])
    steps = rules.Steps(tf.constant(1.0), pi, pi, tf.constant([mu]), tf.constant([[0, 1, 1, 0]]))
    metrics = trace_metrics.compute_trace_metrics(
        rules.retrace(), 2, steps, tf.ones((1, 4)), tf.zeros((1, 4), bool), 64
    )
    expected = {
        "trace/length": 1 + (0.05 / 0.2 + 0.05 / 0.9) / 2,
        "trace/share_cut": 0.5,
        "discrepancy/beta": (0.1 + 0.3) / 2,
        "discrepancy/share_near_eta": 1,
        "correct/beta": 64,
        "correct/retrace_by_beta": 32,  # Timestep 1 is near on-policy, with a ratio below 1.
    }
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, abs=1e-5)
