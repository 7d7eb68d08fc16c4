"""Starts worker processes without importing the user's script."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator


@contextlib.contextmanager
def hide_main_module() -> Iterator[None]:
    """Prevents processes that are spawned in the block from importing `__main__`.

    A script then needs no `if __name__ == "__main__"` guard. Its classes and functions reach the
    workers by value, through cloudpickle.
    """
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
