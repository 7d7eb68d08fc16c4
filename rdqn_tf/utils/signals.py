"""Defers Ctrl-C and SIGTERM until the training loop can write a consistent checkpoint."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class StopRequested(KeyboardInterrupt):
    """Raised in response to a signal.

    Attributes:
        message: What a command prints before it exits.
    """

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__()
        self.signal_number = signal_number
        self.message = "Stopped."


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


class StopSignal:
    """Records a stop signal, for the training loop to poll.

    Args:
        on_second_interrupt: Called in the handler if Ctrl-C follows an earlier signal.

    Attributes:
        signal_number: The signal that was received, or 0.
    """

    def __init__(self, on_second_interrupt: Callable[[], None] = _raise_keyboard_interrupt) -> None:
        self._on_second_interrupt = on_second_interrupt
        self.signal_number = 0

    def is_set(self) -> bool:
        """Returns whether a signal has been received."""
        return self.signal_number != 0

    def raise_if_set(self) -> None:
        """Raises `StopRequested` if a signal has been received."""
        if self.is_set():
            raise StopRequested(self.signal_number)

    @contextlib.contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Handles SIGINT and SIGTERM inside the block. Only the main thread can do that."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        previous_handlers = {
            number: signal.signal(number, self._handle_signal)
            for number in (signal.SIGINT, signal.SIGTERM)
            # Python cannot restore a handler that a host program has installed from C.
            if is_main_thread and signal.getsignal(number) is not None
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _handle_signal(self, signal_number: int, _: Any) -> None:
        if self.is_set() and signal_number == signal.SIGINT:
            self._on_second_interrupt()
        self.signal_number = signal_number
