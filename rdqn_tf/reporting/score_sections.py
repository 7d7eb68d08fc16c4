"""Report sections whose tables compare the rules on one task."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from rdqn_tf.reporting import labels, plots, results, statistics, tables
from rdqn_tf.reporting.results import VariantResults
from rdqn_tf.reporting.sections import ReportOptions, ReportSection, group_variants
from rdqn_tf.reporting.statistics import Estimate
from rdqn_tf.reporting.tables import Table

_TRACE_METRIC_COLUMNS = {
    "trace/length": "effective trace length",
    "trace/share_cut": labels.make_label("share of traces cut", "fraction of traces cut"),
    "trace/ratio_mean": "mean importance ratio",
    "discrepancy/share_near_eta": labels.make_label(
        "share near on-policy (eta)", "fraction near on-policy (η)"
    ),
}


def make_scores_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    """Returns the section with the scores of the final policies."""
    table: Table = []
    improvement = options.improvement_column
    for variant in variants:
        status_counts = collections.Counter(map(variant.get_status, variant.seeds))
        label = options.get_variant_label(variant)
        if len(variant.runs) < len(variant.seeds):
            label.display_text += f" ({len(variant.runs)} of {len(variant.seeds)} runs)"
        scores, baseline_scores = (
            variant.get_scores(),
            options.get_baseline_scores(variant, variants),
        )
        table.append(
            {
                "rule": label,
                **{status: status_counts[status] for status in results.STATUSES},
                "greedy mean": statistics.estimate_mean(scores),
                "greedy IQM": statistics.estimate_iqm(scores),
                improvement: statistics.estimate_improvement_probability(scores, baseline_scores),
                "training mean": statistics.estimate_mean(variant.get_scores("train_return")),
            }
        )
    tables.mark_best(table, "greedy mean", "greedy IQM", "training mean")
    title = options.get_task_label(variants[0].task)
    columns = ["greedy mean", "greedy IQM", improvement]
    figures = plots.plot_intervals(title, table, columns, {improvement: 0.5})
    caption = (
        "Greedy: the evaluation return of the final policy. IQM: the interquartile mean. P: the "
        "probability of improvement over the baseline with the same hyperparameters. Training: the "
        "episode return in the last 10% of training. Failed runs are excluded, which biases the "
        "scores of their rule upwards."
    )
    return ReportSection("scores", "Scores", caption, figures, table)


def make_efficiency_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    """Returns the section with the area under the curve and the steps to the goal return."""
    goal, goal_explanation = options.goals.get(variants[0].task), ""
    if goal is None:
        baselines = [variant for variant in variants if variant.rule == options.baseline]
        goal = float(np.mean(_pool_scores(baselines or variants)))
        source = options.get_rule_label(options.baseline).display_text if baselines else "all rules"
        goal_explanation = f", the mean final score of {source} (--goal overrides it)"
    table: Table = []
    steps_column = labels.make_label("steps to goal", f"steps to {goal:.4g}")
    for variant in variants:
        eval_curves = variant.get_metric_series("return/eval")
        goal_steps = [curve.index[curve >= goal] for curve in eval_curves]
        censored_steps = [
            steps.min() if len(steps) else curve.index[-1]
            for steps, curve in zip(goal_steps, eval_curves, strict=True)
        ]
        table.append(
            {
                "rule": options.get_variant_label(variant),
                "area under curve": statistics.estimate_mean(
                    variant.get_scores(results.AREA_UNDER_CURVE)
                ),
                steps_column: statistics.estimate_mean(censored_steps),
                "reached": f"{sum(len(steps) > 0 for steps in goal_steps)} of {len(eval_curves)}",
            }
        )
    tables.mark_best(table, "area under curve")
    tables.mark_best(table, steps_column, select_best=min)
    caption = (
        "The area under the learning curve is divided by the number of steps, so it is a mean "
        f"return. Steps are counted to the first evaluation that reaches {goal:.4g}"
        f"{goal_explanation}. A run that never reaches it contributes its total steps."
    )
    return ReportSection("efficiency", "Sample efficiency", caption, table=table)


def make_sensitivity_section(
    variants: Sequence[VariantResults], axis: str, options: ReportOptions
) -> ReportSection:
    """Returns the section with the final score at each value of the gin parameter `axis`."""
    table: Table = []
    series = []
    parameter = labels.make_setting_label(axis.rpartition(".")[2]).display_text
    value_column = labels.make_label("value", parameter)
    swept_variants = [variant for variant in variants if axis in variant.axes]
    for rule, rule_variants in group_variants(swept_variants, lambda x: x.rule).items():
        label = options.get_rule_label(rule)
        variants_by_value = group_variants(rule_variants, lambda x: x.axes[axis])
        try:
            values = sorted(variants_by_value, key=float)
            x_values: list[float] | list[str] = list(map(float, values))
        except ValueError:  # The axis is categorical.
            x_values = values = list(variants_by_value)
        means = [statistics.estimate_mean(_pool_scores(variants_by_value[x])) for x in values]
        table += [
            {"rule": label, value_column: value, "greedy mean": mean}
            for value, mean in zip(values, means, strict=True)
        ]
        series.append(plots.Series(label, x_values, Estimate(*np.array(means).T)))
    tables.mark_best(table, "greedy mean")
    title, panels = options.get_task_label(variants[0].task), plots.assign_panels(series)
    figure = plots.plot_lines(title, panels, parameter, "greedy return", mark_all_points=True)
    caption = "The mean final score over seeds and over any other swept hyperparameters."
    heading = f"Sensitivity to {parameter}"
    return ReportSection(f"sensitivity_{axis}", heading, caption, (figure,), table)


def cross_validate_settings(
    variants: Sequence[VariantResults],
) -> list[tuple[VariantResults, list[str]]]:
    """Selects each rule's best setting by two-fold cross-validation over the seeds.

    Args:
        variants: The variants of one task.

    Returns:
        For each rule, its held-out runs as one variant, and the distinct selected settings.
    """
    selections = []
    for rule_variants in group_variants(variants, lambda x: x.rule).values():
        seeds = sorted({seed for variant in rule_variants for seed in variant.runs})
        held_out_runs: dict[int, results.FinishedRun] = {}
        settings = []
        folds = (seeds[::2], seeds[1::2])
        for selection_seeds, held_out_seeds in (folds, folds[::-1]):
            best = max(rule_variants, key=lambda x: _compute_selection_key(x, selection_seeds))
            if selection_seeds:
                held_out_runs |= {x: best.runs[x] for x in held_out_seeds if x in best.runs}
            settings.append(best.setting)
        tuned = dataclasses.replace(rule_variants[0], axes={}, seeds=seeds, runs=held_out_runs)
        selections.append((tuned, list(dict.fromkeys(settings))))
    return selections


def make_tuned_section(variants: Sequence[VariantResults], options: ReportOptions) -> ReportSection:
    """Returns the section that compares the rules at their cross-validated best settings."""
    selections = cross_validate_settings(variants)
    tuned_variants = [variant for variant, _ in selections]
    table: Table = [
        {
            "rule": options.get_rule_label(variant.rule),
            "chosen": labels.make_setting_label("; ".join(settings)),
            "greedy mean": statistics.estimate_mean(variant.get_scores()),
            options.improvement_column: statistics.estimate_improvement_probability(
                variant.get_scores(), options.get_baseline_scores(variant, tuned_variants)
            ),
        }
        for variant, settings in selections
    ]
    tables.mark_best(table, "greedy mean")
    caption = (
        "Two-fold cross-validation avoids selection bias: each half of the seeds is scored with "
        "the hyperparameters that performed best on the other half."
    )
    return ReportSection("tuned", "Scores with tuned hyperparameters", caption, table=table)


def make_traces_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    """Returns the section with the eligibility trace metrics, averaged over each run."""
    table: Table = [
        {"rule": options.get_variant_label(variant)}
        | {
            column: statistics.estimate_mean(variant.compute_metric_means(metric_name))
            for metric_name, column in _TRACE_METRIC_COLUMNS.items()
        }
        for variant in variants
    ]
    caption = (
        "Averages over each run. The effective length is 1 plus the sum of a trace's weights. A "
        "trace counts as cut once its weight is at most 10% of its on-policy weight."
    )
    title = options.get_task_label(variants[0].task)
    figures = plots.plot_intervals(title, table, list(_TRACE_METRIC_COLUMNS.values()))
    return ReportSection("traces", "Eligibility traces", caption, figures, table)


def _pool_scores(variants: Sequence[VariantResults]) -> list[float]:
    return [score for variant in variants for score in variant.get_scores()]


def _compute_selection_key(variant: VariantResults, seeds: list[int]) -> tuple[int, float]:
    """Returns a sort key: the number of finished runs among `seeds`, then their mean score."""
    scores = [variant.runs[seed].summary["eval_return"] for seed in seeds if seed in variant.runs]
    return len(scores), float(np.mean(scores)) if scores else 0.0
