"""Replay storage in a Reverb table, on a server that only this process can connect to."""

from __future__ import annotations

import contextlib
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import reverb
import tensorflow as tf

from rdqn_tf.replay import server
from rdqn_tf.replay.sequences import view_as_bytes, view_as_records
from rdqn_tf.replay.storage import Sample
from rdqn_tf.utils import ports
from rdqn_tf.utils.errors import RunError
from rdqn_tf.utils.stderr import suppress_stderr

_TABLE_NAME = "segments"  # Checkpoints store this name.
_TIMEOUT_SECONDS = 10
_TIMEOUT_MS = 1000 * _TIMEOUT_SECONDS
_NO_TIMEOUT = -1
_MAX_PENDING_ITEMS = 32  # With many more, Reverb logs warnings.


class ReverbStorage:
    """A `ReplayStorage` in Reverb.

    Reverb's overhead is per item and per column, so an item is a single column of bytes that holds
    consecutively added sequences. They are sampled, prioritized and evicted together, and are
    inserted only once the item is full.

    Args:
        dtype: The record dtype of one sequence.
        capacity: The maximum number of sequences.
        priority_exponent: The exponent α of prioritized replay, or 0 for uniform sampling.
        scratch_directory: Where Reverb writes checkpoints. `close` deletes it.
        checkpoint_directory: A directory that `save` has written, to restore from.
        sequences_per_item: The number of sequences in an item. A restored table keeps its value.
    """

    name = "Reverb"

    def __init__(
        self,
        dtype: np.dtype[Any],
        capacity: int,
        priority_exponent: float,
        scratch_directory: Path,
        checkpoint_directory: Path | None = None,
        sequences_per_item: int = 1,
    ) -> None:
        self._dtype, self._sequences_per_item = dtype, sequences_per_item
        self._partial_item = np.zeros(0, np.uint8)
        self._scratch_directory = scratch_directory
        selectors = reverb.selectors
        table = reverb.Table(
            _TABLE_NAME,
            selectors.Prioritized(priority_exponent) if priority_exponent else selectors.Uniform(),
            selectors.Fifo(),
            math.ceil(capacity / sequences_per_item),
            reverb.rate_limiters.MinSize(1),
        )
        self.server = server.start([table], scratch_directory, checkpoint_directory)
        server.bypass_proxy(address := f"localhost:{self.server.port}")
        self._client = reverb.Client(address)
        self._writer = self._client.trajectory_writer(1, validate_items=False)
        self._iterators_by_item_count: dict[int, Any] = {}
        self._buffered = Sample(np.zeros(0, dtype), np.zeros(0, np.uint64), np.zeros(0))
        # Open both connections before the port closes: the client's, and the one that all datasets
        # share for as long as any iterator exists.
        self.get_size()
        with suppress_stderr():
            self._keepalive_iterator = iter(self._make_dataset(1, _NO_TIMEOUT))
        ports.close_to_other_processes(self.server.port)
        if checkpoint_directory and self.get_size():
            with suppress_stderr():
                (item,) = self._client.sample(_TABLE_NAME, emit_timesteps=False)
            self._sequences_per_item = item.data[0].size // dtype.itemsize

    @property
    def _item_bytes(self) -> int:
        return self._sequences_per_item * self._dtype.itemsize

    def add(self, sequences: np.ndarray, priority: float) -> None:
        data = np.append(self._partial_item, view_as_bytes(sequences))
        end = len(data) // self._item_bytes * self._item_bytes
        self._partial_item = data[end:]
        with _translate_connection_errors():
            for item_count, item in enumerate(data[:end].reshape(-1, self._item_bytes), 1):
                self._writer.append(item)
                self._writer.create_item(_TABLE_NAME, priority, self._writer.history[-1])
                if item_count % _MAX_PENDING_ITEMS == 0:
                    self._writer.flush(timeout_ms=_TIMEOUT_MS)
            self._writer.end_episode(timeout_ms=_TIMEOUT_MS)

    def sample(self, sample_size: int) -> Sample:
        """Buffers the rest of the last item, so that each index in an item is equally likely."""
        if len(self._buffered.keys) < sample_size:
            sample = self._sample_items(math.ceil(sample_size / self._sequences_per_item))
            is_empty = not len(self._buffered.keys)
            self._buffered = sample if is_empty else _concatenate_samples(self._buffered, sample)
        sample = Sample(*(field[:sample_size] for field in self._buffered))
        self._buffered = Sample(*(field[sample_size:] for field in self._buffered))
        return sample

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        updates = dict(zip(keys.tolist(), priorities.tolist(), strict=True))
        with _translate_connection_errors():
            server.call_with_timeout(
                _TIMEOUT_SECONDS, lambda: self._client.mutate_priorities(_TABLE_NAME, updates)
            )

    def get_size(self) -> int:
        with _translate_connection_errors():
            table_info = self._client.server_info(timeout=_TIMEOUT_SECONDS)[_TABLE_NAME]
        return int(table_info.current_size) * self._sequences_per_item

    def save(self, directory: Path) -> None:
        self.get_size()  # Checks the connection, because `checkpoint` has no timeout.
        try:
            with suppress_stderr():
                Path(self._client.checkpoint()).rename(directory)
        except (RuntimeError, ValueError) as error:
            raise RunError(f"Reverb could not write its checkpoint: {error}") from error

    def close(self) -> None:
        with suppress_stderr():
            self._iterators_by_item_count.clear()
            self._keepalive_iterator = None
            self._writer.close()
        server.stop(self.server)
        shutil.rmtree(self._scratch_directory, ignore_errors=True)

    def _sample_items(self, item_count: int) -> Sample:
        iterators = self._iterators_by_item_count
        with _translate_connection_errors():
            if item_count in iterators:
                info, items = next(iterators[item_count])
            else:
                with suppress_stderr():
                    iterators[item_count] = iter(self._make_dataset(item_count, _TIMEOUT_MS))
                    info, items = next(iterators[item_count])
        sequences = view_as_records(np.asarray(memoryview(items)), self._dtype)
        keys = info.key.numpy().repeat(self._sequences_per_item)
        item_probabilities = info.probability.numpy().repeat(self._sequences_per_item)
        return Sample(sequences, keys, item_probabilities / self._sequences_per_item)

    def _make_dataset(self, item_count: int, timeout_ms: int) -> tf.data.Dataset:
        items = reverb.TrajectoryDataset(
            self._client.server_address,
            _TABLE_NAME,
            shapes=tf.TensorShape([self._item_bytes]),
            dtypes=tf.uint8,
            max_in_flight_samples_per_worker=item_count,
            num_workers_per_iterator=1,
            rate_limiter_timeout_ms=timeout_ms,
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return items.batch(item_count).prefetch(1).with_options(options)


def _concatenate_samples(first: Sample, second: Sample) -> Sample:
    data = np.concatenate([view_as_bytes(first.sequences), view_as_bytes(second.sequences)])
    return Sample(
        view_as_records(data, first.sequences.dtype),
        np.concatenate([first.keys, second.keys]),
        np.concatenate([first.probabilities, second.probabilities]),
    )


@contextlib.contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except (*server.CONNECTION_ERRORS, StopIteration) as error:
        raise RunError(
            f"The Reverb replay server disconnected or timed out after {_TIMEOUT_SECONDS} s."
        ) from error
