"""Report sections that compare the rules across tasks (Agarwal et al. 2021)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rdqn_tf.reporting import plots, score_sections, statistics, tables
from rdqn_tf.reporting.labels import Label
from rdqn_tf.reporting.results import VariantResults
from rdqn_tf.reporting.sections import ReportOptions, ReportSection, group_variants
from rdqn_tf.reporting.tables import Table

ScoreRanges = dict[str, tuple[float, float]]  # The returns that normalize to 0 and 1, by task.
_THRESHOLD_COUNT = 51


def iterate_aggregate_sections(
    variants: Sequence[VariantResults], options: ReportOptions
) -> Iterator[ReportSection]:
    """Yields the sections across tasks, or only the aggregate table if there is one task.

    Args:
        variants: The variants that have at least one finished run.
        options: Provides the baseline and any user-specified score ranges.
    """
    variants_by_task = group_variants(variants, lambda x: x.task)
    score_ranges = {
        task: options.scales.get(task) or _compute_score_range(task_variants)
        for task, task_variants in variants_by_task.items()
    }
    yield _make_aggregate_section(variants, score_ranges, options)
    if len(variants_by_task) == 1:
        return
    if _group_complete_variants(variants, score_ranges, options):
        yield _make_profiles_section(variants, score_ranges, options)
    yield _make_rules_by_tasks_section(variants, options)
    if any(variant.axes for variant in variants):
        tuned_variants = [
            variant
            for task_variants in variants_by_task.values()
            for variant, _ in score_sections.cross_validate_settings(task_variants)
            if variant.runs
        ]
        yield _make_aggregate_section(tuned_variants, score_ranges, options)._replace(
            name="aggregate_tuned",
            heading="Aggregate scores with tuned hyperparameters",
            caption="Normalized as above, with the hyperparameters of each rule and task selected "
            "by two-fold cross-validation over the seeds.",
        )


def _compute_score_range(variants: Sequence[VariantResults]) -> tuple[float, float]:
    """Returns the minimum and maximum score, or a range of width 1 if they are equal."""
    scores = [score for variant in variants for score in variant.get_scores()]
    low, high = min(scores), max(scores)
    return (low if high > low else high - 1), high


def _group_complete_variants(
    variants: Sequence[VariantResults], score_ranges: ScoreRanges, options: ReportOptions
) -> dict[Label, list[VariantResults]]:
    """Groups variants by rule and setting, omitting the groups that lack a task."""
    groups = group_variants(variants, options.get_variant_label)
    return {label: group for label, group in groups.items() if len(group) == len(score_ranges)}


def _normalize_scores(
    variants: Sequence[VariantResults], score_ranges: ScoreRanges
) -> list[np.ndarray]:
    """Returns the [runs] min-max normalized scores of each variant."""
    return [
        (np.array(variant.get_scores()) - score_ranges[variant.task][0])
        / np.diff(score_ranges[variant.task])
        for variant in variants
    ]


def _make_aggregate_section(
    variants: Sequence[VariantResults], score_ranges: ScoreRanges, options: ReportOptions
) -> ReportSection:
    groups = _group_complete_variants(variants, score_ranges, options)
    improvement = options.improvement_column
    table: Table = []
    for label, group in groups.items():
        task_scores = _normalize_scores(group, score_ranges)
        paired_scores = [
            scores
            for variant in group
            for scores in (variant.get_scores(), options.get_baseline_scores(variant, variants))
        ]
        table.append(
            {
                "rule": label,
                "IQM": statistics.estimate_iqm(*task_scores),
                "mean": statistics.estimate_mean(*task_scores),
                improvement: statistics.estimate_improvement_probability(*paired_scores),
            }
        )
    tables.mark_best(table, "IQM", "mean")
    ranges_text = "; ".join(
        f"{options.get_task_label(task).display_text}, {low:.5g} and {high:.5g}"
        + (" (from --scale)" if task in options.scales else "")
        for task, (low, high) in score_ranges.items()
    )
    caption = (
        f"Final greedy scores, normalized so that these returns map to 0 and 1: {ranges_text}. "
        "They default to the minimum and maximum over all runs, and --scale overrides them. Tasks "
        "have equal weight, and the bootstrap is stratified by task."
    )
    all_labels = group_variants(variants, options.get_variant_label)
    if excluded := [label.display_text for label in all_labels if label not in groups]:
        caption += f" Excluded because a task has no finished run: {'; '.join(excluded)}."
    columns = ["IQM", "mean", improvement] if len(score_ranges) > 1 else []
    figures = plots.plot_intervals("Normalized scores", table, columns, {improvement: 0.5})
    return ReportSection("aggregate", "Aggregate scores", caption, figures, table)


def _make_profiles_section(
    variants: Sequence[VariantResults], score_ranges: ScoreRanges, options: ReportOptions
) -> ReportSection:
    scores = np.concatenate(_normalize_scores(variants, score_ranges))
    thresholds = np.linspace(min(scores.min(), 0), max(scores.max(), 1), _THRESHOLD_COUNT)
    profiles = []
    plot_data: Table = []
    for label, group in _group_complete_variants(variants, score_ranges, options).items():
        task_scores = _normalize_scores(group, score_ranges)
        profile = statistics.estimate_performance_profile(thresholds, *task_scores)
        profiles.append(plots.Series(label, thresholds, profile))
        plot_data += [
            {"rule": label, "threshold": threshold, "share": fraction, "low": low, "high": high}
            for threshold, fraction, low, high in zip(thresholds, *profile, strict=True)
        ]
    heading, panels = "Performance profiles", plots.assign_panels(profiles)
    figure = plots.plot_lines(heading, panels, "normalized score τ", "fraction of runs > τ")
    caption = "The fraction of runs that score above each threshold τ, averaged over the tasks."
    return ReportSection("profiles", heading, caption, (figure,), plot_data=plot_data)


def _make_rules_by_tasks_section(
    variants: Sequence[VariantResults], options: ReportOptions
) -> ReportSection:
    task_labels = list(group_variants(variants, lambda x: options.get_task_label(x.task)))
    table: Table = [
        {"rule": label}
        | dict.fromkeys(task_labels, statistics.Estimate())
        | {variant.task: statistics.estimate_mean(variant.get_scores()) for variant in group}
        for label, group in group_variants(variants, options.get_variant_label).items()
    ]
    tables.mark_best(table, *task_labels)
    caption = "The mean final greedy score on each task, without normalization."
    return ReportSection("rules_by_tasks", "Scores by task", caption, table=table)
