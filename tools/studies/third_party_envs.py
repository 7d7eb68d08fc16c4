"""Registers the third-party environments that `tools.studies.untuned` trains on."""

from __future__ import annotations

from typing import Any

import bsuite
import gymnasium
import highway_env  # noqa: F401
import minigrid  # noqa: F401
import numpy as np


class BsuiteEnv(gymnasium.Env):
    """Adapts a bsuite environment to Gymnasium's interface."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._kwargs = name, kwargs
        self._env = self._load_env(0)
        shape = self._env.observation_spec().shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Discrete(self._env.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self._env = self._load_env(seed)
        return np.asarray(self._env.reset().observation, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        timestep = self._env.step(int(action))
        observation = np.asarray(timestep.observation, np.float32)
        return observation, float(timestep.reward), timestep.last(), False, {}

    def _load_env(self, seed: int) -> Any:
        return bsuite.bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[self._name](seed=seed, **self._kwargs)


gymnasium.register("bsuite/Catch-v0", f"{__name__}:BsuiteEnv", kwargs={"name": "catch"})
gymnasium.register(
    "bsuite/CartpoleScale-v0",
    f"{__name__}:BsuiteEnv",
    kwargs={"name": "cartpole_scale", "reward_scale": 0.001},
)
