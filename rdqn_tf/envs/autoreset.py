"""Emulates next-step autoreset on a vector environment with same-step or no autoreset.

Next-step autoreset spends one vector step, the boundary step, on resetting an instance whose
episode has ended. In the other modes every vector step takes an action in every instance, so the
boundary step is emulated in one of two ways. Both emit only transitions that the instances made.

- Pause: no instance is stepped, and the step is a boundary step for all of them. This is exact if
  all episodes have ended. For an episode in progress it acts as a truncation, which shortens
  multi-step returns and resets recurrent state, so it is used only if partial resets are missing.
- Partial reset: the instance takes one step of an episode that is discarded, and is then reset
  again through `options={"reset_mask": ...}`. An environment that iterates over records skips one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

IS_PAUSED = "rdqn_tf_is_paused"  # The `info` key that marks a boundary step for all instances.

# The observation leaves, rewards, terminated flags, truncated flags and info of one vector step.
StepResult = tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


def has_separate_instances(vector_env: VectorEnv[Any, Any, Any]) -> bool:
    """Returns whether `reset` is known to take a seed for each instance, and a "reset_mask"."""
    return isinstance(vector_env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


class NextStepEmulator:
    """Provides `reset` and `step` with next-step autoreset. Observations are lists of leaves.

    Args:
        vector_env: The environment to reset.
        step_env: Steps `vector_env` with [N] action indices.
        autoreset_mode: The mode of `vector_env`: `SAME_STEP` or `DISABLED`.
        mask_index: The index of the action mask among the observation leaves, if there is one.
    """

    def __init__(
        self,
        vector_env: VectorEnv[Any, Any, Any],
        step_env: Callable[[np.ndarray], Any],
        autoreset_mode: AutoresetMode,
        mask_index: int | None,
    ) -> None:
        self._vector_env, self._step_env, self._mask_index = vector_env, step_env, mask_index
        self._is_same_step = autoreset_mode is AutoresetMode.SAME_STEP
        self._has_partial_reset = not self._is_same_step or has_separate_instances(vector_env)

    def reset(self, *, seed: Any) -> tuple[list[np.ndarray], dict[str, Any]]:
        """Resets all instances."""
        observation, info = self._vector_env.reset(seed=seed)
        self._current_observation = _copy_leaves(observation)  # What the instances will act on.
        self._ended = np.zeros(self._vector_env.num_envs, bool)
        return _copy_leaves(observation), info

    def step(self, actions: np.ndarray) -> StepResult:
        """Takes [N] action indices. The reward of an instance's boundary step is undefined."""
        boundary = self._ended
        if not boundary.any():
            return self._step_all(actions)
        if not self._is_same_step:
            self._reset_instances(boundary)
        if boundary.all() or not self._has_partial_reset:
            self._ended = flags = np.zeros_like(boundary)
            rewards = np.zeros(len(boundary))
            return _copy_leaves(self._current_observation), rewards, flags, flags, {IS_PAUSED: True}

        if self._mask_index is not None:  # The discarded step must still take a valid action.
            valid_actions = self._current_observation[self._mask_index].argmax(axis=1)
            actions = np.where(boundary, valid_actions, actions)
        observation, rewards, terminated, truncated, info = self._step_all(actions)
        self._reset_instances(boundary)
        _assign_rows(observation, self._current_observation, boundary)
        self._ended &= ~boundary
        return observation, rewards, terminated & ~boundary, truncated & ~boundary, info

    def _step_all(self, actions: np.ndarray) -> StepResult:
        """Steps every instance, and returns the final observation of each episode that ends."""
        observation, rewards, terminated, truncated, info = self._step_env(actions)
        self._current_observation, leaves = _copy_leaves(observation), _copy_leaves(observation)
        self._ended = terminated | truncated
        if self._is_same_step and self._ended.any():
            for index in self._ended.nonzero()[0]:
                final_observation = info["final_obs"][index]
                final_leaves = tree.flatten_up_to(observation, final_observation, check_types=False)
                for leaf, final_leaf in zip(leaves, final_leaves, strict=True):
                    leaf[index] = final_leaf
            info = info["final_info"] if isinstance(info.get("final_info"), dict) else {}
        return leaves, np.array(rewards), np.array(terminated), np.array(truncated), info

    def _reset_instances(self, reset_mask: np.ndarray) -> None:
        observation = self._vector_env.reset(options={"reset_mask": reset_mask.copy()})[0]
        _assign_rows(self._current_observation, tree.flatten(observation), reset_mask)


def _copy_leaves(observation: Any) -> list[np.ndarray]:
    return [np.array(leaf) for leaf in tree.flatten(observation)]


def _assign_rows(targets: list[np.ndarray], sources: list[np.ndarray], mask: np.ndarray) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[mask] = source[mask]
