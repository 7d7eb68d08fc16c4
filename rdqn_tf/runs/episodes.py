"""`episodes.csv`: a row for each training episode, and a column for each scalar in its `info`."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

from rdqn_tf.envs.vector import Episode
from rdqn_tf.runs.info_names import FIXED_COLUMNS, name_info_column
from rdqn_tf.utils import files

_MAX_INFO_COLUMNS = 64


def read_column(path: Path, name: str) -> list[float]:
    """Returns one of `FIXED_COLUMNS`. A killed run may lack the file, or part of a row."""
    index, rows = FIXED_COLUMNS.index(name), itertools.islice(_read_rows(path), 1, None)
    return [float(row[index]) for row in rows if len(row) >= len(FIXED_COLUMNS) and row[index]]


def read_return_range(path: Path) -> tuple[float, float] | None:
    """Returns the lowest and highest training return, or None if no episode has ended."""
    returns = read_column(path, "return")
    return (min(returns), max(returns)) if returns else None


def _read_rows(path: Path) -> Iterator[list[str]]:
    if path.exists():
        with open(path, newline="", encoding="utf-8") as file:
            yield from csv.reader(file)


class EpisodeFile:
    """Appends to the file, and rewrites it when an episode adds a column.

    Args:
        path: The file.
        row_count: The number of existing rows to keep, or None to keep them all.
    """

    def __init__(self, path: Path, row_count: int | None) -> None:
        self._path = path
        header, *rows = list(_read_rows(path)) or [FIXED_COLUMNS]
        self._header, self.row_count = list(header), len(rows[:row_count])
        self._rewrite_file(rows[:row_count])

    def add(self, step: int, episode: Episode) -> dict[str, float]:
        """Appends an episode that ended at `step`. Returns its scalars that have a column."""
        info = {name_info_column(name): value for name, value in episode.info.items()}
        free_count = len(FIXED_COLUMNS) + _MAX_INFO_COLUMNS - len(self._header)
        if new_columns := [name for name in info if name not in self._header][:free_count]:
            self._file.close()
            self._header += new_columns
            self._rewrite_file(list(_read_rows(self._path))[1:])
        info_values = (info.get(name, "") for name in self._header[len(FIXED_COLUMNS) :])
        self._writer.writerow([step, episode.total_reward, episode.length, *info_values])
        self.row_count += 1
        return {
            name: x for name, x in episode.info.items() if name_info_column(name) in self._header
        }

    def read_returns_after(self, step: float) -> list[float]:
        """Returns the return of each episode that ended after `step`."""
        self.flush()
        steps, returns = (read_column(self._path, name) for name in ("step", "return"))
        return [value for end, value in zip(steps, returns, strict=True) if end > step]

    def flush(self) -> None:
        """Lets other processes read every row so far."""
        self._file.flush()

    def close(self) -> None:
        """Closes the file."""
        self._file.close()

    def _rewrite_file(self, rows: list[list[str]]) -> None:
        text, width = io.StringIO(), len(self._header)
        padded = (row + [""] * (width - len(row)) for row in rows)
        csv.writer(text, lineterminator="\n").writerows([self._header, *padded])
        files.write_atomically(self._path, text.getvalue())
        self._file = open(self._path, "a", newline="", encoding="utf-8")  # noqa: SIM115
        self._writer = csv.writer(self._file, lineterminator="\n")
