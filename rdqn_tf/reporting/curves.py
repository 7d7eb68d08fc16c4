"""Bins the logs of a run into learning curves. Each point depends only on earlier steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd


def bin_episode_returns(
    episodes: pd.DataFrame, edges: np.ndarray, num_envs: int, min_episodes: int | None = None
) -> np.ndarray:
    """Averages the returns of the episodes that ended in each bin.

    Short episodes end first, which would bias the first points. The curve is therefore NaN until
    every environment has finished an episode, and its first point covers all episodes so far.

    Args:
        episodes: The contents of `episodes.csv`.
        edges: [bins + 1] increasing environment steps.
        num_envs: The number of parallel training environments.
        min_episodes: A bin with fewer episodes also includes the most recent earlier ones.
            Defaults to `num_envs`.

    Returns:
        [bins] mean returns. An empty bin repeats the previous value.
    """
    steps = episodes["step"].to_numpy()
    ended_counts = np.searchsorted(steps, edges, "right")
    ended_counts[edges < _find_curve_start(steps, episodes["length"].to_numpy(), num_envs)] = 0
    stops = ended_counts[1:]
    starts = np.maximum(np.minimum(ended_counts[:-1], stops - (min_episodes or num_envs)), 0)
    cumulative_returns = np.concatenate([[0], episodes["return"].to_numpy(float).cumsum()])
    episode_counts = np.where(np.diff(ended_counts) > 0, stops - starts, np.nan)
    means = (cumulative_returns[stops] - cumulative_returns[starts]) / episode_counts
    return pd.Series(means).ffill().to_numpy()


def bin_metric(metric: pd.Series, edges: np.ndarray) -> np.ndarray:
    """Returns the [bins] means of a step-indexed metric. An empty bin repeats the previous one."""
    means = metric.groupby(np.searchsorted(edges, metric.index) - 1).mean()
    return means.reindex(range(len(edges) - 1)).ffill().to_numpy(float)


def compute_shared_edges(run_metrics: Sequence[pd.Series], max_bins: int) -> np.ndarray:
    """Returns bin edges such that the nth logged value of every run falls in the same bin."""
    value_count = min(map(len, run_metrics))
    steps = np.max([metric.index[:value_count] for metric in run_metrics], axis=0)
    stride = -(-value_count // max_bins)
    return np.concatenate([[0], steps[::-1][::stride][::-1]])


def compute_area_under_curve(episodes: pd.DataFrame) -> float | None:
    """Returns the mean training return weighted by episode length, or None without episodes."""
    if episodes.empty:
        return None
    return float(np.average(episodes["return"], weights=episodes["length"]))


def _find_curve_start(steps: np.ndarray, lengths: np.ndarray, num_envs: int) -> float:
    """Returns the step at which the last environment finished its first episode."""
    if len(steps) < num_envs:
        return np.inf
    # A vector step advances every environment by one step, except those that it autoresets.
    vector_steps = (steps + np.searchsorted(steps, steps)) / num_envs
    return float(steps[vector_steps <= lengths].max(initial=steps[num_envs - 1]))
