import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rdqn_tf.evaluation.intervals import compute_interval

# A sampling function of a generator and a sample size, and the distribution's mean.
DISTRIBUTIONS = {
    "rare loss": (lambda rng, n: np.where(rng.random(n) < 0.03, -100.0, 1.0), -2.03),
    "noisy rare loss": (
        lambda rng, n: rng.normal(size=n) - 500 * (rng.random(n) < 0.005),
        -2.5,
    ),
    "rare win": (lambda rng, n: 1.0 * (rng.random(n) < 0.01), 0.01),
    "log-normal": (lambda rng, n: rng.lognormal(0, 2, n), np.exp(2)),
    "normal": (lambda rng, n: rng.normal(size=n), 0.0),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("episode_count", [5, 30, 400])
def test_interval_covers_the_mean(name, episode_count):
    (sample, mean), rng, covered_count = DISTRIBUTIONS[name], np.random.default_rng(0), 0
    for _ in range(400):
        training_returns = sample(rng, 2000)
        low, high = compute_interval(
            sample(rng, episode_count), (min(training_returns), max(training_returns))
        )
        covered_count += low <= mean <= high
        assert low < high
    assert covered_count >= 0.93 * 400


def test_interval_approaches_students_t_for_a_large_normal_sample():
    returns = np.random.default_rng(0).normal(size=1000)
    expected = np.diff(stats.ttest_1samp(returns, 0).confidence_interval())
    assert expected <= np.diff(compute_interval(returns, None)) <= 1.15 * expected


def test_constant_returns_approximate_the_clopper_pearson_bound():
    low, high = compute_interval(np.ones(100), (0, 1))
    assert (low, high) == (pytest.approx(0.025 ** (1 / 100), abs=0.002), 1)


def test_interval_has_zero_width_only_if_all_known_returns_are_equal():
    assert compute_interval(np.full(30, 0.1), (0.1, 0.1)) == pytest.approx([0.1, 0.1])
    assert compute_interval(np.ones(30), None) is None
    assert compute_interval(np.ones(1), (0, 2)) is None


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=20), st.floats(1e-6, 1e6))
def test_interval_scales_and_reflects_with_the_returns(values, scale):
    returns = np.array(values, float)
    low, high = compute_interval(returns, (-60, 70))
    reflected = compute_interval(-scale * returns, (-70 * scale, 60 * scale))
    assert low <= returns.mean() <= high
    assert reflected == pytest.approx([-scale * high, -scale * low], abs=1e-3 * scale)
