"""Manages the global random generators of NumPy and Python, which many environments use."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


def set_seed(value: int) -> None:
    """Seeds both generators."""
    random.seed(value)
    np.random.seed(value % 2**32)


def get_state() -> dict[str, Any]:
    """Returns the state of both generators. Checkpoints store it under these keys."""
    version, words, next_gaussian = random.getstate()
    python_state = {"version": version, "words": np.array(words), "spare": next_gaussian}
    return {"python": python_state, "numpy": np.random.get_state(legacy=False)}


def set_state(state: dict[str, Any]) -> None:
    """Restores both generators from the result of `get_state`."""
    python_state = state["python"]
    words = tuple(python_state["words"].tolist())
    random.setstate((python_state["version"], words, python_state["spare"]))
    np.random.set_state(state["numpy"])


@contextlib.contextmanager
def preserve_state() -> Iterator[None]:
    """Restores the state of both generators when the block exits."""
    original_state = get_state()
    try:
        yield
    finally:
        set_state(original_state)
