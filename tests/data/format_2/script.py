"""The `learn` calls that wrote the stored runs in this directory. Do not change either."""

import gymnasium
import numpy as np

import rdqn_tf
from rdqn_tf import rules


class CueEnv(gymnasium.Env):
    metadata = {"picklable": True}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw_cue()

    def step(self, action):
        reward = float(action == self.cue)
        self.time += 1
        observation, info = self.draw_cue()
        return observation, reward, self.time == 7, False, info

    def draw_cue(self):
        self.cue = int(self.np_random.integers(2))
        mask = np.int8([1, 1, self.cue])
        return np.float32([50 * self.cue, self.time]), {"action_mask": mask}


class Float32Reward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return np.float32(reward)


def make_env():
    return Float32Reward(gymnasium.wrappers.TimeLimit(CueEnv(), 20))


def build_model():
    import tensorflow as tf

    tf.keras.utils.set_random_seed(0)
    dense = tf.keras.layers.Dense
    layers = [rdqn_tf.networks.FeatureScaler(), dense(4, "tanh"), dense(3)]
    return tf.keras.Sequential([tf.keras.Input([2]), *layers])


def get_arguments(name):
    if name == "objects":
        rule = rules.Rule("half", trace=lambda steps: 0.5 * steps.pi)
        return {"task": make_env, "rule": rule, "network": build_model()}
    if name == "masks":
        bindings = ["action_mask = True", "last_actions = 2", "frame_stack = 3", "time_limit = 6"]
        bindings = [f"Task.{binding}" for binding in bindings]
        return {"task": make_env, "gin_params": [*bindings, "q_network.hidden = [4]"]}
    bindings = ["q_network.hidden = [4]", "q_network.memory = 4", "Replay.burn_in = 2"]
    return {"task": "rdqn_tf/Recall-v0", "gin_params": bindings}


def train(name, root_dir, steps, **options):
    settings = {"num_envs": 2, "deterministic": True, "verbose": False, **options}
    return rdqn_tf.learn(root_dir=root_dir, steps=steps, **get_arguments(name), **settings)
