"""The interface of a replay buffer's storage back end."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np


class Sample(NamedTuple):
    """N sequences, sampled with replacement.

    Attributes:
        sequences: [N] records of `SequenceSpec.dtype`.
        keys: [N] identifiers for `ReplayStorage.set_priorities`.
        probabilities: [N] sampling probabilities.
    """

    sequences: np.ndarray
    keys: np.ndarray
    probabilities: np.ndarray


class ReplayStorage(Protocol):
    """A bounded FIFO queue of sequences that samples in proportion to priority ** exponent.

    Attributes:
        name: Identifies the back end in checkpoints and summaries.
    """

    name: str

    def add(self, sequences: np.ndarray, priority: float) -> None:
        """Adds [N] sequences, and evicts the oldest ones beyond the capacity."""

    def sample(self, sample_size: int) -> Sample:
        """Samples `sample_size` sequences. The storage must not be empty."""

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets the [N] priorities of [N] keys, and ignores the keys of evicted sequences."""

    def get_size(self) -> int:
        """Returns the number of stored sequences."""

    def save(self, directory: Path) -> None:
        """Writes the contents to a new directory, from which the constructor can restore them."""

    def close(self) -> None:
        """Releases the storage's resources."""
