"""Two small partially observable environments, which require a recurrent policy."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from rdqn_tf.utils import checks


class RecallEnv(gymnasium.Env[np.ndarray, Any]):
    """Presents a cue, then noise, and then a query. Repeating the cue has a reward of 1.

    The observation is a signal of −1 or 1, a flag for the cue and a flag for the query.

    Args:
        delay: The minimum and the maximum number of noise steps.
    """

    metadata = {"render_modes": [], "picklable": True}  # noqa: RUF012

    def __init__(self, delay: tuple[int, int] = (10, 15)) -> None:
        checks.require(np.shape(delay) == (2,), "RecallEnv.delay", "a pair such as (10, 15)", delay)
        checks.check_integer("RecallEnv.delay[0]", delay[0], 0)
        checks.check_integer("RecallEnv.delay[1]", delay[1], delay[0])
        self.observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(2))
        self._left = int(self.np_random.integers(self._delay[0], self._delay[1] + 1)) + 1
        return np.array([2 * self._cue - 1, 1, 0], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        self._left -= 1
        signal = (1 if self.np_random.random() < 0.5 else -1) * (self._left > 0)
        terminated = self._left < 0
        observation = np.array([signal, 0, self._left == 0], np.float32)
        return observation, float(terminated and action == self._cue), terminated, False, {}


def make_cart_pole_positions(render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
    """Returns Gymnasium's CartPole with only the position and the angle as its observation."""
    env = CartPoleEnv(render_mode=render_mode)
    full_space: Any = env.observation_space
    position_space = gymnasium.spaces.Box(full_space.low[::2], full_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[::2], position_space)
