"""Outliers do not affect observation normalization or the value scale."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf.networks import ChannelScaler, FeatureScaler, outliers
from tests.cue_envs import MAX_RETURN, QUICK_RUN, BinaryCueEnv, make_unbounded_box
from tests.networks.test_normalization import fit_scaler

SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "binary": lambda rng, n: rng.integers(2, size=n).astype(float),
    "rare flag": lambda rng, n: (np.arange(n) % 100 == 1).astype(float),
    "sparse": lambda rng, n: (np.arange(n) % 40 == 1) * rng.uniform(1, 10, n),
}


@given(
    st.sampled_from(sorted(SAMPLERS)),
    st.lists(st.sampled_from([-9999.0, 9999.0, 1e6, 1e30]), max_size=2),
    st.sampled_from([1, 5, 150, 2000]),
    st.floats(-6, 6),
)
def test_sentinels_of_any_frequency_are_the_only_outliers(
    distribution, sentinels, repeat_count, exponent
):
    clean_samples = SAMPLERS[distribution](np.random.default_rng(0), 400)
    samples = np.concatenate([clean_samples, np.repeat(sentinels, repeat_count)]) * 10**exponent
    inliers = outliers.find_inliers(samples[:, None])[:, 0]
    assert not inliers[400:].any()
    assert inliers[:400].mean() > 0.98
    assert np.ptp(samples[inliers]) > 0.4 * np.ptp(samples[:400])


def test_inliers_stay_distinguishable_despite_outliers_and_a_heavy_tail():
    rng = np.random.default_rng(0)
    cues = rng.integers(2, size=(5, 512))
    corrupted_cues = np.where(
        rng.random(cues.shape) < 0.03, 10 ** rng.uniform(2, 30, cues.shape), cues
    )
    batches = np.stack([corrupted_cues, rng.lognormal(0, 3, cues.shape)], -1).astype(np.float32)
    layer = fit_scaler(FeatureScaler(), *batches)
    difference = np.diff(layer(np.float32([[0, 0], [1, 1]])), axis=0)[0]
    assert difference[0] == pytest.approx(2, rel=0.1)
    assert difference[1] > 0.02  # Without outlier removal it is under 0.001.


def test_large_values_stay_ordered_and_bounded():
    layer = fit_scaler(FeatureScaler(), np.float32([[0], [1]]))
    normalized = layer(np.float32([[-1e38], [-9999], [0], [1], [50], [100], [1e6], [1e30]]))
    assert np.diff(normalized[:, 0]).min() > 0.1
    assert np.abs(normalized).max() < 10


def test_statistics_restart_if_an_outlier_precedes_the_first_inlier():
    outlier_batch, flag_batch = np.zeros((2, 100, 1), np.float32)
    outlier_batch[3], flag_batch[5] = 1e6, 1
    layer = fit_scaler(FeatureScaler(), outlier_batch, flag_batch, outlier_batch)
    assert 1.5 < float(layer(flag_batch)[5, 0]) < 3


def test_provisional_statistics_restart_in_new_units():
    batch = np.random.default_rng(0).normal(size=(100, 1)).astype(np.float32)
    layer = fit_scaler(FeatureScaler(), batch)
    expected, rescaled_batch = layer(batch), 500 + batch / 100
    layer.mark_provisional()
    np.testing.assert_allclose(
        fit_scaler(layer, rescaled_batch)(rescaled_batch), expected, atol=0.01
    )


@pytest.mark.parametrize("saturated_image_count", [1, 40])
def test_saturated_pixel_does_not_change_the_image_scale(saturated_image_count):
    images = np.random.default_rng(0).uniform(0, 0.1, (40, 6, 6, 1)).astype(np.float32)
    images[:, 2, 3], images[:saturated_image_count, 0, 0] = 1, 1e6
    normalized = fit_scaler(ChannelScaler(), images)(tf.constant(images)).numpy()
    assert (normalized[0, 2, 3, 0], normalized[0, 0, 0, 0]) == (pytest.approx(1), 10)


@pytest.mark.parametrize("levels", [range(256), [0, 1, 2, 3, 250, 255], [0, 255]])
def test_image_without_outliers_is_normalized_by_its_full_range(levels):
    images = np.random.default_rng(0).choice(levels, (32, 20, 20, 3)).astype(np.float32)
    np.testing.assert_allclose(fit_scaler(ChannelScaler(True), images)(images), images / 255, 1e-5)


@pytest.mark.parametrize("reward", [-1e6, pytest.param(1e30, marks=pytest.mark.slow)])
def test_agent_learns_despite_one_outlier_observation_and_reward(reward):
    class SingleOutlierEnv(BinaryCueEnv):
        total_step_count = 0  # Over all instances.

        def step(self, action):
            observation, original_reward, *flags_and_info = super().step(action)
            SingleOutlierEnv.total_step_count += 1
            is_outlier = SingleOutlierEnv.total_step_count == 400
            return (
                observation + 1e6 * is_outlier,
                reward if is_outlier else original_reward,
                *flags_and_info,
            )

    bindings = ["Run.evaluations = 0"]
    run = rdqn_tf.learn(
        lambda: SingleOutlierEnv(make_unbounded_box()), gin_params=bindings, **QUICK_RUN
    )
    assert run.episodes["return"].abs().max() == pytest.approx(abs(reward), rel=1e-4)
    assert run.summary["eval_return"] == MAX_RETURN


@pytest.mark.slow
def test_recurring_rare_penalty_affects_the_q_values():
    class RarePenaltyEnv(BinaryCueEnv):
        def step(self, action):
            observation, _, *flags_and_info = super().step(action)
            reward = action * (-500.0 if self.np_random.random() < 0.02 else 1.0)
            return observation, reward, *flags_and_info

    run = rdqn_tf.learn(RarePenaltyEnv, **QUICK_RUN | {"steps": 4000, "gamma": 0.0})
    assert run.policy.q_values([[0], [1]])[:, 1].max() < -3  # The mean is about −9.


@pytest.mark.slow
def test_weights_from_init_from_adapt_to_new_units(tmp_path):
    rdqn_tf.learn(BinaryCueEnv, root_dir=tmp_path, **QUICK_RUN)
    space = spaces.Box(500, 501, (1,))
    run = rdqn_tf.learn(
        lambda: BinaryCueEnv(
            space, lambda cue: np.float32([500.01 - cue / 100]), reward_scale=1e-4
        ),
        init_from=tmp_path,
        **QUICK_RUN,
    )
    assert run.summary["eval_return"] == pytest.approx(MAX_RETURN * 1e-4)
