"""Learning curves are causal, and are not biased towards episodes that end early."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdqn_tf.reporting import curves

LENGTHS_BY_ENV = st.lists(
    st.lists(st.integers(1, 30), min_size=40, max_size=40), min_size=1, max_size=4
)


def simulate_episodes(lengths_by_env, vector_step_count):
    """Returns `episodes.csv` for a vector environment with next-step autoreset and reward −1."""
    lengths_by_end = [
        dict(zip(np.cumsum(np.add(lengths, 1)) - 1, lengths, strict=True))
        for lengths in lengths_by_env
    ]
    rows, env_steps = [], 0
    for vector_step in range(1, vector_step_count + 1):
        env_steps += sum(vector_step - 1 not in lengths for lengths in lengths_by_end)
        for env_index, lengths in enumerate(lengths_by_end):
            if length := lengths.get(vector_step):
                rows.append((env_steps, -length, length, env_index))
    return pd.DataFrame(rows, columns=["step", "return", "length", "env"])


def test_curve_is_the_mean_of_each_bin():
    episodes = pd.DataFrame(
        {"step": [4, 10, 11, 35], "return": [1, 3, 7, -2], "length": [4, 6, 1, 24]}
    )
    edges = np.arange(0, 50, 10)
    assert curves.bin_episode_returns(episodes, edges, 1).tolist() == [2, 7, 7, -2]
    assert curves.compute_area_under_curve(episodes) == pytest.approx((4 + 18 + 7 - 48) / 35)
    metric = pd.Series([1.0, 2, 4], index=[15, 18, 40])
    np.testing.assert_equal(curves.bin_metric(metric, edges), [np.nan, 1.5, 1.5, 4])


@given(LENGTHS_BY_ENV)
def test_curve_starts_when_every_env_has_finished_an_episode(lengths_by_env):
    num_envs = len(lengths_by_env)
    episodes, edges = simulate_episodes(lengths_by_env, 70), np.arange(0, 60 * num_envs)
    curve = curves.bin_episode_returns(episodes, edges, num_envs)
    start_step = episodes.groupby("env")["step"].min().max()
    np.testing.assert_equal(np.isnan(curve), edges[1:] < start_step)
    expected_first_point = episodes[episodes["step"] <= start_step]["return"].mean()
    assert curve[start_step - 1] == pytest.approx(expected_first_point)


@given(LENGTHS_BY_ENV, st.integers(1, 100))
def test_later_returns_do_not_change_earlier_points(lengths_by_env, step):
    episodes, edges = simulate_episodes(lengths_by_env, 70), np.arange(0, 120, 7)
    modified_returns = episodes["return"].where(episodes["step"] <= step, 99)
    expected, actual = (
        curves.bin_episode_returns(table, edges, len(lengths_by_env))[edges[1:] <= step]
        for table in (episodes, episodes.assign(**{"return": modified_returns}))
    )
    np.testing.assert_equal(actual, expected)


def test_nth_evaluations_of_all_seeds_fall_in_one_bin():
    run_metrics = [pd.Series(0, index=[100 + offset, 200 + offset, 300]) for offset in (0, 3)]
    assert curves.compute_shared_edges(run_metrics, 5).tolist() == [0, 103, 203, 300]
    assert curves.compute_shared_edges(run_metrics, 2).tolist() == [0, 103, 300]
