"""Records an episode's return beneath the wrappers that reshape rewards for learning only.

Those are `NormalizeReward`, `ClipReward` and the entries of `Task.wrappers`. Every other wrapper is
part of the environment, and so of its return.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers

from rdqn_tf.envs import interface
from rdqn_tf.envs.interface import Env

_REWARD_SCALERS = (wrappers.NormalizeReward, wrappers.ClipReward)


class RawReturnRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sums the rewards that pass through it, and copies observations for outer wrappers.

    Attributes:
        raw_return: The episode's return so far. It is NaN if a reward was not a scalar, in which
            case an outer wrapper defines the return.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.raw_return = 0.0

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        return (interface.copy_arrays(result[0]), *result[1:]) if type(result) is tuple else result

    def step(self, action: Any) -> Any:
        observation, reward, *flags_and_info = self.env.step(action)
        scalar_reward = interface.convert_to_float(reward)
        self.raw_return += math.nan if scalar_reward is None else scalar_reward
        return interface.copy_arrays(observation), reward, *flags_and_info

    def get_state(self) -> float:
        """Returns the raw return, for a checkpoint."""
        return self.raw_return

    def set_state(self, state: float) -> None:
        """Restores a result of `get_state`."""
        self.raw_return = state

    def __getattr__(self, name: str) -> Any:
        """Keeps the environment's attributes visible to the outer wrapper."""
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


def insert_recorder(
    env: Env, has_outer_wrappers: bool, cleanup: contextlib.ExitStack
) -> tuple[Env, RawReturnRecorder | None]:
    """Returns the new outermost layer, and the recorder if one is needed.

    A reward scaler is bypassed if an outer wrapper may change rewards, because the return could
    not be recovered from that wrapper's output.

    Args:
        env: The user's environment, without `Task.wrappers`.
        has_outer_wrappers: Whether `Task.wrappers` will be applied to the result.
        cleanup: Restores the links between the user's wrappers.
    """
    layers: list[Any] = []
    recorder_index, are_rewards_unchanged = (0 if has_outer_wrappers else None), True
    for layer in interface.iterate_layers(env):
        if not isinstance(layer, _REWARD_SCALERS):
            layers.append(layer)
            are_rewards_unchanged &= _preserves_rewards(layer)
        elif are_rewards_unchanged:
            layers.append(layer)
            recorder_index = len(layers)
    recorder = None
    if recorder_index is not None:
        recorder = RawReturnRecorder(layers[recorder_index])
        layers.insert(recorder_index, recorder)
    return link_layers(layers, cleanup), recorder


def link_layers(layers: Sequence[Any], cleanup: contextlib.ExitStack) -> Env:
    """Makes each layer wrap the next until `cleanup` closes, and returns the first."""
    for outer, inner in itertools.pairwise(layers):
        if outer.env is not inner:
            cleanup.callback(setattr, outer, "env", outer.env)
            outer.env = inner
    return layers[0]


def _preserves_rewards(layer: Any) -> bool:
    is_reward_wrapper = isinstance(layer, gymnasium.RewardWrapper)
    return interface.is_from_gymnasium(type(layer).step) and not is_reward_wrapper
