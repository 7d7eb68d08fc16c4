"""Small environments, named as "tests.toy_tasks:ID". A format-1 fixture stores that name."""

import os
import time

import gin
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rdqn_tf.envs.actions import ActionCodec

OBSERVATIONS = {
    "scalar": spaces.Box(-5, 5, (), np.float64),
    "integers": spaces.Box(0, 1000, (2, 3), np.int64),
    "discrete": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    "multi_binary": spaces.MultiBinary((2, 3)),
    "image": spaces.Box(0, 255, (12, 12, 3), np.uint8),
    "planes": spaces.Box(0, 9, (5, 5, 7), np.uint8),
    "nested": spaces.Dict(
        {
            "z pair": spaces.Tuple(
                (spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (2,), np.float32))
            ),
            "a_picture": spaces.Box(0, 1, (2, 8, 8), bool),
        }
    ),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, 5]),
}


class MatchEnv(gymnasium.Env):
    """One-step episodes with integer rewards. Each of two observations has one correct action."""

    def __init__(self, observations="discrete", actions="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]
        self.observation_space.seed(1)
        self.cues = [self.observation_space.sample()] * 2
        while data_equivalence(*self.cues):
            self.cues[1] = self.observation_space.sample()
        self.answers = ActionCodec(self.action_space).table[[0, -1]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.cues[self.cue], {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.cues[0], int(np.array_equal(action, self.answers[self.cue])), True, False, {}


class CounterEnv(gymnasium.Env):
    """Observes [random episode id, timestep]. Even episodes terminate, and odd ones are truncated.

    Args:
        lengths: The episode lengths, which repeat.
        wait: The seconds that each step sleeps, once a run's environment probe has ended.
        fault: "raise", "exit", "observation" (NaN), "reward" (infinite) or "loss" (a huge reward).
        fault_at: The step, counted over all episodes, at which `fault` occurs.
    """

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, lengths=(5,), wait=0.0, fault=None, fault_at=0):
        self.lengths, self.wait, self.fault, self.fault_at = lengths, wait, fault, fault_at
        self.episode_index, self.step_count = -1, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_index += 1
        self.timestep, self.episode_id = 0, self.np_random.random()
        return np.array([self.episode_id, 0]), {}

    def step(self, action):
        time.sleep(self.wait if self.step_count > 150 else 0)  # The probe takes fewer steps.
        self.timestep += 1
        self.step_count += 1
        fault = self.fault if self.step_count == self.fault_at else None
        if fault == "raise":
            raise ZeroDivisionError("a bug in the user's environment")
        if fault == "exit":
            os._exit(1)
        is_done = self.timestep == self.lengths[self.episode_index % len(self.lengths)]
        observation = np.array(
            [self.episode_id, np.nan if fault == "observation" else self.timestep]
        )
        reward = {"reward": np.inf, "loss": 1e30}.get(fault, 1.0)
        is_even = self.episode_index % 2 == 0
        return observation, reward, is_done and is_even, is_done and not is_even, {}


class MaskedEnv(gymnasium.Env):
    """Action 0 has the highest reward, but is never valid. Action 1 is valid only in state 1."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw_observation()

    def step(self, action):
        assert self.mask[action], f"Action {action} is invalid under the mask {self.mask}."
        observation, info = self._draw_observation()
        return observation, -float(action), False, False, info

    def _draw_observation(self):
        state = self.np_random.integers(2)
        self.mask = np.array([0, state, 1, 1], np.int8)
        return state, {"action_mask": self.mask}


@gin.configurable
class GateWrapper(gymnasium.Wrapper):
    """Sleeps in every step from the Nth on, while `directory` contains a file named N."""

    def __init__(self, env, directory):
        super().__init__(env)
        self.directory, self.step_count = directory, 0

    def step(self, action):
        self.step_count += 1
        if any(int(name) <= self.step_count for name in os.listdir(self.directory)):
            time.sleep(0.05)
        return super().step(action)


gymnasium.register("Match-v0", MatchEnv)
gymnasium.register("Counter-v0", CounterEnv)
gymnasium.register("Masked-v0", MaskedEnv, max_episode_steps=10)


@gin.configurable
def make_no_optimizer(progress):
    """Returns None where an optimizer is expected."""


@gin.configurable
def make_batch_norm_network(space, actions):
    import tensorflow as tf  # Environment workers import this module, and must start quickly.

    dense = tf.keras.layers.Dense
    layers = [dense(8), tf.keras.layers.BatchNormalization(), dense(actions)]
    return tf.keras.Sequential([tf.keras.Input(space.shape), *layers])
