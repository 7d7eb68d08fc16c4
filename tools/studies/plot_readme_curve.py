"""Plots the README's learning curves from a sweep report's `TASK_curves.csv`.

docs/results.md gives the sweep command that produces the CSV file.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).resolve().parents[2] / "docs"
# Each rule's label, color and line style. The colors are distinguishable with color blindness.
RULE_STYLES = {
    "retrace": ("Retrace(λ)", "#0072B2", "-"),
    "peng": ("Peng's Q(λ)", "#D55E00", "--"),
    "dqn": ("One-step DQN", "#555555", "-."),
}


def plot_learning_curves(curves: pd.DataFrame) -> Figure:
    """Plots each rule's mean training return and its confidence band.

    Args:
        curves: One row per rule and step, with the columns `rule`, `step`, `mean`, `low`, `high`.
    """
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for rule, (label, color, line_style) in RULE_STYLES.items():
        curve = curves[curves["rule"] == rule]
        axes.plot(curve["step"], curve["mean"], line_style, color=color, label=label)
        axes.fill_between(curve["step"], curve["low"], curve["high"], color=color, alpha=0.15, lw=0)
    axes.set(xlabel="Environment steps", ylabel="Training return")
    axes.set(xlim=(0, curves["step"].max()), ylim=(0, None))
    axes.set_title("CartPole-v1, default hyperparameters", loc="left")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="upper left", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, default=DOCS_DIRECTORY / "results/readme_curve.csv")
    parser.add_argument("--output", type=Path, default=DOCS_DIRECTORY / "figures/readme_curve.png")
    flags = parser.parse_args()
    plot_learning_curves(pd.read_csv(flags.input)).savefig(flags.output, dpi=130)


if __name__ == "__main__":
    main()
