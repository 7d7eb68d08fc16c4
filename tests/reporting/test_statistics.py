"""Point estimates and bootstrap intervals match closed forms and rliable."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rliable import metrics

from rdqn_tf.reporting import statistics

SCORES = st.lists(st.integers(0, 9), min_size=1, max_size=6)


@given(SCORES, SCORES)
def test_improvement_probability_averages_over_pairs_of_runs(scores, baseline_scores):
    expected = np.mean([(x > y) + (x == y) / 2 for x in scores for y in baseline_scores])
    estimate = statistics.estimate_improvement_probability(scores, baseline_scores)
    assert estimate.value == pytest.approx(expected)


def test_iqm_ignores_outliers():
    assert statistics.estimate_iqm([-1000, 0, 1, 2, 3, 6, 7, 1000]).value == 3


def test_iqm_weights_tasks_equally_regardless_of_run_count():
    assert statistics.estimate_iqm([0] * 12, [1] * 4).value == pytest.approx(0.5)


def test_mean_interval_matches_the_normal_approximation():
    sample = np.random.default_rng(0).normal(5, 2, 400)
    value, low, high = statistics.estimate_mean(sample)
    np.testing.assert_allclose([value - low, high - value], 1.96 * sample.std() / 20, rtol=0.1)


@pytest.mark.parametrize(
    ("scores", "expected"), [([], "–"), ([3], "3.0"), ([3, 3], "3.0"), ([3, 5], "4.0 [3.0, 5.0]")]
)
def test_interval_requires_two_distinct_scores(scores, expected):
    assert statistics.estimate_mean(scores).format_with_interval() == expected


def test_difference_interval_matches_the_normal_approximation():
    rng = np.random.default_rng(0)
    scores, baseline_scores = rng.normal(9, 3, 300), rng.normal(5, 8, 400)
    value, low, high = statistics.estimate_difference(scores, baseline_scores)
    assert value == pytest.approx(scores.mean() - baseline_scores.mean())
    standard_error = np.sqrt(scores.var() / 300 + baseline_scores.var() / 400)
    np.testing.assert_allclose([value - low, high - value], 1.96 * standard_error, rtol=0.1)


def test_aggregate_metrics_match_rliable():
    # Each array is [runs, tasks].
    scores, baseline_scores = np.random.default_rng(0).integers(20, size=(2, 7, 3)) / 10
    thresholds = np.linspace(0, 2, 9)
    samples = [sample for pair in zip(scores.T, baseline_scores.T, strict=True) for sample in pair]
    probability = statistics.estimate_improvement_probability(*samples).value
    assert probability == pytest.approx(metrics.probability_of_improvement(scores, baseline_scores))

    def compute_reference_metrics(sample):
        profile = [(sample > threshold).mean() for threshold in thresholds]
        return np.array([metrics.aggregate_iqm(sample), metrics.aggregate_mean(sample), *profile])

    # rliable's bootstrap cannot be imported with pandas 3, so this test does the resampling.
    resampled_metrics = [
        compute_reference_metrics(np.take_along_axis(scores, run_indices, 0))
        for run_indices in np.random.default_rng(1).integers(7, size=(1000, 7, 3))
    ]
    values, *interval = np.column_stack(
        [
            statistics.estimate_iqm(*scores.T),
            statistics.estimate_mean(*scores.T),
            statistics.estimate_performance_profile(thresholds, *scores.T),
        ]
    )
    np.testing.assert_allclose(values, compute_reference_metrics(scores))
    expected_interval = np.percentile(resampled_metrics, [2.5, 97.5], axis=0)
    np.testing.assert_allclose(interval, expected_interval, atol=0.06)
