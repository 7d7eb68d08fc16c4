"""A user's target policy, exploration, intrinsic reward and auxiliary loss."""

import gin
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.trajectories import time_step

import rdqn_tf
from rdqn_tf import rules
from rdqn_tf.agents.exploration import LAST_ACTION_SPEC, UndirectedExploration
from tests import support
from tests.agents import factories
from tests.agents.factories import FixedRewardEnv, get_kernels, make_agent, make_experience

STATES = [0, 1, 2]
FIXED_POLICY = np.float32([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8], [0.5, 0.0, 0.5], [1, 0, 0]])
RECURRENT_BINDINGS = ["q_network.memory = 4", "Replay.segment_length = 4", "Replay.burn_in = 1"]
POLICY_VARIABLE = tf.Variable(FIXED_POLICY)  # As the weights of a user's model would be.


@gin.configurable
def look_up_fixed_policy(inputs):
    return tf.gather(POLICY_VARIABLE, inputs.observation)


@gin.configurable
def compute_bonus(observation, action, next_observation, scale=1.0):
    """Rewards action 2 in proportion to the next state's index."""
    return scale * tf.cast(action == 2, tf.float32) * tf.cast(next_observation, tf.float32)


@gin.configurable
def compute_cql_loss(inputs, action, weight=1.0):
    q_taken = rules.gather_action_values(inputs.q_values, action)
    return weight * (tf.reduce_logsumexp(inputs.masked_q_values, -1) - q_taken)


@gin.configurable
def get_observation_as_loss(inputs, action):
    return 1000 * inputs.observation


@gin.configurable
class StickyExploration(UndirectedExploration):
    """At timestep t ≥ 1, repeats the last action with probability 1 / 2t. Otherwise uniform."""

    state_specs = (LAST_ACTION_SPEC, tf.TensorSpec([1]))

    def step(self, inputs, state):
        last_action, timestep = state
        repeat_probability = tf.math.divide_no_nan(1.0, 2 * timestep)
        repeat_probs = tf.one_hot(last_action - 1, inputs.q_values.shape[-1])
        probs = repeat_probability * repeat_probs + (1 - repeat_probability) * inputs.uniform_probs
        return probs, [last_action, timestep + 1]


def get_sticky_probs(last_actions, timesteps):
    repeat_probability = np.where(timesteps > 0, 0.5 / np.maximum(timesteps, 1), 0)[..., None]
    return repeat_probability * np.eye(3)[last_actions] + (1 - repeat_probability) / 3


def learn_q_values(*bindings, **kwargs):
    bindings = [*bindings, "RDQNAgent.target_update_period = 32"]
    run = rdqn_tf.learn(FixedRewardEnv, gin_params=bindings, deterministic=True, **kwargs)
    return run.policy.q_values(STATES)


def test_learn_evaluates_a_fixed_policy_with_intrinsic_rewards_from_sticky_actions():
    q_values = learn_q_values(
        "RDQNAgent.target_policy = @look_up_fixed_policy",
        "RDQNAgent.exploration = @StickyExploration()",
        "RDQNAgent.intrinsic_reward = @compute_bonus",
        "compute_bonus.scale = 10",
        gamma=1.0,
        steps=5000,
    )
    expected = np.zeros((4, 3))
    for state in reversed(STATES):
        rewards = np.add(FixedRewardEnv.REWARDS, [0, 0, 10 * (state + 1)])
        expected[state] = rewards + FIXED_POLICY[state + 1] @ expected[state + 1]
    np.testing.assert_allclose(q_values, expected[:3], atol=1.5)


@pytest.mark.slow
def test_learn_converges_to_the_minimum_of_the_cql_loss():
    """With γ = 0 and μ = 1/3, the gradient is 0 where Q = r − (3 softmax(Q) − 1) / 2."""
    q_values = learn_q_values(
        *factories.OFF_POLICY_BINDINGS,
        "RDQNAgent.auxiliary_loss = @compute_cql_loss",
        gamma=0.0,
        steps=5000,
    )
    value_scale = 95  # The mean nonzero reward.
    penalty = value_scale * (3 * scipy.special.softmax(q_values / value_scale, -1) - 1) / 2
    assert np.abs(penalty[:, 2]).min() > 15
    np.testing.assert_allclose(q_values, FixedRewardEnv.REWARDS - penalty, atol=4)


@pytest.mark.parametrize("bindings", [[], RECURRENT_BINDINGS], ids=["feed_forward", "recurrent"])
def test_the_collector_stores_the_exact_probabilities_of_a_stateful_exploration(bindings):
    _, sequences = factories.build_and_collect(
        "Task.env = @FixedRewardEnv", "RDQNAgent.exploration = @StickyExploration()", *bindings
    )
    is_transition = ~sequences["boundary"][:, 1:]
    expected = get_sticky_probs(sequences["action"][:, :-1], sequences["observation_0"][:, 1:])
    actual = sequences["behavior_probs"][:, 1:]
    np.testing.assert_allclose(actual[is_transition], expected[is_transition], atol=1e-6)


def test_a_recurrent_agent_passes_aligned_observations_to_each_function():
    model, sequences = factories.build_and_collect(
        "Task.env = @FixedRewardEnv",
        "RDQNAgent.target_policy = @look_up_fixed_policy",
        "RDQNAgent.intrinsic_reward = @compute_bonus",
        "RDQNAgent.auxiliary_loss = @get_observation_as_loss",
        "RDQNAgent.gamma = 0.0",
        *RECURRENT_BINDINGS,
    )
    agent, batch = model.agent, support.make_sequence_batch(model, sequences)
    states, actions = batch.observation.numpy(), batch.action.numpy()
    examples = agent.compute_targets(batch)
    np.testing.assert_array_equal(
        agent.compute_rule_inputs(batch).target_probs, FIXED_POLICY[states]
    )
    rewards = (batch.reward + (actions == 2) * (states + 1))[:, :4]
    np.testing.assert_allclose(examples.target, examples.valid * rewards)
    loss_info = agent.compute_loss(examples)
    expected = np.mean(loss_info.extra.td_loss + 1000 * examples.valid * states[:, :4])
    assert float(loss_info.loss) == pytest.approx(expected, rel=1e-5)


def test_the_collect_policy_follows_and_reports_a_stateful_exploration(tmp_path):
    tf.random.set_seed(0)
    agent, observation = make_agent(exploration=StickyExploration()), tf.ones((20_000, 3))
    policy, first = agent.collect_policy, time_step.restart(observation, len(observation))
    middle = time_step.transition(observation, first.reward, first.discount)
    assert policy.info_spec == agent.random_policy.info_spec
    PolicySaver(policy).save(str(tmp_path))
    saved_policy = tf.saved_model.load(tmp_path)
    for select_action in (policy.action, saved_policy.action):
        state, last_actions = policy.get_initial_state(len(observation)), 0
        for timestep in (0, 1, 2, 0):
            action, state, info = select_action(middle if timestep else first, state)
            expected = get_sticky_probs(last_actions, np.full(len(action), timestep))
            np.testing.assert_allclose(info["behavior_probs"], expected, atol=1e-6)
            if timestep:
                assert np.mean(action == last_actions) == pytest.approx(expected.max(), abs=0.012)
            last_actions = action.numpy()


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"epsilon_greedy": 0.25}, {"learning/epsilon": 0.25}),
        ({"epsilon_greedy": None}, {"learning/epsilon": 0}),
        ({"epsilon_greedy": None, "boltzmann_temperature": 2}, {"learning/temperature": 2}),
    ],
)
def test_the_default_exploration_reports_its_parameter(kwargs, expected):
    assert make_agent(**kwargs).exploration.get_metrics(0.0) == expected


def test_an_intrinsic_reward_equals_a_change_of_the_rewards():
    def compute_distance(observation, action, next_observation):
        return tf.norm(next_observation - observation, axis=-1) * tf.cast(action, tf.float32)

    experience = make_experience(7)
    features, action_mask = experience.observation, factories.make_action_mask(experience.action)
    experience = experience._replace(observation=(features, action_mask))
    bonuses = np.linalg.norm(np.roll(features, -1, 1) - features, axis=-1) * experience.action
    kwargs = {"reward_scale_factor": 2.0, **factories.MASKED_AGENT}
    actual = make_agent(intrinsic_reward=compute_distance, **kwargs).loss(experience)
    changed = experience._replace(reward=np.float32(experience.reward + bonuses))
    expected = make_agent(**kwargs).loss(changed)
    np.testing.assert_allclose(actual.extra.td_error, expected.extra.td_error, atol=1e-4)


def test_the_cql_loss_and_its_gradient_match_numpy():
    experience, weights = make_experience(4), np.linspace(0.5, 1, 8, dtype=np.float32)
    features, action_mask = experience.observation, factories.make_action_mask(experience.action)
    experience = experience._replace(observation=(features, action_mask))
    plain_agent = make_agent(**factories.MASKED_AGENT)
    cql_agent = make_agent(auxiliary_loss=compute_cql_loss, **factories.MASKED_AGENT)
    q_values = np.where(action_mask[:, 0], features[:, 0] @ get_kernels(cql_agent)[0], -np.inf)
    log_probs = scipy.special.log_softmax(q_values, -1)
    actions, scale = experience.action[:, 0], weights * (experience.step_type[:, 0] != 2) / 8
    assert not scale.all()

    plain_loss, cql_loss = (x.train(experience, weights).loss for x in (plain_agent, cql_agent))
    expected = -scale @ log_probs[np.arange(8), actions]
    assert float(cql_loss - plain_loss) == pytest.approx(expected, rel=1e-4)
    gradient = features[:, 0].T @ (scale[:, None] * (np.exp(log_probs) - np.eye(3)[actions]))
    difference = get_kernels(cql_agent)[0] - get_kernels(plain_agent)[0]
    np.testing.assert_allclose(difference, -0.1 * gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"target_policy": "greedy"}, "target_policy must be a function"),
        ({"target_policy": abs, "target_epsilon": 0.0}, "set RDQNAgent.target_epsilon = None"),
        (
            {"target_policy": lambda x: x.greedy_actions},
            r"target_policy must be of shape \(8, 4, 3",
        ),
        ({"exploration": StickyExploration}, "exploration must be an instance"),
        ({"exploration": 0.1}, "exploration must be an instance"),
        ({"intrinsic_reward": lambda x: x}, "intrinsic_reward must be a function"),
        ({"intrinsic_reward": lambda x, a, y: x}, r"intrinsic_reward must be of shape \(8, 3\)"),
        ({"auxiliary_loss": 1.0}, "auxiliary_loss must be a function"),
        ({"auxiliary_loss": lambda x, a: 1.0}, r"auxiliary_loss must be of shape \(8,\)"),
    ],
)
def test_an_invalid_extension_raises(kwargs, message):
    with pytest.raises(rdqn_tf.UsageError, match=message):
        make_agent(**kwargs).loss(make_experience(4))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"state_specs": [tf.TensorSpec([None])]}, "fully defined shapes"),
        ({"step": lambda _, x, state: (x.uniform_probs, [])}, "a list of length 2"),
        ({"step": lambda _, x, state: (x.uniform_probs, state[::-1])}, "State 0 .* of shape"),
        ({"step": lambda _, x, state: (x.greedy_actions, state)}, "probabilities .* of shape"),
    ],
)
def test_an_exploration_that_violates_the_protocol_raises(attributes, message):
    exploration = type("InvalidExploration", (StickyExploration,), attributes)()

    def select_action():
        policy = make_agent(exploration=exploration).collect_policy
        policy.action(time_step.restart(tf.ones((2, 3)), 2), policy.get_initial_state(2))

    with pytest.raises(rdqn_tf.UsageError, match=message):
        select_action()
