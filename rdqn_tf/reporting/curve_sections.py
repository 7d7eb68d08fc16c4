"""Report sections that plot metrics of one task against environment steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rdqn_tf.reporting import curves, labels, plots, statistics
from rdqn_tf.reporting.plots import Series
from rdqn_tf.reporting.results import VariantResults
from rdqn_tf.reporting.sections import ReportOptions, ReportSection, group_variants
from rdqn_tf.reporting.tables import Table

_RETURN_BIN_COUNT = 40
_MAX_METRIC_BIN_COUNT = 25
_X_LABEL = "environment steps"
_DIAGNOSTIC_TITLES = {
    "value/error": "Q − discounted return",
    "spread/target": "target standard deviation",
    "spread/td_error": "TD error standard deviation",
    "trace/length": "effective trace length",
}


def make_training_section(
    variants: Sequence[VariantResults], options: ReportOptions, bin_count: int = _RETURN_BIN_COUNT
) -> ReportSection:
    """Returns the section with the returns of training episodes."""
    series = []
    for variant in variants:
        edges = np.linspace(0, min(variant.get_scores("env_steps")), bin_count + 1).round()
        label = options.get_variant_label(variant)
        series.append(_average_curves(label, edges, variant.compute_return_curves(edges)))
    figures = _plot_curves(variants, series, "training return", options)
    caption = (
        "The return of training episodes under the behavior policy. Short episodes end first, so "
        "a curve starts once every environment of every seed has finished an episode."
        if figures
        else "Too few training episodes ended to plot a curve."
    )
    plot_data = _tabulate_curves(variants, series)
    return ReportSection("curves", "Learning curves", caption, figures, plot_data=plot_data)


def make_evaluation_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    """Returns the section with the returns of the periodic evaluations."""
    series = [_make_metric_series(variant, "return/eval", options) for variant in variants]
    return ReportSection(
        "greedy_curves",
        "Evaluation curves",
        "The mean return of each periodic evaluation.",
        _plot_curves(variants, series, "greedy return", options),
        plot_data=_tabulate_curves(variants, series),
    )


def make_diagnostics_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    """Returns the section with the value error, the target variability and the trace length."""
    series_by_title = {}
    plot_data: Table = []
    for metric_name, title in _DIAGNOSTIC_TITLES.items():
        series = [_make_metric_series(variant, metric_name, options) for variant in variants]
        series_by_title[title] = series
        plot_data += [{"metric": metric_name} | row for row in _tabulate_curves(variants, series)]
    task_label = options.get_task_label(variants[0].task)
    figures = []
    figure_count = math.ceil(len(variants) / plots.MAX_LINE_COUNT)
    for indices in np.array_split(range(len(variants)), figure_count):
        panels = {title: [series[i] for i in indices] for title, series in series_by_title.items()}
        figures.append(plots.plot_lines(task_label, panels, _X_LABEL, "", share_axes=False))
    caption = (
        "The first panel compares the Q-values of the actions in each evaluation with their "
        "discounted Monte Carlo returns, so a positive value is overestimation. Standard "
        "deviations are over a batch. Longer traces propagate rewards faster, with higher variance."
    )
    return ReportSection("diagnostics", "Diagnostics", caption, tuple(figures), plot_data=plot_data)


def _make_metric_series(
    variant: VariantResults, metric_name: str, options: ReportOptions
) -> Series:
    if run_metrics := variant.get_metric_series(metric_name):
        edges = curves.compute_shared_edges(run_metrics, _MAX_METRIC_BIN_COUNT)
    else:
        edges = np.arange(2)
    run_curves = variant.compute_metric_curves(metric_name, edges)
    return _average_curves(options.get_variant_label(variant), edges, run_curves)


def _average_curves(label: str, edges: np.ndarray, run_curves: np.ndarray) -> Series:
    """Averages [runs, bins] values over runs, omitting the bins in which any run is NaN.

    The runs that have an early value are a biased sample.
    """
    is_complete = ~np.isnan(run_curves).any(axis=0) & (len(run_curves) > 0)
    if is_complete.any():
        mean = statistics.estimate_mean(run_curves[:, is_complete])
    else:
        mean = statistics.Estimate([], [], [])
    return Series(label, edges[1:][is_complete], mean)


def _tabulate_curves(variants: Sequence[VariantResults], series: Sequence[Series]) -> Table:
    return [
        {"rule": variant.rule, "setting": variant.setting, "step": int(step)}
        | {"mean": mean, "low": low, "high": high}
        for variant, curve in zip(variants, series, strict=True)
        for step, mean, low, high in zip(curve.x, *curve.y, strict=True)
    ]


def _plot_curves(
    variants: Sequence[VariantResults],
    series: Sequence[Series],
    y_label: str,
    options: ReportOptions,
) -> tuple[Figure, ...]:
    """Plots one panel per setting, or one per rule if there is one rule or too many for a panel."""
    if not any(len(curve.x) for curve in series):
        return ()
    rule_count = len(group_variants(variants, lambda x: x.rule))
    has_too_many_rules = rule_count > plots.MAX_LINE_COUNT
    panels: dict[str, list[Series]] = {}
    baseline_curves = []
    for variant, curve in zip(variants, series, strict=True):
        rule, setting = (
            options.get_rule_label(variant.rule),
            labels.make_setting_label(variant.setting),
        )
        panel, label = (rule, setting) if rule_count == 1 or has_too_many_rules else (setting, rule)
        panels.setdefault(panel, []).append(curve._replace(label=label))
        if variant.rule == options.baseline:
            baseline_curves.append(curve)
    reference = baseline_curves[0] if has_too_many_rules and len(baseline_curves) == 1 else None
    title = options.get_task_label(variants[0].task)
    return (plots.plot_lines(title, panels, _X_LABEL, y_label, reference),)
