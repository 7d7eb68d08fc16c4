"""Adds the agent's recent actions to the observation, for partially observable environments."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.spec import OBSERVATION_KEY

LAST_ACTIONS = "last_actions"


class LastActions(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes `{"observation": ..., "last_actions": ...}`.

    "last_actions" is a [count] int32 array, oldest first. Each entry is an action index plus one,
    or 0 for a step before the start of the episode.

    Args:
        env: An environment with a discrete action space.
        count: The entry of actions to observe.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        self._codec = ActionCodec(env.action_space)
        self._last = np.zeros(count, np.int32)
        space = gymnasium.spaces.MultiDiscrete([self._codec.action_count + 1] * count, np.int32)
        self.observation_space = gymnasium.spaces.Dict(
            {LAST_ACTIONS: space, OBSERVATION_KEY: env.observation_space}
        )

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._last = np.zeros_like(self._last)
        return {LAST_ACTIONS: self._last, OBSERVATION_KEY: observation}, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        entry = self._codec.encode(action) + 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._last = np.array([*self._last[1:].tolist(), entry], np.int32)
        observation = {LAST_ACTIONS: self._last, OBSERVATION_KEY: observation}
        return observation, reward, terminated, truncated, info

    def get_state(self) -> np.ndarray:
        """Returns the recent actions, for a checkpoint."""
        return self._last

    def set_state(self, state: np.ndarray) -> None:
        """Restores a result of `get_state`."""
        self._last = state
