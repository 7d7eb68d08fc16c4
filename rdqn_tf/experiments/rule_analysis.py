"""Analyzes every variant of a grid on a tabular MDP, and saves the table and the plot."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from rdqn_tf import returns
from rdqn_tf.analysis import tabular_mdp, trade_off
from rdqn_tf.analysis.return_operator import ReturnOperator
from rdqn_tf.config import run_config
from rdqn_tf.experiments.sweeps import Grid, Variant
from rdqn_tf.reporting import labels, plots, tables
from rdqn_tf.reporting.results import format_setting
from rdqn_tf.reporting.tables import Table
from rdqn_tf.reporting.trade_off_plot import plot_trade_off
from rdqn_tf.utils import files
from rdqn_tf.utils.constraints import Probability, check_value

_LAMBDA_KEY = "RDQNAgent.lambda_"
_DEFAULT_PLOT_LAMBDAS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
_TABLE_FILE = "analysis.csv"
_TABLE_HEADER_PREFIX = b"rule,setting,lambda_,horizon,contraction"
_PLOT_STEM = "trade_off"
_OUTPUT_FILES = (_TABLE_FILE, *(f"{_PLOT_STEM}.{suffix}" for suffix in ("csv", "png", "pdf")))


def run_analysis(
    grid: Grid, target_epsilon: float, behavior_epsilon: float, output_directory: Path
) -> Table:
    """Writes `analysis.csv` and the trade-off plot, and returns the rows of `analysis.csv`.

    Args:
        grid: The rules and hyperparameters. Without a λ axis, the plot uses default values of λ.
        target_epsilon: The ε of the target policy π, which is ε-greedy with respect to Q*.
        behavior_epsilon: The ε of the behavior policy μ, which is ε-greedy with respect to Q*.
        output_directory: Is created if necessary. A previous analysis in it is overwritten.
    """
    _check_output_directory(output_directory)
    table: Table = []
    plot_tables: dict[str, Table] = {}
    for variant in grid.list_variants():
        with run_config.open_config(variant.statements) as config:
            operator = _make_operator(config, target_epsilon, behavior_epsilon)
            table.append(_compute_row(variant, operator))
            if _LAMBDA_KEY in variant.axes:
                plot_rows = table[-1:]
            else:
                plot_rows = [
                    _compute_row(variant, dataclasses.replace(operator, lambda_=lambda_))
                    for lambda_ in _DEFAULT_PLOT_LAMBDAS
                ]
            env_name = config.task.name
        other_axes = {key: value for key, value in variant.axes.items() if key != _LAMBDA_KEY}
        label = labels.make_rule_label(variant.rule, format_setting(other_axes))
        plot_tables.setdefault(label, []).extend(plot_rows)
    title = f"{env_name}: target ε = {target_epsilon:g}, behavior ε = {behavior_epsilon:g}"
    with files.lock_directory(output_directory):
        tables.save_csv(table, output_directory / _TABLE_FILE)
        plot_data = [row for plot_table in plot_tables.values() for row in plot_table]
        tables.save_csv(plot_data, output_directory / f"{_PLOT_STEM}.csv")
        plots.save_figure(plot_trade_off(title, plot_tables), output_directory / _PLOT_STEM)
    return table


def _check_output_directory(directory: Path) -> None:
    """Raises a `UsageError` if the output would overwrite a file that no analysis wrote."""
    table_path = directory / _TABLE_FILE
    has_analysis = table_path.is_file() and table_path.read_bytes().startswith(_TABLE_HEADER_PREFIX)
    if not has_analysis and any((directory / name).exists() for name in _OUTPUT_FILES):
        files.check_empty_directory(directory, "an analysis")


def _make_operator(
    config: run_config.Config, target_epsilon: float, behavior_epsilon: float
) -> ReturnOperator:
    rule, lambda_, horizon = (config.agent[name] for name in ("rule", "lambda_", "horizon"))
    returns.check_rule_and_horizon(rule, horizon, prefix="RDQNAgent.")
    check_value(_LAMBDA_KEY, lambda_, Probability)
    mdp = tabular_mdp.read_mdp(config.task, config.agent["gamma"])
    config.check_effects()
    target_probs = mdp.make_epsilon_greedy_policy(mdp.optimal_values, target_epsilon)
    behavior_probs = mdp.make_epsilon_greedy_policy(mdp.optimal_values, behavior_epsilon)
    return ReturnOperator(mdp, rule, lambda_, horizon, target_probs, behavior_probs)


def _compute_row(variant: Variant, operator: ReturnOperator) -> dict[str, object]:
    return {
        "rule": variant.rule,
        "setting": format_setting(variant.axes),
        "lambda_": operator.lambda_,
        "horizon": operator.horizon,
        **trade_off.compute_trade_off(operator)._asdict(),
    }
