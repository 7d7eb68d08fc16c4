"""Recurrent networks: stored states, burn-in, episode boundaries, export and distribution."""

import functools
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories.time_step import transition

import rdqn_tf
from rdqn_tf.agents import trajectories
from rdqn_tf.agents.exploration import PolicyInputs
from rdqn_tf.inference import saved_model
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import get_values
from tests import support
from tests.agents import factories

SMALL_BINDINGS = [
    "q_network.hidden = [8]",
    "q_network.memory = 6",
    "RDQNAgent.horizon = 3",
    "Replay.segment_length = 4",
    "Replay.capacity = 2000",
    "Run.batch_size = 8",
    "Run.updates_per_round = 2",
    "Run.xla = False",
]
ENV_BINDINGS = {
    "vector": ["Task.env = 'rdqn_tf/Recall-v0'", "Task.kwargs = {'delay': (0, 6)}"],
    "stacked images": ["Task.env = 'rdqn_tf/Pixelcopter-v0'", "Task.frame_stack = 2"],
    "masks": ["Task.env = 'Taxi-v4'", "Task.action_mask = True", "Task.time_limit = 5"],
}


@functools.cache
def build_and_collect(env_name, burn_in):
    """Returns a model and its sequences. μ is Boltzmann, so it identifies the Q-values used."""
    return factories.build_and_collect(
        *SMALL_BINDINGS,
        *ENV_BINDINGS[env_name],
        "RDQNAgent.epsilon_greedy = None",
        "RDQNAgent.boltzmann_temperature = 0.5",
        f"Replay.burn_in = {burn_in}",
        # One case also covers a quantile head.
        "RDQNAgent.head = None" if burn_in else "RDQNAgent.head = @quantiles()",
    )


@pytest.mark.parametrize(
    ("env_name", "burn_in"), [("vector", 0), ("vector", 6), ("stacked images", 2), ("masks", 2)]
)
def test_training_reproduces_the_q_values_of_the_behavior_policy(env_name, burn_in):
    model, sequences = build_and_collect(env_name, burn_in)
    batch, agent = support.make_sequence_batch(model, sequences), model.agent
    assert np.any(batch.boundary[:, :-1])
    for q_function in (agent.q_function, agent.target_q_function):
        inputs = PolicyInputs(None, *q_function(q_function.prepare_inputs(batch)))
        np.testing.assert_allclose(agent.exploration(inputs), batch.behavior_probs, atol=1e-5)


def test_an_episode_changes_no_q_value_in_the_next_episode():
    model, sequences = build_and_collect("vector", 6)

    def compute_q_values(sequences):
        q_function, batch = model.agent.q_function, support.make_sequence_batch(model, sequences)
        return q_function(q_function.prepare_inputs(batch))[0].numpy()

    # Selects a copy of the sequences whose first boundary is the second timestep after the burn-in.
    sequences = sequences[sequences["boundary"][:, 7] & ~sequences["boundary"][:, :7].any(1)]
    assert len(sequences)
    original = compute_q_values(sequences)
    sequences["state_0"] += 1
    sequences["observation_0"][:, :6] *= -1
    sequences["action"][:, :8] ^= 1
    perturbed = compute_q_values(sequences)
    assert (perturbed[:, :2] != original[:, :2]).all()
    np.testing.assert_array_equal(perturbed[:, 2:], original[:, 2:])


def test_the_export_and_the_tf_agents_policy_agree_on_actions_and_states(tmp_path):
    model, sequences = build_and_collect("vector", 0)
    policy, weights = model.agent.policy, get_values(model.agent.q_function.weights)
    exporter = saved_model.Exporter(
        model.inference_q_function, model.observation_spec, model.env_spec.action.codec.table
    )
    exporter.save(tmp_path / "policy", weights)
    export = saved_model.load_export(tmp_path / "policy")
    export_state = state = policy.get_initial_state(len(sequences))
    for observation in tf.unstack(sequences["observation_0"][:, :3], axis=1):
        expected, state, _ = policy.action(transition(observation, tf.zeros(len(sequences))), state)
        quantiles, q_values = (
            function(observation, list(export_state))[0]
            for function in (export.quantiles, export.q_values)
        )
        np.testing.assert_allclose(np.mean(quantiles, -1), q_values, atol=1e-6)
        actual, *export_state = export.action(observation, list(export_state))
        np.testing.assert_array_equal(actual, expected)
        for actual_array, expected_array in zip(export_state, state, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-6)


@pytest.mark.slow
def test_a_cue_is_recalled_by_the_run_and_by_its_export(tmp_path):
    run = rdqn_tf.learn(
        "rdqn_tf/Recall-v0",
        gin_files="gin/recurrent.gin",
        steps=40_000,
        deterministic=True,
        root_dir=tmp_path,
    )
    env, total_reward = gymnasium.make("rdqn_tf/Recall-v0"), 0
    assert rdqn_tf.load(tmp_path).policy.evaluate(episodes=200).mean() >= 0.95
    observations, actions = [], []
    for seed in range(20):
        run.policy.reset()
        observation, done = env.reset(seed=seed)[0], False
        observations.append([])
        while not done:
            observations[-1].append(observation.tolist())
            actions.append(run.policy(observation))
            observation, reward, done, _, _ = env.step(actions[-1])
        total_reward += reward
    assert total_reward >= 19
    program = f"""
import sys, tensorflow as tf
policy, actions = tf.saved_model.load({str(tmp_path / "policy")!r}), []
for episode in {observations}:
    state = policy.initial_state(1)
    for observation in episode:
        action, state = policy.step(tf.constant([observation]), state)
        actions.append(int(action[0]))
assert "rdqn_tf" not in sys.modules
print(actions)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout.strip() == str(actions), process.stderr


@pytest.mark.slow
def test_a_resumed_run_with_priorities_and_quantiles_is_bit_identical(tmp_path):
    bindings = [
        *SMALL_BINDINGS,
        *ENV_BINDINGS["vector"],
        "Replay.burn_in = 2",
        "Replay.priority_exponent = 0.5",
        "RDQNAgent.head = @quantiles()",
        "RDQNAgent.double_q = True",
        "q_network.dueling_penalty = 1e-3",
        "Run.updates_per_step = 0.05",
        "Run.evaluations = 0",
        "Run.final_episodes = 1",
    ]

    def interrupt_run(event):
        if event.step > 300:
            raise KeyboardInterrupt

    for name, callbacks in (("uninterrupted", []), ("resumed", [interrupt_run]), ("resumed", [])):
        options = {"steps": 600, "deterministic": True, "callbacks": callbacks}
        run = rdqn_tf.learn(gin_params=bindings, root_dir=tmp_path / name, **options)
        assert run.is_finished != bool(callbacks)
    support.assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.slow
def test_two_replicas_make_the_same_updates_as_one(tmp_path):
    bindings = (*SMALL_BINDINGS, "Replay.burn_in = 2", "Run.updates_per_step = 0.1")
    flags = [*support.make_tiny_flags("unused", *bindings, steps=300), "--deterministic"]
    process = support.start_cli(
        "train", *flags, f"--root_dir={tmp_path / 'two'}", "--cpu_replicas=2"
    )
    support.run_cli("train", *flags, f"--root_dir={tmp_path / 'one'}")
    support.wait_for_exit(process)
    for expected, actual in zip(
        *(support.load_checkpoint_variables(tmp_path / x) for x in ("one", "two")), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.slow
@support.needs_reverb
def test_a_remote_actor_trains_a_recurrent_policy_that_renders_a_video(tmp_path):
    bindings = (*SMALL_BINDINGS, "Replay.burn_in = 2", "Run.updates_per_step = 0.1")
    port = support.find_free_port()
    flags = support.make_tiny_flags(tmp_path / "run", *bindings, steps=1000)
    learner = support.start_cli("train", *flags, f"--actor_port={port}")
    support.run_cli(
        "actor", *(x for x in flags if "root_dir" not in x), f"--learner=localhost:{port}"
    )
    support.wait_for_exit(learner)
    assert support.read_summary(tmp_path / "run")["updates"] == 80
    support.run_cli("evaluate", f"--root_dir={tmp_path / 'run'}", f"--video={tmp_path / 'a.gif'}")
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["Replay.burn_in = 4"], "Replay.burn_in has no effect"),
        (["q_network.last_action = False"], "without q_network.memory"),
        ([*SMALL_BINDINGS, "Run.batch_size = 6"], "a multiple of Replay.segment_length"),
    ],
)
def test_conflicting_bindings_raise(bindings, message):
    with (
        pytest.raises(UsageError, match=message),
        support.build_components(*ENV_BINDINGS["vector"], *bindings),
    ):
        pass


@pytest.fixture
def q_rnn_program():
    """An environment, an untrained agent with a `QRnnNetwork`, and a batch that it collected."""
    tf.keras.utils.set_random_seed(0)
    py_env = suite_gym.load("CartPole-v1")
    py_env.seed(0)
    env = tf_py_environment.TFPyEnvironment(py_env)
    network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=(8,))
    agent = rdqn_tf.RDQNAgent(
        env.time_step_spec(),
        env.action_spec(),
        network,
        tf.keras.optimizers.Adam(0.01),
        epsilon_greedy=None,
        boltzmann_temperature=0.1,
        target_update_period=1000,
        train_step_counter=tf.Variable(0),
    )
    agent.initialize()
    replay_buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay_buffer.add_batch], num_steps=80)
    tf.function(driver.run, autograph=False)()
    batch, _ = next(iter(replay_buffer.as_dataset(16, agent.train_sequence_length)))
    return env, agent, batch


def test_training_reproduces_the_q_values_of_a_q_rnn_network(q_rnn_program):
    _, agent, batch = q_rnn_program
    steps = agent.compute_rule_inputs(trajectories.convert_trajectory(batch, agent.horizon))
    assert np.any(batch.is_boundary())
    np.testing.assert_allclose(steps.target_probs, steps.behavior_probs, atol=1e-5)


@pytest.mark.slow
def test_a_q_rnn_network_trains_and_saves_in_a_tf_agents_program(q_rnn_program, tmp_path):
    env, agent, batch = q_rnn_program
    train_step = tf.function(agent.train)
    losses = [float(train_step(batch).loss) for _ in range(40)]
    assert losses[-1] < losses[0] / 2
    PolicySaver(agent.policy).save(str(tmp_path))
    saved_policy, time_step = tf.saved_model.load(tmp_path), env.reset()
    expected = agent.policy.action(time_step, agent.policy.get_initial_state(1))
    np.testing.assert_allclose(
        saved_policy.action(time_step, saved_policy.get_initial_state(1)).state,
        expected.state,
        atol=1e-6,
    )
