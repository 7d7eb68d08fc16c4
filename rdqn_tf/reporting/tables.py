"""Writes tables as CSV, Markdown and LaTeX, escaping user-supplied text in each format."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from rdqn_tf.reporting import latex
from rdqn_tf.reporting.cells import BestEstimate, format_cells
from rdqn_tf.reporting.statistics import Estimate
from rdqn_tf.utils import files

Table = list[dict[str, Any]]  # Each row maps column names to a string, a number or an `Estimate`.

_MARKDOWN_SYNTAX = re.compile(r"[\\`*|<>&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")


def mark_best(table: Table, *columns: str, select_best: Callable[..., float] = max) -> None:
    """Replaces the best estimate of each column, and any tie, by a `BestEstimate`, in place."""
    for column in columns:
        values = [row[column].value for row in table if math.isfinite(row[column].value)]
        if len(values) < 2:
            continue
        for row in table:
            if math.isclose(row[column].value, select_best(values)):
                row[column] = BestEstimate(*row[column])


def drop_columns(table: Table, columns: Collection[str]) -> Table:
    """Returns a copy of `table` without `columns`."""
    return [{name: value for name, value in row.items() if name not in columns} for row in table]


def save_table(table: Table, stem: Path, omit_from_latex: Collection[str] = ()) -> None:
    """Writes `stem`.csv, `stem`.md and `stem`.tex, the last without columns `omit_from_latex`."""
    save_csv(table, Path(f"{stem}.csv"))
    Path(f"{stem}.md").write_text(format_markdown(table), encoding="utf-8")
    latex_source = latex.format_table(*format_cells(drop_columns(table, omit_from_latex)))
    Path(f"{stem}.tex").write_text(latex_source, encoding="utf-8")


def save_csv(table: Table, path: Path) -> None:
    """Writes a CSV file, with the columns "NAME", "NAME low" and "NAME high" for an estimate."""
    rows = [
        dict(field for name, value in row.items() for field in _format_csv_fields(name, value))
        for row in table
    ]
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def format_markdown(table: Table) -> str:
    """Returns `table` as a Markdown pipe table."""
    header, rows = format_cells(table)
    body = [[f"{cell.text} {cell.interval}".rstrip() for cell in row] for row in rows]
    return "".join(
        "| " + " | ".join(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text) for text in row) + " |\n"
        for row in (header, ["---"] * len(header), *body)
    )


def _format_csv_fields(column: str, value: Any) -> list[tuple[str, Any]]:
    """Returns the (column name, field) pairs of one table cell."""
    column = files.escape_spreadsheet_text(column)
    if isinstance(value, Estimate):
        numbers = zip((column, f"{column} low", f"{column} high"), value, strict=True)
        return [field for name, number in numbers for field in _format_csv_fields(name, number)]
    if isinstance(value, float):
        return [(column, "" if math.isnan(value) else f"{value:.7g}")]
    return [(column, files.escape_spreadsheet_text(value) if isinstance(value, str) else value)]
