"""A replay buffer of sequences, with optional prioritized replay (Schaul et al. 2016)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rdqn_tf.agents import schedules
from rdqn_tf.replay.reward_outliers import RewardOutlierFilter
from rdqn_tf.replay.storage import ReplayStorage

_MIN_PRIORITY = 1e-6


class ReplayBatch(NamedTuple):
    """The training data of one round.

    Attributes:
        sequences: [N] records of `SequenceSpec.dtype`.
        importance: A scalar or [N] loss weights, each at most 1.
    """

    sequences: np.ndarray
    importance: Any


class ReplayBuffer:
    """Adds priorities and loss weights to a storage back end.

    Args:
        storage: Holds and samples the sequences.
        importance_exponent: The importance-sampling exponent β, or None for uniform replay.
        training_length: The number of training timesteps in a sequence.
    """

    def __init__(
        self,
        storage: ReplayStorage,
        importance_exponent: schedules.Scalar | None,
        training_length: int,
    ) -> None:
        self.storage = storage
        self.is_prioritized = importance_exponent is not None
        self._importance_exponent: Any = importance_exponent
        self._max_priority = 1.0
        self._outlier_filter = RewardOutlierFilter(training_length)
        # These describe the last sample, for `update_priorities`.
        self._sampled_keys = np.zeros(0, np.int64)
        self._outlier_weights = np.zeros(0)

    def add(self, sequences: np.ndarray) -> None:
        """Adds [N] sequences with the maximum priority so far."""
        self._outlier_filter.record_rewards(sequences)
        self.storage.add(sequences, self._max_priority)

    def sample(self, sample_size: int, progress: float) -> ReplayBatch:
        """Samples sequences and computes their loss weights.

        Args:
            sample_size: The number of sequences.
            progress: The completed fraction of the run, at which β's schedule is evaluated.
        """
        sequences, keys, probabilities = self.storage.sample(sample_size)
        weights = self._outlier_filter.compute_weights(sequences)
        if not self.is_prioritized:
            return ReplayBatch(sequences, weights)
        self._sampled_keys, self._outlier_weights = keys, weights
        exponent = float(schedules.get_current_value(self._importance_exponent, progress))
        return ReplayBatch(sequences, weights * (probabilities.min() / probabilities) ** exponent)

    def update_priorities(self, errors: np.ndarray) -> None:
        """Sets the last sample's priorities from its [N] absolute TD errors, unless N is 0."""
        if len(errors):
            priorities = errors * self._outlier_weights + _MIN_PRIORITY
            self.storage.set_priorities(self._sampled_keys, priorities)
            self._max_priority = max(self._max_priority, float(priorities.max()))

    def get_state(self) -> dict[str, Any]:
        """Returns the checkpoint state, which excludes the storage's contents."""
        return {
            "store": self.storage.name,
            "top_priority": self._max_priority,
            "keys": self._sampled_keys,
            "outlier_weights": self._outlier_weights,
            "largest_rewards": self._outlier_filter.largest_rewards,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores the result of `get_state`."""
        self._max_priority, self._sampled_keys = state["top_priority"], state["keys"]
        self._outlier_weights = state["outlier_weights"]
        self._outlier_filter.largest_rewards = state["largest_rewards"]
