"""Compares the Q-values of the actions in an evaluation with the returns that followed them."""

from __future__ import annotations

import itertools

import numpy as np


class ValueErrors:
    """Accumulates the Q-value minus the discounted return, over every step of every episode.

    A truncated episode's return bootstraps from its last Q-value, which hides a fraction γ^n of the
    error n steps earlier. Such a step therefore has the weight 1 − γ^n in the mean.

    Args:
        gamma: The discount factor.
        reward_scale: The factor by which the agent multiplies rewards.
        clips_rewards: Whether the agent first clips rewards to [−1, 1].
    """

    def __init__(self, gamma: float, reward_scale: float, clips_rewards: bool) -> None:
        self._gamma, self._reward_scale = gamma, reward_scale
        self._max_reward = 1.0 if clips_rewards else np.inf
        self.clear()

    def clear(self) -> None:
        """Discards the accumulated errors."""
        self._error_sum = self._absolute_error_sum = self._weight_sum = 0.0

    def add(self, q_values: np.ndarray, rewards: np.ndarray, terminated: bool) -> None:
        """Accumulates the errors of one episode.

        Args:
            q_values: The [T] Q-values of the actions taken.
            rewards: The [T] rewards, before clipping and scaling.
            terminated: Whether the episode reached a terminal state. Otherwise it was truncated.
        """
        rewards = self._reward_scale * rewards.clip(-self._max_reward, self._max_reward)
        if not terminated:
            rewards[-1] = q_values[-1]
        reversed_returns = itertools.accumulate(
            rewards[::-1].tolist(), lambda next_return, reward: reward + self._gamma * next_return
        )
        errors = q_values[::-1] - np.fromiter(reversed_returns, float)
        self._error_sum += errors.sum()
        self._absolute_error_sum += np.abs(errors).sum()
        self._weight_sum += (
            len(q_values) if terminated else np.sum(1 - self._gamma ** np.arange(len(q_values)))
        )

    def get_metrics(self) -> dict[str, float]:
        """Returns the mean error, which is positive if Q is too high, and the mean absolute one."""
        if not self._weight_sum:
            return {}
        sums = {"value/error": self._error_sum, "value/absolute_error": self._absolute_error_sum}
        return {name: float(total / self._weight_sum) for name, total in sums.items()}
