"""Replay storage in NumPy arrays, with seeded sampling."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from rdqn_tf.replay.sequences import view_as_bytes, view_as_records
from rdqn_tf.replay.storage import Sample

_SEQUENCES_FILE, _PRIORITIES_FILE, _STATE_FILE = "segments.bin", "masses.npy", "state.json"


class InMemoryStorage:
    """A `ReplayStorage` in a ring buffer. A sequence's key counts the sequences added before it.

    Args:
        dtype: The record dtype of one sequence.
        capacity: The maximum number of sequences.
        priority_exponent: The exponent α of prioritized replay, or 0 for uniform sampling.
        seed_sequence: Seeds the sampling.
        checkpoint_directory: A directory that `save` has written, to restore from.
    """

    name = "in-process"

    def __init__(
        self,
        dtype: np.dtype[Any],
        capacity: int,
        priority_exponent: float,
        seed_sequence: np.random.SeedSequence,
        checkpoint_directory: Path | None = None,
    ) -> None:
        self._dtype, self._capacity = dtype, capacity
        self._data = np.zeros((capacity, dtype.itemsize), np.uint8)
        self._priority_exponent = priority_exponent
        self._sum_tree = _SumTree(capacity) if priority_exponent else None
        self._rng = np.random.default_rng(seed_sequence)
        self._added_count = 0
        if checkpoint_directory:
            self._restore(checkpoint_directory)

    def add(self, sequences: np.ndarray, priority: float) -> None:
        keys = np.arange(self._added_count, self._added_count + len(sequences))
        self._data[keys % self._capacity] = view_as_bytes(sequences)
        self._added_count += len(sequences)
        if self._sum_tree:
            self.set_priorities(keys, np.full(len(keys), priority))

    def sample(self, sample_size: int) -> Sample:
        if self._sum_tree:
            indices, probabilities = self._sum_tree.sample(self._rng.random(sample_size))
        else:
            indices = self._rng.integers(self.get_size(), size=sample_size)
            probabilities = np.full(sample_size, 1 / self.get_size())
        newest_key = self._added_count - 1
        keys = newest_key - (newest_key - indices) % self._capacity
        sequences = view_as_records(self._data.take(indices, axis=0), self._dtype)
        return Sample(sequences, keys, probabilities)

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        if self._sum_tree:
            is_stored = keys >= self._added_count - self._capacity
            indices = keys[is_stored] % self._capacity
            self._sum_tree.update(indices, priorities[is_stored] ** self._priority_exponent)

    def get_size(self) -> int:
        return min(self._added_count, len(self._data))

    def save(self, directory: Path) -> None:
        directory.mkdir()
        with open(directory / _SEQUENCES_FILE, "wb") as file:
            file.write(self._data[: self.get_size()].data)
        if self._sum_tree:
            np.save(directory / _PRIORITIES_FILE, self._sum_tree.priorities[: self.get_size()])
        state = {"added": self._added_count, "random": self._rng.bit_generator.state}
        (directory / _STATE_FILE).write_text(json.dumps(state))

    def close(self) -> None:
        self._data = self._data[:0].copy()

    def _restore(self, directory: Path) -> None:
        state = json.loads((directory / _STATE_FILE).read_text())
        self._added_count = state["added"]
        self._rng.bit_generator.state = state["random"]
        with open(directory / _SEQUENCES_FILE, "rb") as file:
            file.readinto(self._data.reshape(-1).data)
        if self._sum_tree:
            self._sum_tree.update(np.arange(self.get_size()), np.load(directory / _PRIORITIES_FILE))


class _SumTree:
    """Samples indices in proportion to their priorities, in logarithmic time.

    Node 1 is the root, node n has the children 2n and 2n + 1, and `priorities` views the leaves.
    """

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._sums = np.zeros(2 << self._depth)
        self.priorities = self._sums[1 << self._depth :]

    def update(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        self.priorities[indices] = priorities
        nodes = indices + len(self.priorities)
        for _ in range(self._depth):
            nodes = nodes // 2
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Maps [N] uniform random numbers in [0, 1) to [N] indices and their probabilities."""
        remainders, nodes = uniforms * self._sums[1], np.ones(len(uniforms), np.int64)
        for _ in range(self._depth):
            left_sums = self._sums[2 * nodes]
            is_right = (remainders >= left_sums) & (self._sums[2 * nodes + 1] > 0)
            remainders = remainders - left_sums * is_right
            nodes = 2 * nodes + is_right
        return nodes - len(self.priorities), self._sums[nodes] / self._sums[1]
