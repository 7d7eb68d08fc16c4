"""The files of a run directory, and its format version. It does not import TensorFlow."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rdqn_tf.config import gin_files
from rdqn_tf.config.compatibility import FORMAT_VERSION as FORMAT_VERSION
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.runs import checkpoints, migrations
from rdqn_tf.utils import files
from rdqn_tf.utils.errors import UsageError


class RunDirectory:
    """The paths inside a run directory, which need not exist yet."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.gin"
        self.episodes = self.path / "episodes.csv"
        self.metrics = self.path / "metrics.csv"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy"
        self.best_policy = self.path / "best_policy"
        self.summary_file = self.path / "summary.json"
        self._manifest_file = self.path / "format.json"

    @classmethod
    def create_in_runs_directory(cls, title: str) -> RunDirectory:
        """Creates a new directory under `runs/`, named after `title` and the current time."""
        name = re.sub(r"[^\w.-]+", "_", title)
        stem = f"runs/{name}_{datetime.datetime.now():%Y%m%d_%H%M%S}"
        for attempt in itertools.count(1):
            path = Path(stem if attempt == 1 else f"{stem}_{attempt}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                continue
            except OSError as error:
                message = f"Cannot create {path}: {error.strerror}. Pass --root_dir."
                raise UsageError(message) from None
        return cls(path)

    def contains_run(self) -> bool:
        """Returns True for a run and False for a new or empty directory, and raises otherwise."""
        manifest = read_manifest(self._manifest_file)
        if manifest and self.config.is_file():
            return True
        if not (manifest and "spaces" in manifest):  # Otherwise a run was killed as it started.
            files.check_empty_directory(self.path, "a run")
        return False

    def require_run(self) -> None:
        """Raises unless the directory contains a run."""
        if not self.config.is_file() or not self.contains_run():
            raise UsageError(f"{self.path} is not a run: it has no config.gin.")

    def read_first_format(self) -> int:
        """Returns the format in which the run started, whose defaults it keeps."""
        return get_first_format(read_manifest(self._manifest_file))

    def read_statements(self) -> list[Statement]:
        """Returns the stored configuration, after the defaults of its first format."""
        stored = gin_files.read_file(self.config.resolve())
        return [*migrations.get_format_defaults(self.read_first_format()), *stored]

    def read_spaces(self) -> dict[str, str] | None:
        """Returns the stored result of `EnvSpec.describe`, which format 1 lacks."""
        return self.read_env_record().get("spaces")

    def read_env_record(self) -> dict[str, Any]:
        """Returns what `write_env_record` stored. Earlier formats lack some of its keys."""
        return read_manifest(self._manifest_file) or {}

    def write_env_record(self, record: dict[str, Any], first_format: int) -> None:
        """Stores a result of `RunEnvs.describe`."""
        write_manifest(self._manifest_file, first_format, **record)

    def initialize(
        self, statements: Sequence[Statement], env_record: dict[str, Any], first_format: int
    ) -> None:
        """Writes the configuration of a new or extended run, and marks the run as unfinished."""
        self.summary_file.unlink(missing_ok=True)
        self.write_env_record(env_record, first_format)
        for statement in statements:
            if statement.payload:
                statement.payload.save_for_macro(self.config, statement.key)
        files.write_atomically(self.config, gin_files.format_statements(statements))

    def read_summary(self) -> dict[str, Any] | None:
        """Returns `summary.json`, or None if the run is unfinished."""
        if not self.summary_file.is_file():
            return None
        summary = files.read_json(self.summary_file)
        return None if migrations.is_summary_outdated(summary, self.read_statements) else summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Writes `summary.json`, which marks the run as finished."""
        files.write_json(self.summary_file, {"format_version": FORMAT_VERSION, **summary})

    def load_unfinished_checkpoint(self) -> checkpoints.Checkpoint | None:
        """Returns the checkpoint with the latest weights, or None if `policy/` has them."""
        if self.read_summary():
            return None
        checkpoint = checkpoints.load_latest_checkpoint(self.checkpoints)
        if checkpoint is None and not files.find_directory(self.policy).exists():
            raise UsageError(f"{self.path} has no checkpoint yet.")
        return checkpoint


def read_statements(
    gin_paths: Sequence[str | Path], bindings: Sequence[str], root_dir: Path | str | None = None
) -> list[Statement]:
    """Calls `gin_files.read_config` with the defaults of the run that is resumed or repeated."""
    run_paths = [Path(path).parent for path in gin_paths if Path(path).name == "config.gin"]
    run_paths += [Path(root_dir)] if root_dir else []
    versions = (RunDirectory(path).read_first_format() for path in run_paths)
    defaults = migrations.get_format_defaults(min(versions, default=FORMAT_VERSION))
    return gin_files.read_config(gin_paths, bindings, defaults)


def read_manifest(path: Path) -> dict[str, Any] | None:
    """Returns a file of `write_manifest`, or None if it is missing or another program's."""
    manifest: dict[str, Any] = {}
    with contextlib.suppress(OSError, UsageError):
        manifest = files.read_json(path)
    version = manifest.get("format_version")
    if type(version) is not int:
        return None
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path.parent} has format {version}, and this version reads formats up to "
            f"{FORMAT_VERSION}. Upgrade rdqn_tf to open it."
        )
    return manifest


def write_manifest(path: Path, first_format: int, /, **content: Any) -> None:
    """Writes the JSON file that identifies the directory of a run, a sweep or a search."""
    versions = {"format_version": FORMAT_VERSION, "first_format": first_format}
    files.write_json(path, {**versions, **content})


def get_first_format(manifest: dict[str, Any] | None) -> int:
    """Returns the format in which a run, sweep or search started. A new one has no manifest."""
    return manifest.get("first_format", manifest["format_version"]) if manifest else FORMAT_VERSION
