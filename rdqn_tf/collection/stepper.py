"""Calls a policy's function once per timestep, and keeps the policy state between calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rdqn_tf.agents.policy_state import is_last_action


class Stepper:
    """Steps one policy for N environments, on NumPy arrays.

    Args:
        function: Takes the observation's arrays and then the state's. Returns a result, followed by
            the arrays of the next state.
        state_specs: The specs of one environment's policy state. A stateless policy has none.
        env_count: N.

    Attributes:
        state: One [N, ...] array for each of `state_specs`.
    """

    def __init__(
        self, function: Callable[..., list[np.ndarray]], state_specs: Sequence[Any], env_count: int
    ) -> None:
        self._function = function
        self._action_indices = [i for i, spec in enumerate(state_specs) if is_last_action(spec)]
        self.state = [np.zeros((env_count, *x.shape), x.dtype.as_numpy_dtype) for x in state_specs]

    def __call__(self, observation: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the result for a flattened [N, ...] observation, and advances the state."""
        result, *self.state = self._function(*observation, *self.state)
        return result

    def record_actions(self, actions: np.ndarray) -> None:
        """Writes the [N] selected action indices to each state array that holds the last action."""
        for index in self._action_indices:
            self.state[index] = actions.astype(np.int32) + 1

    def reset_state(self, is_first: Any = True) -> None:
        """Zeroes the state where the next observation starts an episode: a scalar or [N] flags."""
        for index, array in enumerate(self.state):
            self.state[index] = np.where(is_first, np.zeros((), array.dtype), array.T).T
