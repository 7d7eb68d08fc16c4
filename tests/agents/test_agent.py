import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step
from tf_agents.utils import common

from rdqn_tf import RDQNAgent, rules
from rdqn_tf.agents import schedules
from rdqn_tf.utils.errors import UsageError
from tests import reference
from tests.agents import factories
from tests.agents.factories import (
    ACTION_SPEC,
    OBSERVATION_SPEC,
    get_kernels,
    make_agent,
    make_experience,
)


def make_epsilon_greedy(epsilon):
    def compute_probs(q):
        is_valid = np.isfinite(q)
        uniform_probs = is_valid / is_valid.sum(-1, keepdims=True)
        return (1 - epsilon) * np.eye(3)[q.argmax(-1)] + epsilon * uniform_probs

    return compute_probs


def make_boltzmann(temperature):
    return lambda q: np.exp(q / temperature) / np.exp(q / temperature).sum(-1, keepdims=True)


def test_the_dqn_rule_matches_the_loss_of_dqn_agent():
    experience = tf.nest.map_structure(tf.constant, make_experience(2, batch_size=32))
    specs = (time_step.time_step_spec(OBSERVATION_SPEC), ACTION_SPEC)
    kwargs = {"optimizer": None, "gamma": 0.9, "reward_scale_factor": 2.0}
    for name in ("q_network", "target_q_network"):
        kwargs[name] = QNetwork(OBSERVATION_SPEC, ACTION_SPEC)
    dqn_agent = DqnAgent(*specs, td_errors_loss_fn=common.element_wise_squared_loss, **kwargs)
    agent = RDQNAgent(*specs, rule=rules.dqn(), horizon=1, **kwargs)
    weights = tf.linspace(0.0, 1.0, 32)
    # DqnAgent.loss, unlike DqnAgent.train, ignores the constructor's gamma and reward scale.
    expected = dqn_agent.loss(
        experience._replace(policy_info=()), weights, gamma=0.9, reward_scale_factor=2.0
    )
    tf.nest.map_structure(
        lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6),
        agent.loss(experience, weights),
        expected,
    )


@pytest.mark.parametrize("rule", ["retrace", "watkins", "peng", "rbis"])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("kwargs", "pi"),
    [
        ({"epsilon_greedy": 0.3}, make_epsilon_greedy(0.3)),
        ({"target_epsilon": 0.0}, make_epsilon_greedy(0.0)),
        ({"double_q": True}, make_epsilon_greedy(0.1)),
        ({"target_temperature": 0.7}, make_boltzmann(0.7)),
        (
            {"epsilon_greedy": None, "boltzmann_temperature": 2.0, "double_q": True},
            make_boltzmann(2.0),
        ),
    ],
)
def test_td_errors_match_the_equation(rule, is_masked, kwargs, pi):
    experience = make_experience(sequence_length=7)
    features, action_mask = experience.observation, np.ones((8, 7, 3), bool)
    if is_masked:
        action_mask = factories.make_action_mask(experience.action)
        experience = experience._replace(observation=(features, action_mask))
        kwargs = kwargs | factories.MASKED_AGENT
    agent = make_agent(rule=getattr(rules, rule)(), **kwargs)
    online_q, target_q = (features @ kernel for kernel in get_kernels(agent))
    policy_q = np.where(action_mask, online_q if kwargs.get("double_q") else target_q, -np.inf)
    expected = reference.compute_targets(
        rule,
        0.9,
        3,
        q=target_q,
        target_probs=pi(policy_q),
        behavior_probs=experience.policy_info["behavior_probs"],
        actions=experience.action,
        rewards=experience.reward,
        discounts=0.9 * experience.discount,
        boundary=experience.step_type == 2,
        greedy_actions=policy_q.argmax(-1),
    )
    q_taken = np.take_along_axis(online_q, experience.action[..., None], -1)[:, :4, 0]
    expected = (expected - q_taken) * (experience.step_type[:, :4] != 2)
    loss_info = agent.loss(experience)
    np.testing.assert_allclose(loss_info.extra.td_error, expected, atol=1e-4)
    assert float(loss_info.loss) == pytest.approx(np.mean(expected**2), rel=1e-4)


@pytest.mark.parametrize(
    ("policy", "kwargs", "mu"),
    [
        ("collect_policy", {"epsilon_greedy": lambda: 0.2}, make_epsilon_greedy(0.2)),
        (
            "collect_policy",
            {"epsilon_greedy": None, "boltzmann_temperature": 1.5},
            make_boltzmann(1.5),
        ),
        ("random_policy", {}, make_epsilon_greedy(1.0)),
    ],
)
def test_policies_report_the_distribution_that_they_follow(policy, kwargs, mu):
    tf.random.set_seed(0)
    agent, observation = make_agent(emit_log_probability=True, **kwargs), tf.ones((20_000, 3))
    step = getattr(agent, policy).action(time_step.restart(observation, len(observation)))
    expected = mu(np.ones(3) @ get_kernels(agent)[0])
    np.testing.assert_allclose(step.info["behavior_probs"][0], expected, rtol=1e-5)
    frequencies = np.bincount(step.action, minlength=3) / len(observation)
    np.testing.assert_allclose(frequencies, expected, atol=0.012)
    np.testing.assert_allclose(
        np.exp(step.info["log_probability"]), expected[step.action], rtol=1e-4
    )


def test_rewards_after_a_mid_episode_reset_do_not_change_the_loss():
    experience = make_experience(sequence_length=4)._replace(
        step_type=np.tile(np.int32([1, 1, 0, 1]), (8, 1)), next_step_type=np.ones((8, 4), np.int32)
    )
    agent = make_agent(rule=rules.n_step())
    expected = agent.loss(experience).loss
    experience.reward[:, 2:] += 100
    assert agent.loss(experience).loss == expected


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_the_target_network_is_updated_once_per_period(tau):
    agent = make_agent(target_update_period=2, target_update_tau=tau)
    initial_kernel = get_kernels(agent)[1]
    agent.train(make_experience(4))
    np.testing.assert_array_equal(get_kernels(agent)[1], initial_kernel)
    agent.train(make_experience(4))
    online, target = get_kernels(agent)
    np.testing.assert_allclose(target, tau * online + (1 - tau) * initial_kernel, atol=1e-6)
    assert agent.train_step_counter.numpy() == 2


def test_gradient_clipping_scales_the_gradient_to_the_maximum_norm():
    updates = []
    for max_norm in (None, 0.01):
        agent = make_agent(gradient_clipping=max_norm)
        initial_kernel = get_kernels(agent)[0]
        agent.train(make_experience(4))
        updates.append(get_kernels(agent)[0] - initial_kernel)
    unclipped, clipped = updates
    expected = unclipped * 0.1 * 0.01 / np.linalg.norm(unclipped)
    np.testing.assert_allclose(clipped, expected, atol=1e-6)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"lambda_": None},
        {"gamma": 1.5},
        {"epsilon_greedy": 2},
        {"boltzmann_temperature": 1.0},
        {"target_temperature": 0},
        {"target_epsilon": schedules.linear()},
        {"double_q": 1},
        {"target_update_tau": 0},
        {"target_update_period": 0},
        {"reward_scale_factor": 0},
        {"gradient_clipping": -1},
    ],
    ids=lambda kwargs: next(iter(kwargs)),
)
def test_an_invalid_argument_raises_with_its_name(kwargs):
    with pytest.raises(UsageError, match=f"RDQNAgent.{next(iter(kwargs))}"):
        make_agent(**kwargs)


def test_an_invalid_network_or_experience_raises():
    specs = (
        time_step.time_step_spec(OBSERVATION_SPEC),
        tensor_spec.BoundedTensorSpec((), tf.int64, 0, 4),
    )
    with pytest.raises(UsageError, match="output"):
        RDQNAgent(*specs, factories.make_linear_network(0), None)
    with pytest.raises(UsageError, match="4 or more"):
        make_agent().train(make_experience(sequence_length=2))
    with pytest.raises(UsageError, match="collect_policy"):
        make_agent().train(make_experience(sequence_length=4)._replace(policy_info=()))
