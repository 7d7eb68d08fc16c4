"""Variants of one small environment, written in the ways that users write theirs.

Each observation is a random binary cue, and the action that equals it has a reward of 1. An
episode has eight steps, so the optimal return is 8 and a random policy's is 4.
"""

import random

import gymnasium
import numpy as np
from gymnasium import spaces

CUE_ENV_ID = "tests.cue_envs:BinaryCue-v0"
MAX_RETURN = 8
# Both observations of the default environment, as a [2, 1] batch.
CUE_OBSERVATIONS = np.float32([[0], [1]])
# Arguments of `learn` that suffice for the optimal policy. Runs with these share their graphs.
QUICK_RUN = {"steps": 1500, "gamma": 0.5, "deterministic": True, "verbose": False}


def make_unbounded_box(shape=(1,), dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


class BinaryCueEnv(gymnasium.Env):
    """`encode_cue` maps the cue to an observation, and `make_info` the environment to an `info`."""

    def __init__(self, space=None, encode_cue=None, reward_scale=1.0, make_info=None, actions=2):
        self.observation_space = space or spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(actions)
        self.encode_cue, self.reward_scale, self.make_info = encode_cue, reward_scale, make_info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = self.correct_count = self.cue = 0
        return self.draw_observation()

    def step(self, action):
        is_correct = action == self.get_correct_action()
        self.step_count += 1
        self.correct_count += is_correct
        observation, info = self.draw_observation()
        terminated = self.step_count == MAX_RETURN
        return observation, self.reward_scale * is_correct, terminated, False, info

    def get_correct_action(self):
        return self.cue

    def sample_cue(self):
        return int(self.np_random.random() < 0.5)

    def draw_observation(self):
        self.previous_cue, self.cue = self.cue, self.sample_cue()
        observation = self.encode_cue(self.cue) if self.encode_cue else np.float32([self.cue])
        return observation, self.make_info(self) if self.make_info else {}


class DelayedCueEnv(BinaryCueEnv):
    """Rewards the previous cue, and reuses one array for every observation."""

    def __init__(self):
        array = np.zeros(1, np.float32)
        super().__init__(encode_cue=lambda cue: array.fill(cue) or array)

    def get_correct_action(self):
        return self.previous_cue


class SingleInstanceCueEnv(BinaryCueEnv):
    """Allows one open instance at a time, as a licensed simulator does."""

    open_count = 0

    def __init__(self):
        assert SingleInstanceCueEnv.open_count == 0, "Another instance is already open."
        SingleInstanceCueEnv.open_count += 1
        super().__init__()

    def close(self):
        SingleInstanceCueEnv.open_count = 0


class NoisyCueEnv(BinaryCueEnv):
    """Samples from the global random generators of both NumPy and Python."""

    def sample_cue(self):
        return int(np.random.random() + random.random() < 1)

    def get_correct_action(self):
        return self.cue ^ (random.random() < 0.2)


def stop_at_first_evaluation(event):
    return "return/eval" in event.metrics


gymnasium.register("BinaryCue-v0", BinaryCueEnv)
gymnasium.register("NoisyCue-v0", NoisyCueEnv)
