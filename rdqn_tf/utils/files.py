"""Atomic file writes, and validation and locking of output directories."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from rdqn_tf.utils.errors import UsageError

_LOCK_FILE_NAME = ".lock"


def check_empty_directory(path: Path, expected_content: str) -> None:
    """Raises unless `path` can be created, or is a writable directory with only hidden files.

    Args:
        path: The output directory.
        expected_content: Describes what the caller would also have accepted, such as "a run".
    """
    existing_path = next(filter(os.path.exists, (path, *path.absolute().parents)))
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise UsageError(f"Cannot write to {path}: {existing_path} is not a writable directory.")
    if existing_path == path and any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise UsageError(
            f"{path} is not {expected_content} and is not empty. Choose another directory."
        )


@contextlib.contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Creates a directory and locks it exclusively until the block or the process exits."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / _LOCK_FILE_NAME).acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(f"{path} is in use by another process.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
    with lock:
        yield


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replaces a file atomically, so that a crash leaves either the old content or the new."""
    temporary_path = path.with_name(f".{path.name}.partial")
    temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
    sync_to_disk(temporary_path)
    temporary_path.replace(path)


def replace_directory(source: Path, target: Path) -> None:
    """Renames `source` to `target`. After a crash, `find_directory` returns a complete version."""
    backup_path = _get_backup_path(target)
    if target.exists():
        shutil.rmtree(backup_path, ignore_errors=True)
        target.rename(backup_path)
    source.rename(target)
    shutil.rmtree(backup_path, ignore_errors=True)


def find_directory(path: Path) -> Path:
    """Returns `path`, or its backup if a crash interrupted `replace_directory`."""
    backup_path = _get_backup_path(path)
    return backup_path if backup_path.exists() and not path.exists() else path


def _get_backup_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def sync_to_disk(path: Path) -> None:
    """Flushes a file's content or a directory's entries to the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes a JSON object atomically."""
    write_atomically(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or raises a `UsageError` if it cannot be parsed."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def escape_spreadsheet_text(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
