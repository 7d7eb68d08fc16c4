"""Limits the influence of a single huge reward, without changing any target."""

from __future__ import annotations

import numpy as np

_MAX_RATIO = 100.0
_MIN_WEIGHT = 1e-9  # The squared error of a larger reward could overflow float32.


class RewardOutlierFilter:
    """Down-weights a reward that is over 100 times as large as every other reward so far.

    One such reward is indistinguishable from corrupt data, and at full weight it would dominate
    both the gradient and the value scale. Once a second reward of that magnitude arrives, both
    have full weight.

    Args:
        stride: The number of trailing timesteps of a sequence that are in no earlier one.

    Attributes:
        largest_rewards: The two largest absolute rewards so far, in ascending order.
    """

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self.largest_rewards = [0.0, 0.0]

    def record_rewards(self, sequences: np.ndarray) -> None:
        """Updates `largest_rewards` from [N] sequences that enter the replay buffer."""
        magnitudes = np.abs(sequences["reward"][:, -self._stride :])
        if magnitudes.max() > self.largest_rewards[0]:
            candidates = np.sort(magnitudes, None)[-2:].tolist()
            self.largest_rewards = sorted([*self.largest_rewards, *candidates])[-2:]

    def compute_weights(self, sequences: np.ndarray) -> np.ndarray:
        """Returns [N] loss weights, and zeroes in place the rewards of sequences of weight 0."""
        magnitudes = np.abs(sequences["reward"]).max(axis=1).astype(float)
        limit = _MAX_RATIO * self.largest_rewards[0]
        if not 0 < limit < magnitudes.max():
            return np.ones(len(sequences))
        weights = limit / np.maximum(magnitudes, limit)
        if (is_negligible := weights < _MIN_WEIGHT).any():
            weights[is_negligible] = sequences["reward"][is_negligible] = 0
        return weights
