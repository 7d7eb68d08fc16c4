"""Loads the results in a sweep directory, which may still have pending runs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdqn_tf.config import gin_files
from rdqn_tf.reporting import curves
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.runs.sweep_directory import FAILURE_FILE, get_seed_directory, read_sweep_variants
from rdqn_tf.utils.errors import UsageError

AREA_UNDER_CURVE = "area_under_curve"
STATUSES = ("finished", "failed", "damaged", "pending")
_REQUIRED_SUMMARY_KEYS = {"env", "env_steps", "eval_return", "train_return", "eval_protocol"}


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    """The results of a finished run.

    Attributes:
        summary: The contents of `summary.json`, plus "area_under_curve".
        settings: The gin source text of each parameter's value.
        episodes: The contents of `episodes.csv`.
        metrics: The contents of `metrics.csv`.
    """

    summary: dict[str, Any]
    settings: dict[str, str]
    episodes: pd.DataFrame
    metrics: pd.DataFrame

    def get_metric(self, name: str) -> pd.Series:
        """Returns the logged values of a metric, indexed by environment step."""
        return self.metrics[self.metrics["name"] == name].set_index("step")["value"]


@dataclasses.dataclass
class VariantResults:
    """The runs of one variant: a task, a rule and one value for each hyperparameter axis.

    Attributes:
        axes: The gin source text of each swept parameter's value.
        seeds: All seeds of the sweep, including pending ones.
        runs: The finished runs, by seed.
        failures: The error text of each failed run, by seed.
        damaged: The error message of each run with an unreadable file, by seed.
    """

    task: str
    rule: str
    axes: dict[str, str]
    seeds: list[int]
    runs: dict[int, FinishedRun] = dataclasses.field(default_factory=dict)
    failures: dict[int, str] = dataclasses.field(default_factory=dict)
    damaged: dict[int, str] = dataclasses.field(default_factory=dict)

    @property
    def setting(self) -> str:
        """The swept hyperparameter values, such as "lambda_=0.5, horizon=4"."""
        return format_setting(self.axes)

    @property
    def label(self) -> str:
        """The rule and the setting, such as "retrace (lambda_=0.5)"."""
        return f"{self.rule} ({self.setting})" if self.axes else self.rule

    def get_status(self, seed: int) -> str:
        """Returns the status of the run with `seed`, which is one of `STATUSES`."""
        groups: list[Container[int]] = [self.runs, self.failures, self.damaged, self.seeds]
        return next(name for name, seeds in zip(STATUSES, groups, strict=True) if seed in seeds)

    def get_scores(self, key: str = "eval_return") -> list[float]:
        """Returns `summary[key]` of each finished run, omitting None."""
        return [score for run in self.runs.values() if (score := run.summary[key]) is not None]

    def get_metric_series(self, name: str) -> list[pd.Series]:
        """Returns the step-indexed values of a metric, for each finished run that logged it."""
        return [metric for run in self.runs.values() if len(metric := run.get_metric(name))]

    def compute_metric_means(self, name: str) -> list[float]:
        """Returns the mean of a metric over each finished run that logged it."""
        return [float(metric.mean()) for metric in self.get_metric_series(name)]

    def compute_return_curves(
        self, edges: np.ndarray, min_episodes: int | None = None
    ) -> np.ndarray:
        """Returns [runs, bins] training returns. See `curves.bin_episode_returns`."""
        run_curves = [
            curves.bin_episode_returns(
                run.episodes, edges, int(run.settings["Run.num_envs"]), min_episodes
            )
            for run in self.runs.values()
        ]
        return np.reshape(run_curves, (-1, len(edges) - 1))

    def compute_metric_curves(self, name: str, edges: np.ndarray) -> np.ndarray:
        """Returns [runs, bins] means of a metric. See `curves.bin_metric`."""
        run_curves = [curves.bin_metric(metric, edges) for metric in self.get_metric_series(name)]
        return np.reshape(run_curves, (-1, len(edges) - 1))


def format_setting(axes: dict[str, str]) -> str:
    """Returns hyperparameter values as text, such as "lambda_=0.5, horizon=4"."""
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in axes.items())


def read_run(path: Path) -> FinishedRun | None:
    """Returns the results in the run directory `path`, or None if the run has not finished.

    Raises:
        UsageError: A file of the run is damaged. The message names the file.
    """
    directory = RunDirectory(path)
    if (summary := directory.read_summary()) is None:
        return None
    if missing_keys := _REQUIRED_SUMMARY_KEYS - summary.keys():
        raise UsageError(
            f"{directory.summary_file} is damaged: the key {min(missing_keys)!r} is missing."
        )
    settings = gin_files.get_resolved_values(directory.read_statements())
    if "Run.num_envs" not in settings:
        raise UsageError(f"{directory.config} is damaged: the binding of Run.num_envs is missing.")
    episodes = _read_csv(directory.episodes, {"step": int, "return": float, "length": int})
    if episodes.empty and summary["train_return"] is not None:
        raise UsageError(f"{directory.episodes} is damaged: expected at least 1 episode, got 0.")
    metrics = _read_csv(directory.metrics, {"step": int, "name": "category", "value": float})
    summary = _migrate_summary(summary) | {
        AREA_UNDER_CURVE: curves.compute_area_under_curve(episodes)
    }
    return FinishedRun(summary, settings, episodes, metrics)


def load_sweep(sweep_directory: Path) -> list[VariantResults]:
    """Returns the results of every variant, in the order of `sweep.json`."""
    variants = []
    for relative_path, entry in read_sweep_variants(sweep_directory).items():
        variant = VariantResults(entry["task"], entry["rule"], entry["axes"], entry["seeds"])
        for seed in variant.seeds:
            run_directory = get_seed_directory(sweep_directory / relative_path, seed)
            failure_file = run_directory / FAILURE_FILE
            try:
                if run := read_run(run_directory):
                    variant.runs[seed] = run
                elif failure_file.is_file():
                    variant.failures[seed] = failure_file.read_text(encoding="utf-8").strip()
            except UsageError as error:
                variant.damaged[seed] = error.message
        variants.append(variant)
    return variants


def tabulate_runs(variants: list[VariantResults]) -> list[dict[str, Any]]:
    """Returns the rows of `runs.csv`: the status and the scores of every run."""
    rows = []
    for variant in variants:
        for seed in variant.seeds:
            summary = variant.runs[seed].summary if seed in variant.runs else {}
            scores = {
                x: summary.get(x)
                for x in ("eval_return", "train_return", "seconds", AREA_UNDER_CURVE)
            }
            rows.append(
                {"task": variant.task, "rule": variant.rule, "setting": variant.setting}
                | {"seed": seed, "status": variant.get_status(seed)}
                | {key: score and float(f"{score:.7g}") for key, score in scores.items()}
                | {"eval_capped_episodes": summary.get("eval_capped_episodes")}
            )
    return rows


def _migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Adds the evaluation fields that an older summary holds only in its `eval_protocol` text.

    Format 1 wrote "each capped at N steps" whether or not an episode reached the cap, so its
    `eval_capped_episodes` is None. Format 2 wrote "K of them capped at N steps".
    """

    def parse_integers(text: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", text.replace(",", ""))]

    protocol = str(summary["eval_protocol"])
    cap = re.search(r", (?:each|([\d,]+) of them) capped at (.+) steps$", protocol)
    fields = {
        "eval_episodes": next(iter(parse_integers(protocol)), 0),
        "eval_capped_episodes": cap[1] and parse_integers(cap[1])[0] if cap else 0,
        "eval_capped_lengths": parse_integers(cap[2]) if cap else [],
    }
    return fields | summary


def _read_csv(path: Path, column_dtypes: dict[str, Any]) -> pd.DataFrame:
    try:
        return pd.read_csv(path, usecols=list(column_dtypes), dtype=column_dtypes)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {getattr(error, 'strerror', error)}") from None
