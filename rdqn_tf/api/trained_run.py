"""`TrainedRun`, which `learn` returns, and `load`."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rdqn_tf.inference import loading
from rdqn_tf.inference.policy import Policy
from rdqn_tf.runs import checkpoints
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.utils import files

if TYPE_CHECKING:
    import pandas as pd

_COPY_ORDER = {"config.gin": 1, "summary.json": 2}  # Their presence marks a run's state.


class TrainedRun:
    """A run with its policy and logs, as `learn` and `load` return it.

    Attributes:
        policy: The final greedy policy.
        summary: `summary.json`. For an unfinished run it holds only `env_steps`.
        is_finished: False after an interrupt.
        root_dir: The run directory, or None if the run was given none.
    """

    def __init__(
        self,
        directory: RunDirectory,
        policy: Policy,
        load_best_policy: Callable[[], Policy],
        step_count: int | None,
        is_temporary: bool = False,
    ) -> None:
        self.policy, self._load_best_policy = policy, load_best_policy
        summary = directory.read_summary()
        self.is_finished = summary is not None
        self.summary: dict[str, Any] = summary or {"env_steps": step_count}
        self.root_dir = None if is_temporary else directory.path.absolute()
        self._csv_contents = {
            path.name: path.read_bytes() for path in (directory.episodes, directory.metrics)
        }
        if is_temporary:
            # A replay buffer may be large, so the files go to an unnamed file and not to memory.
            self._archive = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._archive.close)
            for older_checkpoint in checkpoints.list_checkpoints(directory.checkpoints)[:-1]:
                shutil.rmtree(older_checkpoint)
            with zipfile.ZipFile(self._archive, "w", strict_timestamps=False) as archive:
                for name in _list_files(directory.path):
                    archive.write(directory.path / name, name)

    @cached_property
    def best_policy(self) -> Policy:
        """The policy with the highest evaluation score during the run."""
        return self._load_best_policy()

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each training episode: `step`, `return`, `length` and the scalars of `info`."""
        return self._read_table("episodes.csv")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each logged metric: `step`, `name` and `value`."""
        return self._read_table("metrics.csv")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a run directory that `load` and the commands open.

        Args:
            folder: A directory that is new or empty.
        """
        path = Path(folder).expanduser().absolute()
        if self.root_dir and path.resolve() == self.root_dir.resolve():
            return
        files.check_empty_directory(path, "a new directory")
        with files.lock_directory(path):
            if self.root_dir:
                for name in _list_files(self.root_dir):
                    (path / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self.root_dir / name, path / name)
            else:
                with zipfile.ZipFile(self._archive) as archive:
                    archive.extractall(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the path, so that an exception that holds a run can leave a worker process."""
        if self.root_dir is None:
            raise TypeError("A run without a root_dir cannot be pickled. Call run.save(path).")
        return load, (self.root_dir,)

    def __repr__(self) -> str:
        steps, score = self.summary["env_steps"], self.summary.get("eval_return")
        state = "unfinished" if score is None else f"{steps:,} steps, mean return {score:.5g}"
        cap = ", with capped episodes" if self.summary.get("eval_capped_episodes") else ""
        return f"<TrainedRun: {state}{cap}>"

    def _read_table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        return pd.read_csv(io.BytesIO(self._csv_contents[name]))


def load(folder: str | os.PathLike[str]) -> TrainedRun:
    """Loads a finished or unfinished run.

    Args:
        folder: The run directory. Its files can execute code, so its source must be trusted.
    """
    directory = RunDirectory(Path(folder).expanduser().absolute())
    directory.require_run()
    policy, step = loading.load_policy(directory)
    return TrainedRun(directory, policy, lambda: loading.load_policy(directory, True).policy, step)


def _list_files(root: Path) -> list[Path]:
    """Returns a run's files in the order to copy them, without its lock and other hidden files."""
    names = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    visible = (name for name in names if not any(part.startswith(".") for part in name.parts))
    return sorted(visible, key=lambda name: _COPY_ORDER.get(name.name, 0))
