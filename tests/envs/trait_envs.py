"""Environments generated from traits, and the plain loop that defines their returns."""

import dataclasses
import functools

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from hypothesis import strategies as st

from rdqn_tf.envs.actions import ActionCodec

ACTION_SPACES = {
    "discrete": spaces.Discrete(6, start=-2),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=1)]),
    "dict": spaces.Dict(buy=spaces.MultiBinary(1), size=spaces.Discrete(3)),
}
RECORD, TIME, CUE, NOISE = range(4)  # The features of an observation.


class NegatedRewardWrapper(gymnasium.RewardWrapper):
    def reward(self, reward):
        return -reward


class PassThroughWrapper(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action)


REWARD_WRAPPERS = {
    "negate": NegatedRewardWrapper,
    "pass_through": PassThroughWrapper,
    "time_limit": functools.partial(wrappers.TimeLimit, max_episode_steps=10**6),
    "normalize": wrappers.NormalizeReward,
    "clip": functools.partial(wrappers.ClipReward, min_reward=-0.5, max_reward=0.5),
}
REWARD_SCALERS = ("normalize", "clip")


@dataclasses.dataclass(frozen=True)
class Traits:
    sharing: str = "none"  # Or "instance", or "simulator".
    has_record_cursor: bool = False
    wrapper_names: tuple[str, ...] = ()
    mask_source: str | None = None
    is_mask_factored: bool = False
    action_space_name: str = "discrete"
    episode_length: int = 5
    outlier: float = 0.0


TRAITS = st.builds(
    Traits,
    st.sampled_from(["none", "instance", "simulator"]),
    st.booleans(),
    st.lists(st.sampled_from(sorted(REWARD_WRAPPERS)), max_size=3).map(tuple),
    st.sampled_from([None, "info", "observation", "method"]),
    st.booleans(),
    st.sampled_from(sorted(ACTION_SPACES)),
    st.sampled_from([1, 3, 7, 40]),
    st.sampled_from([0.0, -9999.0, 1e30]),
)


class TraitEnv(gymnasium.Env):
    """The reward is the record number times the action index. Cue 1 masks actions 3 to 5."""

    def __init__(self, traits, simulator):
        self.traits, self.simulator = traits, simulator
        self.action_space = ACTION_SPACES[traits.action_space_name]
        self.codec = ActionCodec(self.action_space)
        self.is_factored = traits.is_mask_factored and len(self.codec.sizes) > 1
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        if traits.mask_source == "observation":
            mask_space = spaces.MultiBinary(5 if self.is_factored else 6)
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=mask_space)
        if traits.mask_source == "method":
            self.action_masks = self.get_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        record = self.simulator.get("record", 0) % 5 + 1 if self.traits.has_record_cursor else 1
        self.simulator.update(record=record, time=0)
        return self.draw_observation()

    def step(self, action):
        assert self.action_space.contains(action)
        index, state = self.codec.encode(action), self.simulator
        assert not (self.traits.mask_source and state["cue"] and index >= 3), "invalid action"
        state["time"] += 1
        observation, info = self.draw_observation()
        terminated = state["time"] >= self.traits.episode_length
        return observation, float(state["record"] * index), terminated, False, info

    def get_mask(self):
        is_valid = 1 - self.simulator["cue"]
        return np.int8([1, is_valid, 1, 1, 1] if self.is_factored else [1] * 3 + [is_valid] * 3)

    def draw_observation(self):
        state = self.simulator
        state["cue"] = int(self.np_random.integers(2))
        noise = self.traits.outlier * (self.np_random.random() < 0.1)
        observation = np.float32([state["record"], state["time"], state["cue"], noise])
        if self.traits.mask_source == "observation":
            observation = {"x": observation, "action_mask": self.get_mask()}
        info = {"action_mask": self.get_mask()} if self.traits.mask_source == "info" else {}
        return observation, info


def make_factory(traits, has_scalers=True):
    simulator = {}

    def make_env():
        env = TraitEnv(traits, simulator if traits.sharing == "simulator" else {})
        for name in traits.wrapper_names:
            env = REWARD_WRAPPERS[name](env) if has_scalers or name not in REWARD_SCALERS else env
        return env

    instance = make_env() if traits.sharing == "instance" else None
    return (lambda: instance) if instance else make_env


def run_plain_loop(env, choose_action, seeds):
    """Returns each episode's return. `choose_action` takes an observation and an info."""
    returns = []
    for seed in seeds:
        (observation, info), total_reward, is_done = env.reset(seed=seed), 0.0, False
        while not is_done:
            action = choose_action(observation, info)
            observation, reward, terminated, truncated, info = env.step(action)
            total_reward, is_done = total_reward + reward, terminated or truncated
        returns.append(total_reward)
    return returns


def get_final_seeds(summary):
    """Returns the seed of each episode of a run's final score."""
    seeds = list(range(summary["eval_seed"], summary["eval_seed"] + summary["eval_episodes"]))
    return seeds if summary["eval_seeds_every_episode"] else seeds[:1] + [None] * (len(seeds) - 1)
