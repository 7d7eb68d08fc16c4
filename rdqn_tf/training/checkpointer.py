"""The hook that saves and restores the state of a run's components."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from rdqn_tf.replay.storage import ReplayStorage
from rdqn_tf.runs import checkpoints
from rdqn_tf.training.hooks import TrainingHook


class Checkpointable(Protocol):
    """A component whose state a checkpoint stores."""

    def get_state(self) -> dict[str, Any]:
        """Returns a nest of JSON values, arrays and bytes."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores a result of `get_state`."""


class Checkpointer(TrainingHook):
    """Saves the named `components` and the replay `storage` every `interval` seconds."""

    def __init__(
        self,
        directory: Path,
        components: Mapping[str, Checkpointable],
        storage: ReplayStorage,
        interval: float,
    ) -> None:
        self._directory, self._components = directory, components
        self._storage, self._interval = storage, interval
        self._last_save_time = time.monotonic()

    @property
    def has_checkpoint(self) -> bool:
        """Whether the run has a checkpoint on disk."""
        return bool(checkpoints.list_checkpoints(self._directory))

    def should_pause(self) -> bool:
        return time.monotonic() - self._last_save_time >= self._interval

    def between_steps(self) -> None:
        if self.should_pause():
            self.save()

    def save(self, replace: bool = False) -> None:
        """Writes a checkpoint. `replace` is as in `save_checkpoint`."""
        state = {name: component.get_state() for name, component in self._components.items()}
        checkpoints.save_checkpoint(self._directory, state, self._storage.save, replace)
        self._last_save_time = time.monotonic()

    def restore(self, state: dict[str, Any]) -> None:
        """Restores each component. The storage must have been opened from the same checkpoint."""
        for name, component in self._components.items():
            component.set_state(state[name])


class Stopwatch:
    """Measures the training time of a run, summed over all its resumptions."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    def get_elapsed_seconds(self) -> float:
        """Returns the training time so far."""
        return time.monotonic() - self._start_time

    def get_state(self) -> dict[str, Any]:
        return {"seconds": self.get_elapsed_seconds()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._start_time = time.monotonic() - state["seconds"]
