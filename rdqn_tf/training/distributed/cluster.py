"""Synchronizes the learners of a `multi_worker` cluster with their chief."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rdqn_tf.tf_compat.functions import convert_to_tensors
from rdqn_tf.utils.errors import RunError


class Cluster:
    """The chief broadcasts the inputs of each round, and then every worker runs it.

    Args:
        strategy: A `MultiWorkerMirroredStrategy`.
        run_round: Maps tensors to a round's result. The first tensor is its number of updates.
        noop_inputs: Arrays of the same shapes, with 0 updates.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        run_round: Callable[[list[tf.Tensor]], Any],
        noop_inputs: list[Any],
    ) -> None:
        def select_first_replica(words: tf.Tensor) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            is_first = tf.cast(context.replica_id_in_sync_group == 0, words.dtype)
            return context.all_reduce("SUM", words * is_first)

        def broadcast_words(words: tf.Tensor) -> tf.Tensor:
            results = strategy.run(select_first_replica, (words,))
            return strategy.experimental_local_results(results)[0]

        self._broadcast_words = tf.function(broadcast_words)
        self._run_round, self._noop_inputs = run_round, noop_inputs

    def broadcast_variables(self, variables: Sequence[tf.Variable]) -> None:
        """Assigns the chief's values on every worker. Every worker must call it."""
        values = self._broadcast_arrays([variable.numpy() for variable in variables])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def lead_round(self, inputs: list[tf.Tensor]) -> Any:
        """On the chief, runs a round together with the other workers."""
        self._broadcast_arrays([tensor.numpy() for tensor in inputs])
        with _translate_connection_errors():
            return self._run_round(inputs)

    def follow_chief(self) -> None:
        """On another worker, runs the chief's rounds until `release_followers` is called there."""
        while (inputs := self._broadcast_arrays(self._noop_inputs))[0] > 0:
            with _translate_connection_errors():
                self._run_round(convert_to_tensors(inputs))

    def release_followers(self) -> None:
        """Makes `follow_chief` return on the other workers."""
        self._broadcast_arrays(self._noop_inputs)

    def _broadcast_arrays(self, arrays: list[Any]) -> list[np.ndarray]:
        """Returns the chief's arrays, bit for bit. Every worker passes the same shapes."""
        dtype = np.dtype([("", array.dtype, array.shape) for array in arrays])
        words = np.zeros(-(-dtype.itemsize // 8), np.int64)
        words.view(np.uint8)[: dtype.itemsize].view(dtype)[0] = tuple(arrays)
        with _translate_connection_errors():
            words = self._broadcast_words(words).numpy()
        record = words.view(np.uint8)[: dtype.itemsize].view(dtype)
        return [record[name][0] for name in dtype.names or ()]


@contextlib.contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise RunError("Lost another worker. Restart all of them to resume.") from error
