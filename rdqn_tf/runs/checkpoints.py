"""Writes checkpoints atomically, and verifies them on load.

Each is a numbered directory, written under a temporary name and then renamed. It holds
`state.json`, the arrays that this refers to, the replay buffer, and a checksum of each file.
"""

from __future__ import annotations

import json
import shutil
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rdqn_tf.runs import migrations
from rdqn_tf.utils import files
from rdqn_tf.utils.errors import RunError, UsageError

REVERB_DIRECTORY = ".reverb"  # Where a Reverb server writes, inside `checkpoints/`.
_PARTIAL_DIRECTORY = ".partial"
_MAX_CHECKPOINTS = 2
_MANIFEST = "manifest.json"


class Checkpoint(NamedTuple):
    """A checkpoint whose files match their checksums."""

    path: Path
    state: dict[str, Any]

    @property
    def replay_directory(self) -> Path:
        """The directory that the replay storage wrote."""
        return self.path / "replay"


def save_checkpoint(
    directory: Path,
    state: dict[str, Any],
    save_replay: Callable[[Path], None],
    replace: bool = False,
) -> None:
    """Adds a checkpoint, and then deletes the oldest.

    Args:
        directory: The run's `checkpoints/`.
        state: JSON values, arrays and bytes, in any nest of dicts and lists.
        save_replay: Writes the replay buffer into the directory that it is given.
        replace: Deletes the newest instead of the oldest, for a checkpoint of the same step.
    """
    existing_paths = list_checkpoints(directory)
    number = int(existing_paths[-1].name) + 1 if existing_paths else 1
    partial_path = directory / _PARTIAL_DIRECTORY
    shutil.rmtree(partial_path, ignore_errors=True)
    try:
        partial_path.mkdir(parents=True)
        _write_state(partial_path, state)
        save_replay(partial_path / "replay")
        (partial_path / _MANIFEST).write_text(json.dumps(_compute_checksums(partial_path)))
        for path in (*partial_path.rglob("*"), partial_path):
            files.sync_to_disk(path)
        partial_path.rename(directory / f"{number:06d}")
        files.sync_to_disk(directory)
    except OSError as error:
        raise RunError(f"Could not write a checkpoint in {directory}: {error}") from error
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)
    for path in existing_paths[-1:] if replace else existing_paths[: 1 - _MAX_CHECKPOINTS]:
        shutil.rmtree(path.rename(partial_path))


def load_latest_checkpoint(directory: Path) -> Checkpoint | None:
    """Returns the newest intact checkpoint, or None if there is none. Reports damaged ones."""
    paths = list_checkpoints(directory)
    for path in reversed(paths):
        try:
            expected = json.loads((path / _MANIFEST).read_bytes())
            # A file manager may have added files of its own.
            if expected and expected.items() <= _compute_checksums(path).items():
                return Checkpoint(path, migrations.migrate_state(_read_state(path)))
        except (AttributeError, OSError, ValueError):
            pass
        print(f"The checkpoint {path} is damaged, and is skipped.", file=sys.stderr)
    if paths:
        raise UsageError(f"Every checkpoint in {directory} is damaged. Start in a new --root_dir.")
    return None


def remove_partial_checkpoints(directory: Path, restored: Checkpoint | None) -> None:
    """Deletes what a killed process left, and renames any damaged checkpoint after `restored`."""
    for name in (_PARTIAL_DIRECTORY, REVERB_DIRECTORY):
        shutil.rmtree(directory / name, ignore_errors=True)
    for path in list_checkpoints(directory):
        if restored and path.name > restored.path.name:
            shutil.rmtree(directory / "damaged", ignore_errors=True)
            path.rename(directory / "damaged")


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the checkpoints' directories, oldest first."""
    return sorted(path for path in directory.glob("[0-9]" * 6) if path.is_dir())


def _compute_checksums(directory: Path) -> dict[str, int]:
    checksums = {}
    for path in directory.rglob("*"):
        if path.is_file() and path.name != _MANIFEST and not path.name.startswith("."):
            with open(path, "rb") as file:
                checksum = 0
                while block := file.read(2**20):
                    checksum = zlib.crc32(block, checksum)
            checksums[path.relative_to(directory).as_posix()] = checksum
    return checksums


def _write_state(directory: Path, state: dict[str, Any]) -> None:
    arrays: list[Any] = []

    def encode_array(value: Any) -> dict[str, int]:
        is_bytes = isinstance(value, bytes)
        arrays.append(np.frombuffer(value, np.uint8) if is_bytes else value)
        return {"$bytes" if is_bytes else "$array": len(arrays) - 1}

    (directory / "state.json").write_text(json.dumps(state, default=encode_array))
    np.savez(directory / "arrays.npz", *arrays)


def _read_state(directory: Path) -> dict[str, Any]:
    with np.load(directory / "arrays.npz") as arrays:

        def decode_array(item: dict[str, Any]) -> Any:
            if "$bytes" in item:
                return arrays[f"arr_{item['$bytes']}"].tobytes()
            return arrays[f"arr_{item['$array']}"] if "$array" in item else item

        return dict(json.loads((directory / "state.json").read_bytes(), object_hook=decode_array))
