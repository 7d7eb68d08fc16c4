"""Writes the report of a sweep: a self-contained HTML page, and a file for each plot and table."""

from __future__ import annotations

import base64
import collections
import dataclasses
import importlib.resources
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from rdqn_tf.reporting import (
    aggregate_sections,
    cells,
    curve_sections,
    plots,
    protocol,
    results,
    score_sections,
    tables,
)
from rdqn_tf.reporting.results import VariantResults
from rdqn_tf.reporting.sections import ReportOptions, ReportSection, group_variants
from rdqn_tf.utils import checks
from rdqn_tf.utils.files import write_atomically


def write_report(
    sweep_directory: Path,
    options: ReportOptions | None = None,
    variants: list[VariantResults] | None = None,
) -> str:
    """Writes `sweep_directory/report/`.

    Args:
        sweep_directory: The root directory of a sweep, which may still be running.
        options: The baseline, display names, goals and score ranges.
        variants: The result of `results.load_sweep`, if the caller has already loaded it.

    Returns:
        A message with the damaged runs, the number of runs by status, and the path of the page.
    """
    sweep_directory = sweep_directory.expanduser()
    variants = variants or results.load_sweep(sweep_directory)
    options = _resolve_options(options or ReportOptions(), variants)
    output_directory = sweep_directory / "report"
    output_directory.mkdir(exist_ok=True)
    chapters = _save_chapters(variants, options, output_directory)

    run_table = results.tabulate_runs(variants)
    tables.save_csv(run_table, output_directory / "runs.csv")
    status_counts = collections.Counter(row["status"] for row in run_table)
    status_summary = ", ".join(
        f"{status_counts[status]} {status}"
        for status in results.STATUSES
        if status_counts[status] or status != "damaged"
    )
    failed_runs = [(x, seed, error) for x in variants for seed, error in x.failures.items()]
    damaged_runs = [(x, seed, error) for x in variants for seed, error in x.damaged.items()]

    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(
        sweep_name=sweep_directory.resolve().name,
        status_summary=status_summary,
        excluded_runs={"Failed runs": failed_runs, "Damaged runs": damaged_runs},
        chapters=chapters,
    )
    page_path = output_directory / "index.html"
    write_atomically(page_path, page)
    messages = [f"Excluded: {error}" for *_, error in damaged_runs]
    if damaged_runs:
        messages.append("To retrain a damaged run, delete its directory and rerun the sweep.")
    return "\n".join([*messages, f"Runs: {status_summary}. Report: {page_path}"])


def _resolve_options(options: ReportOptions, variants: Sequence[VariantResults]) -> ReportOptions:
    """Validates the rule and task names in `options`, and fills in the default baseline."""
    rules = list(group_variants(variants, lambda x: x.rule))
    tasks = list(group_variants(variants, lambda x: x.task))
    baseline = options.baseline or ("dqn" if "dqn" in rules else rules[0])
    checks.check_choice("--baseline", baseline, rules)
    for name in options.display_names:
        checks.check_choice("The NAME of --name", name, [*rules, *tasks])
    for flag, values_by_task in (("--goal", options.goals), ("--scale", options.scales)):
        for task in values_by_task:
            checks.check_choice(f"The TASK of {flag}", task, tasks)
    return dataclasses.replace(options, baseline=baseline)


def _save_chapters(
    variants: Sequence[VariantResults], options: ReportOptions, output_directory: Path
) -> list[dict[str, Any]]:
    """Saves the files of all sections, and returns the template variables of each chapter."""
    variants_by_task = group_variants(variants, lambda x: x.task)
    chapters: list[dict[str, Any]] = []
    if finished_variants := [variant for variant in variants if variant.runs]:
        sections = aggregate_sections.iterate_aggregate_sections(finished_variants, options)
        saved_sections = [_save_section(section, output_directory) for section in sections]
        if len(variants_by_task) > 1:
            chapters.append({"title": "Across tasks", "sections": saved_sections})
    prefix_counts: collections.Counter[str] = collections.Counter()
    for task, task_variants in variants_by_task.items():
        # Distinct task names can collide once sanitized, or on a case-insensitive file system.
        prefix = _sanitize_file_name(task)
        prefix_counts[prefix.lower()] += 1
        if (occurrence := prefix_counts[prefix.lower()]) > 1:
            prefix += f"_{occurrence}"
        sections = _iterate_task_sections(task_variants, options)
        chapter: dict[str, Any] = {
            "title": options.get_task_label(task).display_text,
            "sections": [_save_section(x, output_directory, f"{prefix}_") for x in sections],
        }
        if runs := [run for variant in task_variants for run in variant.runs.values()]:
            chapter["protocol"] = protocol.describe_protocol(runs)
            chapter["shared_settings"] = protocol.format_shared_settings(runs)
        chapters.append(chapter)
    return chapters


def _iterate_task_sections(
    variants: Sequence[VariantResults], options: ReportOptions
) -> Iterator[ReportSection]:
    yield score_sections.make_scores_section(variants, options)
    finished_variants = [variant for variant in variants if variant.runs]
    if not finished_variants:
        return
    yield curve_sections.make_training_section(finished_variants, options)
    yield curve_sections.make_evaluation_section(finished_variants, options)
    yield score_sections.make_efficiency_section(finished_variants, options)
    axes = dict.fromkeys(axis for variant in finished_variants for axis in variant.axes)
    for axis in axes:
        yield score_sections.make_sensitivity_section(finished_variants, axis, options)
    if axes and len(finished_variants[0].seeds) > 1:
        yield score_sections.make_tuned_section(finished_variants, options)
    yield curve_sections.make_diagnostics_section(finished_variants, options)
    yield score_sections.make_traces_section(finished_variants, options)


def _sanitize_file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)


def _save_section(
    section: ReportSection, output_directory: Path, prefix: str = ""
) -> dict[str, Any]:
    """Saves the plots and the table of `section`, and returns its template variables."""
    stem = prefix + _sanitize_file_name(section.name)
    variables: dict[str, Any] = {"heading": section.heading, "caption": section.caption}
    images, file_names = [], []
    for index, figure in enumerate(section.figures, 1):
        figure_stem = f"{stem}_{index}" if index > 1 else stem
        plots.save_figure(figure, output_directory / figure_stem)
        png_bytes = (output_directory / f"{figure_stem}.png").read_bytes()
        images.append((base64.b64encode(png_bytes).decode(), figure.get_figwidth()))
        file_names += [f"{figure_stem}.png", f"{figure_stem}.pdf"]
    if section.table:
        tables.save_table(section.table, output_directory / stem, omit_from_latex=results.STATUSES)
        page_table = tables.drop_columns(section.table, set(results.STATUSES) - {"finished"})
        variables["header"], variables["rows"] = cells.format_cells(page_table)
        file_names += [f"{stem}.{suffix}" for suffix in ("csv", "md", "tex")]
    elif section.plot_data:
        tables.save_csv(section.plot_data, output_directory / f"{stem}.csv")
        file_names.append(f"{stem}.csv")
    return variables | {"images": images, "file_names": file_names}
