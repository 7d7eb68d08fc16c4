"""Runs the sweeps of `tools.studies.paper`, scores each run, and tests the paper's claims."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.reporting import results, statistics, tables
from rdqn_tf.reporting.results import VariantResults

Scores = dict[str, ArrayLike]  # Each entry has one value per finished run, or is empty.
_MIN_RUNS_FOR_VERDICT = 10


@dataclasses.dataclass
class Study:
    """One section of the reproduction.

    Attributes:
        root: The directory of its sweeps.
        worker_pool: Trains the runs.
        rows: The scores recorded so far, one row per run.
    """

    root: Path
    worker_pool: pool.WorkerPool
    rows: tables.Table = dataclasses.field(default_factory=list)

    def make_substudy(self, name: str) -> Study:
        """Returns a study in the subdirectory `name` that shares the pool and the rows."""
        return dataclasses.replace(self, root=self.root / name)

    def run_sweep(
        self,
        task: str,
        rules: Sequence[str],
        seeds: range,
        bindings: Sequence[str],
        axes: Sequence[str] = (),
        preset_directory: str = "paper",
    ) -> list[VariantResults]:
        """Trains the unfinished runs of `gin/<preset_directory>/<task>.gin`.

        Returns:
            The results of its variants, in the order of `rules`.
        """
        grid = sweeps.Grid([], bindings, [f"gin/{preset_directory}/{task}.gin"], rules, axes, seeds)
        sweeps.run_sweep(grid, self.root, self.worker_pool)
        variants = results.load_sweep(self.root)
        return [v for rule in rules for v in variants if (v.task, v.rule) == (task, rule)]

    def record_scores(
        self, variants: Sequence[VariantResults], compute_scores: Callable[[VariantResults], Scores]
    ) -> dict[str, Scores]:
        """Appends each run's scores to `rows`, prints their means, and returns them by label."""
        scores_by_label, table = {}, []
        for variant in variants:
            scores_by_label[variant.label] = scores = compute_scores(variant)
            scores_by_seed = {
                name: dict(zip(variant.runs, np.round(np.asarray(values), 3), strict=False))
                for name, values in scores.items()
            }
            self.rows += [
                {"task": variant.task, "rule": variant.label, "seed": seed}
                | {"status": variant.get_status(seed)}
                | {name: values.get(seed) for name, values in scores_by_seed.items()}
                for seed in variant.seeds
            ]
            means = {name: statistics.estimate_mean(values) for name, values in scores.items()}
            table.append({variant.task: variant.label, "failed": len(variant.failures), **means})
        print(tables.format_markdown(table), flush=True)
        return scores_by_label


def print_verdicts(scores_by_label: dict[str, Scores], claims: Iterable[tuple[str, str]]) -> None:
    """Prints the difference in each score and its verdict, for each (better, worse) label pair."""
    table = []
    for better, worse in claims:
        row: dict[str, object] = {"claim": f"{better} beats {worse}"}
        for name, values in scores_by_label[better].items():
            difference = statistics.estimate_difference(values, scores_by_label[worse][name])
            row[name] = difference
            row[f"{name}: verdict"] = _get_verdict(difference, np.size(values))
        table.append(row)
    print(tables.format_markdown(table), flush=True)


def _get_verdict(difference: statistics.Estimate, run_count: int) -> str:
    if run_count < _MIN_RUNS_FOR_VERDICT:
        return "none"
    if difference.low > 0:
        return "holds"
    return "contradicted" if difference.high < 0 else "not distinguishable"
