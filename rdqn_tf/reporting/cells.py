"""Formats the values of a table as the text that its HTML, Markdown and LaTeX versions share."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rdqn_tf.reporting.labels import get_display_text
from rdqn_tf.reporting.statistics import Estimate


class BestEstimate(Estimate):
    """The best estimate of its column, which is displayed in bold."""


class Cell(NamedTuple):
    """A formatted table cell: text, or a number with an optional confidence interval."""

    text: str
    interval: str = ""
    is_number: bool = False
    is_best: bool = False


def format_cells(table: list[dict[str, Any]]) -> tuple[list[str], list[tuple[Cell, ...]]]:
    """Returns the header and the rows. The estimates in a column share a number of decimals."""
    columns = []
    for column in table[0]:
        values = [row[column] for row in table]
        magnitudes = [abs(value.value) for value in values if isinstance(value, Estimate)]
        decimals = _choose_decimals(max(filter(math.isfinite, magnitudes), default=0))
        columns.append([_format_cell(value, decimals) for value in values])
    return list(map(_format_single_line, table[0])), list(zip(*columns, strict=True))


def _choose_decimals(max_magnitude: float) -> int:
    if 0 < max_magnitude < 0.1:
        return min(1 - math.floor(math.log10(max_magnitude)), 8)
    return 0 if max_magnitude >= 2000 else 1 if max_magnitude >= 20 else 2


def _format_cell(value: Any, decimals: int) -> Cell:
    if not isinstance(value, Estimate):
        return Cell(_format_single_line(value), is_number=not isinstance(value, str))
    text, _, interval = value.format_with_interval(decimals).replace("-", "−").partition(" ")
    return Cell(text, interval, is_number=True, is_best=isinstance(value, BestEstimate))


def _format_single_line(value: Any) -> str:
    return " ".join(get_display_text(value).split())
