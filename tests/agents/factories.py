"""Small agents, experience and environments that the tests in this directory share."""

import contextlib

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step, trajectory

from rdqn_tf import RDQNAgent
from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.collection.collector import Collector
from rdqn_tf.config import gin_files, run_config
from rdqn_tf.training import builder
from rdqn_tf.training.model import Model
from rdqn_tf.utils.variables import get_values
from tests import reference

OBSERVATION_SPEC = tf.TensorSpec([3])
ACTION_SPEC = tensor_spec.BoundedTensorSpec((), tf.int64, 0, 2)
# The arguments of `make_agent` for observations that are pairs of features and an action mask.
MASKED_AGENT = {
    "observation_spec": (OBSERVATION_SPEC, tf.TensorSpec([3], tf.bool)),
    "observation_and_action_constraint_splitter": tuple,
}
# A uniform behavior policy and a greedy target policy.
OFF_POLICY_BINDINGS = ["RDQNAgent.epsilon_greedy = 1.0", "RDQNAgent.target_epsilon = 0.0"]


class CoinFlipEnv(gymnasium.Env):
    """Three timesteps. Action 0 has a reward of 0 or 100 at random, and action 1 of −100."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return self.step_count, self.get_reward(action), self.step_count == 3, False, {}

    def get_reward(self, action):
        return -100.0 if action else 100.0 * self.np_random.integers(2)


@gin.register
class FixedRewardEnv(CoinFlipEnv):
    """Three timesteps, in which each action has a constant reward."""

    REWARDS = (100.0, 90.0, 0.0)
    action_space = gymnasium.spaces.Discrete(3)

    def get_reward(self, action):
        return self.REWARDS[action]


class SequenceSink(list):
    add_sequences = list.append

    def add_episode(self, *_):
        pass


def build_and_collect(*bindings):
    """Returns an untrained model and 300 steps of its sequences, without a training graph."""
    with (
        run_config.open_config(gin_files.read_config((), bindings)) as config,
        contextlib.ExitStack() as cleanup,
    ):
        config, envs = builder.probe_env(config, cleanup)
        model, sink = Model(config, envs.spec), SequenceSink()
        agent, sequence_spec = model.agent, model.plan.sequence_spec
        policy = BehaviorPolicy(agent.q_function, model.observation_spec, agent.exploration)
        policy.load(get_values(agent.q_function.weights), 0.0)
        stepper, seeds = policy.make_stepper(8), np.random.SeedSequence(0)
        collector = Collector(envs.open_training_envs(8), sequence_spec, stepper, seeds)
        collector.collect(300, sink, lambda: False)
    return model, np.concatenate(sink).astype(sequence_spec.dtype)


def make_linear_network(seed):
    initializer = tf.keras.initializers.RandomNormal(stddev=1, seed=seed)
    layer = tf.keras.layers.Dense(3, use_bias=False, kernel_initializer=initializer)
    return tf.keras.Sequential([tf.keras.Input([3]), layer])


def make_agent(observation_spec=OBSERVATION_SPEC, **kwargs):
    """Returns an agent with linear networks, whose target weights differ from the online ones."""
    return RDQNAgent(
        time_step.time_step_spec(observation_spec),
        ACTION_SPEC,
        make_linear_network(0),
        tf.keras.optimizers.SGD(0.1),
        train_step_counter=tf.Variable(0, dtype=tf.int64),
        **{"target_q_network": make_linear_network(1), "horizon": 3, "gamma": 0.9, **kwargs},
    )


def make_experience(sequence_length, batch_size=8):
    batch = reference.make_random_batch(0, sequence_length, batch_size=batch_size)
    step_type = np.where(batch["boundary"], 2, 1).astype(np.int32)
    return trajectory.Trajectory(
        step_type,
        batch["q"].astype(np.float32),
        batch["actions"],
        {"behavior_probs": batch["behavior_probs"].astype(np.float32)},
        np.roll(step_type, -1, axis=1),
        batch["rewards"].astype(np.float32),
        np.float32(batch["discounts"] > 0),
    )


def make_action_mask(actions):
    """Returns a random [B, T, 3] mask in which `actions` are valid."""
    is_taken = np.eye(3, dtype=bool)[actions]
    return (np.random.default_rng(0).random(is_taken.shape) < 0.5) | is_taken


def get_kernels(agent):
    """Returns the kernels of the online and the target network."""
    return [x.network.get_weights()[0] for x in (agent.q_function, agent.target_q_function)]
