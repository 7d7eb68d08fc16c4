"""The sequences and episodes that `Collector` produces."""

import types

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rdqn_tf.collection.collector import Collector
from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.config.settings import RandomStream, Run
from rdqn_tf.envs.task import Task
from rdqn_tf.envs.task_vector import TaskVectorEnv
from rdqn_tf.envs.vector import generate_env_seeds
from rdqn_tf.replay.sequences import ArraySpec, SequenceSpec
from rdqn_tf.training.graphs import trace_behavior_policy
from rdqn_tf.utils.variables import get_values
from tests import support

COUNTER_ENV_ID = "tests.toy_tasks:Counter-v0"
UNIFORM_PROBABILITIES = np.full((2, 3), 1 / 3)  # [environments, actions]


def collect_steps(collector, step_count):
    """Returns the new sequences with shape [time, environments], and the finished episodes."""
    sequences, episodes = [], []
    sink = types.SimpleNamespace(
        add_sequences=sequences.append, add_episode=lambda _, episode: episodes.append(episode)
    )
    collector.collect(collector.step_count + step_count, sink, lambda: False)
    return np.stack(sequences), episodes


def make_counter_collector(episode_lengths, sequence_length, horizon, stepper=None, state=()):
    """Returns a collector for two `CounterEnv`s, by default with a uniform behavior policy."""
    task = Task(COUNTER_ENV_ID, {"lengths": episode_lengths}, action_mask=False)
    observation = (ArraySpec((2,), np.dtype(float), False),)
    sequence_spec = SequenceSpec(observation, 3, sequence_length, horizon, state_specs=state)
    stepper = stepper or Stepper(lambda _: [UNIFORM_PROBABILITIES], (), 2)
    return Collector(TaskVectorEnv(task, 2), sequence_spec, stepper, np.random.SeedSequence(0))


def build_configured_collector(*bindings):
    """Returns the model, the behavior policy in its warm-up, its stepper and their collector."""
    with support.build_model(
        f"Task.env = '{COUNTER_ENV_ID}'", "q_network.hidden = [16]", *bindings
    ) as model:
        envs = TaskVectorEnv(model.config.task, model.config.run.num_envs)
        policy = trace_behavior_policy(model)
    policy.start_warmup(get_values(model.agent.q_function.weights))
    stepper = policy.make_stepper(envs.env_count)
    collector = Collector(envs, model.plan.sequence_spec, stepper, np.random.SeedSequence(0))
    return model, policy, stepper, collector


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 9))
def test_every_timestep_is_a_training_timestep_exactly_once(episode_lengths, length, horizon):
    collector = make_counter_collector(episode_lengths, length, horizon)
    sequences, episodes = collect_steps(collector, 100)
    expected = []  # The (time, discount, boundary) of each timestep.
    for episode_index in range(100):
        end = episode_lengths[episode_index % len(episode_lengths)]
        terminates = episode_index % 2 == 0
        expected += [(t, not (terminates and t == end - 1), t == end) for t in range(end + 1)]
    columns = (sequences["observation_0"][..., 1], sequences["discount"], sequences["boundary"])
    for index, timesteps in enumerate(np.stack(columns, axis=-1)[:, 0]):
        np.testing.assert_array_equal(timesteps, expected[index * length :][: length + horizon])
    assert collector.step_count == 100
    for episode_return, episode_length, _ in episodes:
        assert episode_return == episode_length
        assert episode_length in episode_lengths


def test_episodes_without_an_env_snapshot_are_truncated_on_resume():
    original, resumed = (make_counter_collector([50], 4, 2) for _ in range(2))
    first_sequences, _ = collect_steps(original, 14)
    resumed.set_state(original.get_state())
    sequences = np.concatenate([first_sequences, collect_steps(resumed, 30)[0]])

    def get_training_timesteps(column):  # Those of the first environment, concatenated.
        return np.concatenate(sequences[column][:, 0, :4])

    assert get_training_timesteps("observation_0")[:11, 1].tolist() == [*range(8), 0, 1, 2]
    assert np.flatnonzero(get_training_timesteps("boundary")).tolist() == [7]
    assert get_training_timesteps("discount").all()


def test_the_recurrent_state_persists_within_an_episode_and_resets_between_episodes():
    """The state counts the policy's calls, so it must equal the timestep in the observation."""
    policy_inputs = []

    def increment_state(observation, state):
        policy_inputs.append((observation[:, 1].copy(), state[:, 0].copy()))
        return [UNIFORM_PROBABILITIES, state + 1]

    def make_collector():
        stepper = Stepper(increment_state, [tf.TensorSpec([1])], 2)
        state = (ArraySpec((1,), np.dtype(np.float32), False),)
        return make_counter_collector((3, 1, 6), 4, 2, stepper, state)

    original, resumed = make_collector(), make_collector()
    collect_steps(original, 50)
    resumed.set_state(original.get_state())
    collect_steps(resumed, 50)
    timesteps, states = np.array(policy_inputs).transpose(1, 0, 2)
    assert states.max() == 6
    np.testing.assert_array_equal(states, timesteps)


@pytest.mark.parametrize(
    "exploration",
    [[], ["RDQNAgent.epsilon_greedy = None", "RDQNAgent.boltzmann_temperature = 0.1"]],
    ids=["epsilon_greedy", "boltzmann"],
)
def test_stored_behavior_probabilities_match_the_action_frequencies(exploration):
    _, policy, _, collector = build_configured_collector("Run.num_envs = 32", *exploration)
    for is_warmup in (True, False):
        sequences = collect_steps(collector, 12_000)[0][2:]
        is_valid = ~sequences["boundary"][..., :16]
        mu = sequences["behavior_probs"][..., :16, :][is_valid]
        actions = sequences["action"][..., :16][is_valid]
        assert np.allclose(mu, 1 / 3) == is_warmup
        np.testing.assert_allclose(np.eye(3)[actions].mean(0), mu.mean(0), atol=0.02)
        assert np.mean(actions == mu.argmax(1)) == pytest.approx(mu.max(1).mean(), abs=0.02)
        policy.load(policy.get_state()["weights"], 0.15)


@pytest.mark.parametrize("last_actions", [0, 4, 6])
def test_frame_stacks_rebuilt_from_replay_equal_the_policy_inputs(last_actions):
    frame_stack, length, horizon = 4, 5, 8
    model, _, stepper, collector = build_configured_collector(
        "Task.kwargs = {'lengths': (1, 7, 2)}",
        f"Task.frame_stack = {frame_stack}",
        f"Task.last_actions = {last_actions}",
        f"Replay.segment_length = {length}",
    )
    policy_inputs, compute_probabilities = [], stepper._function

    def record_inputs(*leaves):
        policy_inputs.append([leaf[0].copy() for leaf in leaves])
        return compute_probabilities(*leaves)

    stepper._function = record_inputs
    sequences = collect_steps(collector, 400)[0][:, 0]
    frames = sequences[f"observation_{min(last_actions, 1)}"]
    assert frames.shape[1:] == (frame_stack - 1 + length + horizon, 2)
    rebuilt_leaves = tf.nest.flatten(support.make_sequence_batch(model, sequences).observation)
    for rebuilt, expected in zip(rebuilt_leaves, zip(*policy_inputs, strict=True), strict=True):
        for index, stacks in enumerate(rebuilt):
            np.testing.assert_array_equal(stacks, expected[length * index :][: length + horizon])


def test_consecutive_run_seeds_share_no_env_seed():
    envs, episode_ids = TaskVectorEnv(Task(COUNTER_ENV_ID), 8), []
    for seed in (0, 1, 2):
        for stream in (RandomStream.COLLECTION, RandomStream.EVALUATION):
            envs.reset(generate_env_seeds(Run(seed=seed).get_seed_sequence(stream), 8))
            episode_ids += envs.observation[0][:, 0].tolist()
    assert len(set(episode_ids)) == 3 * 2 * 8
