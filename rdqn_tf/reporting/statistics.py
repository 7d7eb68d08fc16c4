"""Aggregate metrics over runs, with 95% percentile bootstrap intervals (Agarwal et al. 2021).

A function with the parameter `*task_scores` takes one [runs] array for each task. Tasks have equal
weight, and the bootstrap is stratified: it resamples the runs of each task independently.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLE_COUNT = 2_000
_MAX_BATCH_ELEMENTS = 2**22  # Limits the memory of one batch of resamples.


class Estimate(NamedTuple):
    """A point estimate and its confidence interval. A field is NaN if there are too few runs."""

    value: Any = math.nan
    low: Any = math.nan
    high: Any = math.nan

    def format_with_interval(self, decimals: int = 1) -> str:
        """Returns a scalar estimate as text, such as "12.3 [10.1, 14.0]"."""
        if math.isnan(self.value):
            return "–"
        value, low, high = (f"{number:.{decimals}f}" for number in self)
        return value if math.isnan(self.low) else f"{value} [{low}, {high}]"


def estimate_mean(*task_scores: ArrayLike) -> Estimate:
    """Estimates the mean over runs. Arrays of shape [runs, N] give fields of shape [N]."""

    def compute_mean(*samples: np.ndarray, axis: int) -> Any:
        return np.mean([sample.mean(axis) for sample in samples], 0)

    return _compute_bootstrap_estimate(compute_mean, *task_scores)


def estimate_iqm(*task_scores: ArrayLike) -> Estimate:
    """Estimates the interquartile mean, trimming `run_count // 4` runs from each tail."""

    def compute_iqm(*samples: np.ndarray, axis: int) -> Any:
        scores = np.concatenate(samples, -1)
        run_counts = [sample.shape[-1] for sample in samples]
        weights = np.repeat(1 / (len(samples) * np.array(run_counts)), run_counts)
        order = scores.argsort(-1)
        trim_fraction = sum(run_counts) // 4 / sum(run_counts)
        cumulative_weights = weights[order].cumsum(-1).clip(trim_fraction, 1 - trim_fraction)
        trimmed_weights = np.diff(cumulative_weights, axis=-1, prepend=trim_fraction)
        sorted_scores = np.take_along_axis(scores, order, -1)
        return (trimmed_weights * sorted_scores).sum(-1) / trimmed_weights.sum(-1)

    return _compute_bootstrap_estimate(compute_iqm, *task_scores)


def estimate_performance_profile(thresholds: np.ndarray, *task_scores: ArrayLike) -> Estimate:
    """Estimates the fraction of runs that score above each of the [N] thresholds."""
    return estimate_mean(*(np.asarray(scores)[:, None] > thresholds for scores in task_scores))


def estimate_difference(scores: ArrayLike, baseline_scores: ArrayLike) -> Estimate:
    """Estimates `mean(scores) - mean(baseline_scores)` for two independent samples."""
    return _compute_bootstrap_estimate(
        lambda x, y, axis: x.mean(axis) - y.mean(axis), scores, baseline_scores
    )


def estimate_improvement_probability(*samples: ArrayLike) -> Estimate:
    """Estimates the probability that a run scores above a baseline run. A tie counts as 0.5.

    Args:
        *samples: Two [runs] arrays for each task: the scores, then the baseline's scores.
    """

    def compute_task_probability(scores: np.ndarray, baseline_scores: np.ndarray) -> Any:
        """Returns the normalized Mann-Whitney U statistic."""
        run_count = scores.shape[-1]
        ranks = stats.rankdata(np.concatenate([scores, baseline_scores], -1), axis=-1)
        return (ranks[..., :run_count].mean(-1) - (run_count + 1) / 2) / baseline_scores.shape[-1]

    def compute_probability(*arrays: np.ndarray, axis: int) -> Any:
        return np.mean(list(map(compute_task_probability, arrays[::2], arrays[1::2])), 0)

    return _compute_bootstrap_estimate(compute_probability, *samples)


def _compute_bootstrap_estimate(statistic: Callable[..., Any], *samples: ArrayLike) -> Estimate:
    arrays = [np.asarray(sample, float) for sample in samples]
    min_run_count = min(map(len, arrays))
    if min_run_count == 0:
        return Estimate()
    value = statistic(*arrays, axis=0)
    if min_run_count == 1:
        return Estimate(value, value * math.nan, value * math.nan)
    interval = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=_RESAMPLE_COUNT,
        batch=max(_MAX_BATCH_ELEMENTS // sum(array.size for array in arrays), 1),
        vectorized=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    # A zero-width interval from a few equal scores would overstate the precision.
    if np.ndim(value) == 0 and interval.low == interval.high:
        return Estimate(value)
    return Estimate(value, interval.low, interval.high)
