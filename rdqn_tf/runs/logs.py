"""`episodes.csv`, `metrics.csv` and TensorBoard's events.

A checkpoint records the length of each file, and resuming truncates them to it, so that no step
is missing or written twice.
"""

from __future__ import annotations

import csv
import os
import textwrap
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

from rdqn_tf.runs.episodes import EpisodeFile
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.utils import files


class Logs:
    """Appends to a run's logs. `state` is a result of `get_state`, or None for a new run."""

    def __init__(self, directory: RunDirectory, state: dict[str, Any] | None) -> None:
        self._directory = directory
        directory.tensorboard.mkdir(exist_ok=True)
        sizes = state["sizes"] if state else {}
        for path in (*self._list_appended_files(), directory.episodes):
            if path.name in sizes and path.exists():
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            elif path != directory.episodes or not state:
                path.unlink(missing_ok=True)
        self.episodes = EpisodeFile(directory.episodes, state["episodes"] if state else 0)
        self._metrics_file = open(directory.metrics, "a", newline="", encoding="utf-8")  # noqa: SIM115
        self._metrics_writer = csv.writer(self._metrics_file, lineterminator="\n")
        if not self._metrics_file.tell():
            self._metrics_writer.writerow(["step", "name", "value"])
        name = f"events.out.tfevents.{time.time_ns()}"
        self._event_writer = tf.io.TFRecordWriter(str(directory.tensorboard / name))
        self._write_event(file_version="brain.Event:2")
        if not state:
            self._write_text("configuration", directory.config.read_text(encoding="utf-8"))

    def write_scalars(self, step: int, metrics: dict[str, float]) -> None:
        """Writes to TensorBoard and to `metrics.csv`."""
        self._metrics_writer.writerows(
            (step, name, f"{value:.6g}") for name, value in metrics.items()
        )
        values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._write_event(step=step, summary={"value": values})
        self._flush_files()

    def get_state(self) -> dict[str, Any]:
        """Syncs the logs to disk, and returns their lengths."""
        self._flush_files()
        for path in (*self._list_appended_files(), self._directory.episodes):
            files.sync_to_disk(path)
        sizes = {path.name: path.stat().st_size for path in self._list_appended_files()}
        return {"sizes": sizes, "episodes": self.episodes.row_count}

    def set_state(self, state: dict[str, Any]) -> None:
        """Does nothing, since the constructor has truncated the files."""

    def close(self) -> None:
        """Closes the files."""
        for file in (self.episodes, self._metrics_file, self._event_writer):
            file.close()

    def _list_appended_files(self) -> list[Path]:
        return [self._directory.metrics, *self._directory.tensorboard.glob("events.out.tfevents.*")]

    def _flush_files(self) -> None:
        for file in (self.episodes, self._metrics_file, self._event_writer):
            file.flush()

    def _write_text(self, tag: str, text: str) -> None:
        value = {
            "tag": tag,
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": tf.make_tensor_proto(textwrap.indent(text, "    ")),  # A Markdown code block.
        }
        self._write_event(summary={"value": [value]})

    def _write_event(self, **fields: Any) -> None:
        self._event_writer.write(
            tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString()
        )
