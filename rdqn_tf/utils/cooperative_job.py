"""Cooperative multitasking: a generator that advances while its thread would otherwise be idle."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Generic, TypeVar

from rdqn_tf.utils import global_random

Result = TypeVar("Result")


class CooperativeJob(Generic[Result]):
    """Runs a generator incrementally, with a private copy of the global random state.

    Neither the job's result nor the caller's random numbers depend on when the job advances.
    """

    def __init__(self, generator: Generator[None, None, Result]) -> None:
        self._generator, self._random_state = generator, global_random.get_state()
        self._exception: Exception | None = None  # `StopIteration` after a normal return.

    def advance(self, should_continue: Callable[[], bool]) -> None:
        """Steps the generator while `should_continue()` is true, and defers any exception."""
        if self._exception or not should_continue():
            return
        with self._use_private_random_state():
            while not self._exception and should_continue():
                try:
                    next(self._generator)
                except Exception as exception:
                    self._exception = exception

    def run_to_completion(self, check_for_stop: Callable[[], None]) -> Result:
        """Runs the generator to completion, and returns its value or raises its exception.

        Args:
            check_for_stop: Is called before each step, and may raise to interrupt the job.
        """

        def should_continue() -> bool:
            check_for_stop()
            return True

        self.advance(should_continue)
        assert self._exception
        if not isinstance(self._exception, StopIteration):
            raise self._exception
        result: Result = self._exception.value
        return result

    def close(self) -> None:
        """Cancels the job and releases the generator's resources."""
        with self._use_private_random_state():
            self._generator.close()

    @contextlib.contextmanager
    def _use_private_random_state(self) -> Iterator[None]:
        with global_random.preserve_state():
            global_random.set_state(self._random_state)
            yield
            self._random_state = global_random.get_state()
