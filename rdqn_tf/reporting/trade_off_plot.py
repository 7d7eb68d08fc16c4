"""Plots the trade-off between the contraction rate, the variance and the bias of rules."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rdqn_tf.reporting import plots
from rdqn_tf.reporting.statistics import Estimate
from rdqn_tf.reporting.tables import Table


def plot_trade_off(title: str, tables_by_rule: Mapping[str, Table]) -> Figure:
    """Plots contraction rate, variance and bias against λ, and variance against contraction rate.

    Args:
        title: The title of the figure.
        tables_by_rule: For each legend label, one row per λ with the columns of `trade_off.csv`.
    """

    def make_panel(x_column: str, *y_columns: str) -> list[plots.Series]:
        """Returns each rule's minimum of `y_columns` against `x_column`."""
        series = []
        for label, table in tables_by_rule.items():
            rows = sorted(table, key=lambda row: row["lambda_"])
            y = np.array([min(row[column] for column in y_columns) for row in rows])
            series.append(plots.Series(label, [row[x_column] for row in rows], Estimate(y, y, y)))
        return series

    panels = {
        "contraction rate (lower is faster; clipped at 1)": make_panel("lambda_", "contraction"),
        "target variance": make_panel("lambda_", "variance"),
        "fixed-point bias, to the nearer of Qπ and Q*": make_panel(
            "lambda_", "bias", "bias_optimal"
        ),
        "variance against contraction rate": make_panel("contraction", "variance"),
    }
    figure = plots.plot_lines(title, panels, "λ", "", share_axes=False, mark_all_points=True)
    figure.set_size_inches(figure.get_size_inches() * 1.25)
    contraction_axes, variance_axes, _, trade_off_axes = figure.axes
    trade_off_axes.set_xlabel("contraction rate", fontsize=plots.RC_PARAMS["font.size"])

    rows = [row for table in tables_by_rule.values() for row in table]
    # Without these limits, one rate far above 1 would compress all other curves.
    if contracting_rates := [row["contraction"] for row in rows if row["contraction"] < 1]:
        margin = (1 - min(contracting_rates)) / 10
        limits = (min(contracting_rates) - margin, 1 + margin)
        contraction_axes.set_ylim(limits)
        trade_off_axes.set_xlim(limits)
    variances = [row["variance"] for row in rows]
    if min(variances) > 0 and max(variances) > 10 * np.median(variances):
        for axes in (variance_axes, trade_off_axes):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    return figure
