"""Publication-quality plots. Series differ in line style and marker too, for grayscale print."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from rdqn_tf.reporting.labels import get_display_text
from rdqn_tf.reporting.statistics import Estimate
from rdqn_tf.reporting.tables import Table

# The colorblind-safe Okabe-Ito palette, with gray instead of yellow.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_LINE_STYLES = ("-", "--", "-.", ":", (0, (6, 1)))
_MARKERS = "os^Dv*P"
_MAX_HEIGHT_INCHES = 100
MAX_LINE_COUNT = len(_COLORS)
RC_PARAMS: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A "$" in a user-supplied name is literal.
}


class Series(NamedTuple):
    """A line with a confidence band. `x` and each field of `y` have the shape [points]."""

    label: str
    x: Any
    y: Estimate


def assign_panels(series: Sequence[Series]) -> dict[str, list[Series]]:
    """Returns one panel with all series, or one panel each if they exceed `MAX_LINE_COUNT`."""
    if len(series) <= MAX_LINE_COUNT:
        return {"": list(series)}
    return {line.label: [line._replace(label="")] for line in series}


@matplotlib.rc_context(RC_PARAMS)
def plot_lines(
    title: str,
    panels: Mapping[Any, Sequence[Series]],
    x_label: str,
    y_label: str,
    reference: Series | None = None,
    share_axes: bool = True,
    mark_all_points: bool = False,
) -> Figure:
    """Returns a grid of line plots with a shared legend.

    Args:
        title: The title of the figure.
        panels: The series of each panel, by panel title. Equal labels get equal styles.
        x_label: The label of the bottom row's x-axes.
        y_label: The label of the first column's y-axes.
        reference: A series to repeat in every panel as a thin dashed line.
        share_axes: Whether all panels have the same axis limits.
        marks_points: Whether every data point has a marker.
    """
    column_count = min(len(panels), 4 if len(panels) > 9 else 2 if len(panels) == 4 else 3)
    row_count = math.ceil(len(panels) / column_count)
    labels = list(dict.fromkeys(series.label for panel in panels.values() for series in panel))
    width = max(2.3 * column_count + 0.6, 6.0)
    max_label_length = max((len(get_display_text(label)) for label in labels), default=0)
    legend_column_count = max(int(width / (0.8 + 0.07 * max_label_length)), 1)
    legend_height = 0.2 * math.ceil(len(labels) / legend_column_count)
    height = (1.85 if row_count > 1 else 2.6) * row_count + 0.9 + legend_height
    figure = Figure((width, min(height, _MAX_HEIGHT_INCHES)), layout="constrained")
    grid = figure.subplots(
        row_count, column_count, sharex=share_axes, sharey=share_axes, squeeze=False
    ).ravel()
    handles = {}
    for axes, (panel_title, panel) in zip(grid, panels.items(), strict=False):
        axes.set_title(get_display_text(panel_title))
        for series in (series for series in panel if len(series.x)):
            stride = 1 if mark_all_points else len(series.x) // 6 + 1 if len(panel) > 1 else None
            handles[series.label] = _draw_series(axes, series, labels.index(series.label), stride)
        if reference:
            (handles[reference.label],) = axes.plot(
                reference.x, reference.y.value, "--", color="0.35", linewidth=1
            )
    for index in range(len(panels), len(grid)):
        grid[index].remove()
        grid[index - column_count].tick_params(labelbottom=True)
    for axes in figure.axes[::column_count]:
        axes.set_ylabel(y_label)
    for axes in figure.axes[-column_count:]:
        axes.set_xlabel(x_label)
    figure.suptitle(get_display_text(title))
    if legend_labels := [label for label in handles if label]:
        figure.legend(
            [handles[label] for label in legend_labels],
            list(map(get_display_text, legend_labels)),
            loc="outside lower center",
            ncols=legend_column_count,
        )
    return figure


@matplotlib.rc_context(RC_PARAMS)
def plot_intervals(
    title: str,
    table: Table,
    columns: Sequence[str],
    reference_values: Mapping[str, float] | None = None,
) -> tuple[Figure, ...]:
    """Plots point estimates with their confidence intervals, with one row per rule.

    Args:
        title: The title of the figure.
        table: Has the column "rule", and an `Estimate` in each of `columns`.
        columns: Each gets a panel, unless all its estimates are NaN.
        reference_values: The position of a dashed vertical line, by column.

    Returns:
        A tuple of one figure, or an empty tuple if there is no panel.
    """
    columns = [name for name in columns if any(np.isfinite(row[name].value) for row in table)]
    if not columns:
        return ()
    labels = [get_display_text(row["rule"]) for row in table]
    width = 1.9 * len(columns) + 0.07 * max(map(len, labels)) + 0.6
    height = min(0.24 * len(labels) + 1.2, _MAX_HEIGHT_INCHES)
    figure = Figure((width, height), layout="constrained")
    grid = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(grid, columns, strict=True):
        value, low, high = np.array([row[column] for row in table], float).T
        axes.hlines(range(len(labels)), low, high, color=_COLORS[0], linewidth=2, alpha=0.55)
        axes.plot(value, range(len(labels)), "o", color=_COLORS[0], markersize=4)
        axes.set_xlabel(get_display_text(column))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
        if reference_values and column in reference_values:
            axes.axvline(reference_values[column], color="0.35", linestyle="--", linewidth=1)
    grid[0].set_yticks(range(len(labels)), labels)
    grid[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.suptitle(get_display_text(title))
    return (figure,)


@matplotlib.rc_context(RC_PARAMS)
def save_figure(figure: Figure, stem: Path, suffixes: Sequence[str] = ("png", "pdf")) -> None:
    """Writes `figure` to `stem`.SUFFIX for each suffix."""
    for suffix in suffixes:
        figure.savefig(f"{stem}.{suffix}", dpi=130)
        figure.set_layout_engine(None)  # Reuses the layout, which costs a third of each save.


def _draw_series(axes: Any, series: Series, style_index: int, marker_stride: int | None) -> Any:
    """Draws a line with its confidence band, and returns the legend handle."""
    color = _COLORS[style_index % len(_COLORS)]
    has_markers = marker_stride or len(series.x) == 1
    (line,) = axes.plot(
        series.x,
        series.y.value,
        color=color,
        linestyle=_LINE_STYLES[style_index % len(_LINE_STYLES)],
        linewidth=1.4,
        marker=_MARKERS[style_index % len(_MARKERS)] if has_markers else None,
        markersize=4,
        markevery=marker_stride,
    )
    axes.fill_between(series.x, series.y.low, series.y.high, color=color, alpha=0.15, linewidth=0)
    if not isinstance(series.x[0], str):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if max(series.x) >= 1000:
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    return line
