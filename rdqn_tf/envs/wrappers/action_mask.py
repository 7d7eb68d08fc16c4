"""Reads an environment's action mask, and puts it into the observation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import gymnasium
import numpy as np
from gymnasium import spaces

from rdqn_tf.envs.actions import ActionCodec
from rdqn_tf.envs.interface import Env
from rdqn_tf.envs.spec import MASK_KEY, OBSERVATION_KEY
from rdqn_tf.utils.errors import UsageError

AUTO: Final = "auto"
# In order of precedence: a method is usually added on top of the others.
SOURCES = {
    "method": "env.action_masks()",
    "observation": f"observation['{MASK_KEY}']",
    "info": f"info['{MASK_KEY}']",
}
_METHOD_NAME = "action_masks"


class MaskReader:
    """Reads the joint action mask after each `reset` and `step`.

    Args:
        env: The environment.
        codec: The codec of its action space.
        source: A key of `SOURCES`, `AUTO` to detect one at the first call, or None if the
            environment has provided no mask.
        layout: The `layout` argument of `ActionCodec.convert_mask`.
    """

    def __init__(
        self, env: Env, codec: ActionCodec, source: str | None, layout: str | None
    ) -> None:
        self._env, self._codec, self._layout = env, codec, layout
        self.source = source

    def read_mask(
        self, observation: Any, info: Any, terminated: bool, truncated: bool
    ) -> np.ndarray | None:
        """Returns an [A] boolean mask, or None if the environment has no masks.

        No action follows an episode's final observation. Its mask is read only after a truncation,
        for the bootstrap, and may then be missing or empty.

        Raises:
            UsageError: If a mask is malformed, missing, empty or unexpected.
        """
        if self.source == AUTO:
            masks = ((name, self._find_mask(name, observation, info)) for name in SOURCES)
            self.source = next((name for name, mask in masks if mask is not None), None)
        if self.source is None:
            if self._find_mask("info", observation, info) is not None:
                raise UsageError(
                    f"step() or reset() set {SOURCES['info']}, but the run began without masks.\n"
                    "Return one at every reset() and step(), or bind Task.action_mask = False."
                )
            return None
        raw_mask = None if terminated else self._find_mask(self.source, observation, info)
        mask = None if raw_mask is None else self._codec.convert_mask(raw_mask, self._layout)
        if mask is not None and mask.any():
            return mask
        if terminated or truncated:
            return np.ones(self._codec.action_count, bool)
        problem = "is missing" if mask is None else "allows no action"
        raise UsageError(
            f"The action mask {SOURCES[self.source]} {problem}, but the episode has not ended.\n"
            "Allow an action after every reset() and step(), or bind Task.action_mask = False."
        )

    def _find_mask(self, source: str, observation: Any, info: Any) -> Any:
        if source != "method":
            container = info if source == "info" else observation
            return container.get(MASK_KEY) if isinstance(container, Mapping) else None
        try:
            method = self._env.get_wrapper_attr(_METHOD_NAME)
        except AttributeError:
            return None
        return method() if callable(method) else method


class ActionMaskWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves the joint mask from `info`, where `ValidationWrapper` puts it, into the observation.

    Args:
        env: An environment with a `Discrete` action space.
        is_inline: Whether to replace the mask in the observation. Otherwise the observation is
            `{"observation": ..., "action_mask": ...}`.
    """

    def __init__(self, env: Any, is_inline: bool) -> None:
        super().__init__(env)
        self._is_inline, space = is_inline, env.observation_space
        subspaces = dict(space.spaces) if is_inline else {OBSERVATION_KEY: space}
        if not is_inline or subspaces[MASK_KEY].shape != (env.action_space.n,):
            subspaces[MASK_KEY] = spaces.MultiBinary(int(env.action_space.n))
        self.observation_space, self._dtype = spaces.Dict(subspaces), subspaces[MASK_KEY].dtype

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return self._add_mask(observation, info.pop(MASK_KEY)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._add_mask(observation, info.pop(MASK_KEY)), reward, terminated, truncated, info

    def get_state(self) -> None:
        """Returns None, since this wrapper has no state for a checkpoint."""

    def _add_mask(self, observation: Any, mask: np.ndarray) -> dict[str, Any]:
        entries = observation if self._is_inline else {OBSERVATION_KEY: observation}
        return {**entries, MASK_KEY: mask.astype(self._dtype)}
