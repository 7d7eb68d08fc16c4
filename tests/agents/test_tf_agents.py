"""`RDQNAgent` with TF-Agents' drivers, replay buffers, learner and policy saver."""

import re

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.train.learner import Learner
from tf_agents.train.utils import spec_utils, train_utils

from rdqn_tf import RDQNAgent
from tests.support import ROOT, needs_reverb


@pytest.fixture
def env():
    tf.keras.utils.set_random_seed(0)
    env = suite_gym.load("CartPole-v1")
    env.seed(0)
    return env


@pytest.fixture
def agent(env):
    observation_spec, action_spec, time_step_spec = spec_utils.get_tensor_specs(env)
    agent = RDQNAgent(
        time_step_spec,
        action_spec,
        QNetwork(observation_spec, action_spec, fc_layer_params=(32,)),
        tf.keras.optimizers.Adam(0.01),
        epsilon_greedy=tf.Variable(0.5, trainable=False),
        target_update_period=10_000,
        train_step_counter=train_utils.create_train_step(),
    )
    agent.initialize()
    return agent


@pytest.mark.slow
def test_dynamic_step_driver_uniform_buffer_and_policy_saver(env, agent, tmp_path):
    env = tf_py_environment.TFPyEnvironment(env)
    replay_buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
    for policy in (agent.random_policy, agent.collect_policy):
        DynamicStepDriver(env, policy, [replay_buffer.add_batch], num_steps=30).run()
    batch, _ = next(iter(replay_buffer.as_dataset(32, agent.train_sequence_length)))
    train_step = tf.function(agent.train)
    losses = [float(train_step(batch).loss) for _ in range(60)]
    assert losses[-1] < losses[0] / 2

    for name in ("policy", "collect_policy"):
        PolicySaver(getattr(agent, name)).save(str(tmp_path / name))
    time_step = env.reset()
    greedy_policy, collect_policy = (
        tf.saved_model.load(tmp_path / x) for x in ("policy", "collect_policy")
    )
    assert greedy_policy.action(time_step).action == agent.policy.action(time_step).action
    probs = collect_policy.action(time_step).info["behavior_probs"]
    np.testing.assert_allclose(np.sort(probs), [[0.25, 0.75]])


@needs_reverb
def test_py_driver_reverb_buffer_and_learner(env, agent, tmp_path):
    import reverb
    from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils

    from rdqn_tf.replay import server

    sequence_length, spec = agent.train_sequence_length, agent.collect_data_spec
    selectors = (reverb.selectors.Uniform(), reverb.selectors.Fifo())
    limiter, signature = reverb.rate_limiters.MinSize(1), tensor_spec.add_outer_dim(spec)
    local_server = server.start(
        [reverb.Table("t", *selectors, 1000, limiter, signature=signature)], tmp_path
    )
    replay_buffer = reverb_replay_buffer.ReverbReplayBuffer(
        spec, "t", sequence_length, local_server=local_server
    )
    observer = reverb_utils.ReverbAddTrajectoryObserver(
        replay_buffer.py_client,
        "t",
        sequence_length,
        pad_end_of_episodes=True,
        tile_end_of_episodes=True,
    )
    PyDriver(env, PyTFEagerPolicy(agent.collect_policy, True), [observer], max_steps=200).run(
        env.reset()
    )
    observer.flush()

    learner = Learner(
        str(tmp_path),
        agent.train_step_counter,
        agent,
        lambda: replay_buffer.as_dataset(64, sequence_length),
    )
    batch, _ = next(iter(replay_buffer.as_dataset(256, sequence_length)))
    initial_loss = agent.loss(batch).loss
    learner.run(iterations=100)
    assert agent.train_step_counter.numpy() == 100
    assert agent.loss(batch).loss < initial_loss / 2
    observer.close()
    server.stop(local_server)


@pytest.mark.slow
def test_the_documented_program_runs():
    page = (ROOT / "docs/tf_agents.md").read_text(encoding="utf-8")
    namespace = {}
    exec(
        re.search(r"```python\n(.*?)```", page, re.S)[1].replace("range(2_000)", "range(3)"),
        namespace,
    )
    assert namespace["agent"].train_step_counter.numpy() == 3
