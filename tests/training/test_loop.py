"""The training loop needs neither an environment nor an evaluator."""

import contextlib
import json

import numpy as np
from gymnasium import spaces

from rdqn_tf.config import gin_files
from rdqn_tf.config.run_config import open_config
from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.spec import ActionSpec, EnvSpec
from rdqn_tf.replay.buffer import ReplayBatch
from rdqn_tf.training.graphs import trace_graphs
from rdqn_tf.training.hooks import HookList, TrainingHook
from rdqn_tf.training.learner import Learner
from rdqn_tf.training.loop import TrainingLoop

REWARDS = np.float32([[1, 3], [2, -1]])  # By state and action.


class BanditLogSource:
    """Samples one-step episodes of a uniform policy, and counts time in gradient steps."""

    def __init__(self, plan, total_updates):
        self.plan, self.total_updates, self.step = plan, total_updates, 0
        self.rng = np.random.default_rng(0)

    def prepare_round(self, update_count):
        self.step = update_count
        return min(self.plan.round_size, self.total_updates - update_count)

    def sample(self, learner):
        sequences = np.zeros(self.plan.sample_size, self.plan.sequence_spec.dtype)
        states, actions = self.rng.integers(2, size=(2, *sequences["action"].shape))
        sequences["observation_0"], sequences["action"] = states, actions
        sequences["reward"], sequences["behavior_probs"] = REWARDS[states, actions], 0.5
        return ReplayBatch(sequences, 1.0)

    def set_weights(self, weights, update_count):
        pass


class RoundCounter(TrainingHook):
    round_count = 0

    def after_round(self, batch):
        self.round_count += 1


def test_the_loop_learns_from_fixed_data_given_only_a_stored_env_spec():
    env_spec = EnvSpec(spaces.Discrete(2), ActionSpec(ActionCodec(spaces.Discrete(2))))
    env_spec = EnvSpec.from_json(json.loads(json.dumps(env_spec.to_json())))
    bindings = ["Task.env = 'NeverOpened-v0'", "Run.steps = 1000", "q_network.hidden = [16]"]
    bindings += ["RDQNAgent.horizon = 1", "learning_rate/linear.start = 0.02"]
    with open_config(gin_files.read_config(bindings=bindings)) as config:
        graphs = trace_graphs(config, env_spec)
    plan, counter = graphs.model.plan, RoundCounter()
    with contextlib.closing(
        Learner(graphs.model, graphs.train_step, graphs.diagnostics)
    ) as learner:
        TrainingLoop(BanditLogSource(plan, 1000), learner, HookList([counter])).run()
        stepper = graphs.greedy_network.make_stepper("q_values", learner.get_weights(), 2)

    assert learner.update_count == 1000
    assert counter.round_count == np.ceil(1000 / plan.round_size)
    np.testing.assert_allclose(stepper([np.arange(2)]), REWARDS, atol=0.05)
