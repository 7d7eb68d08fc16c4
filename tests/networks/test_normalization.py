"""Training is invariant to the units of observations and rewards."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf import networks
from rdqn_tf.networks import ChannelScaler, FeatureScaler, scaling
from rdqn_tf.replay.buffer import ReplayBatch
from tests import reference
from tests.cue_envs import MAX_RETURN, QUICK_RUN, BinaryCueEnv, make_unbounded_box
from tests.support import build_components, make_sequence_batch, make_trajectory

SMALL_MODEL_BINDINGS = [
    "Task.env = 'MountainCar-v0'",
    "q_network.hidden = [8]",
    "Run.batch_size = 4",
    "Run.updates_per_round = 4",
]


def make_random_sequences(plan):
    sequences = np.zeros(plan.sample_size, plan.sequence_spec.dtype)
    sequence_count, timestep_count, action_count = sequences["behavior_probs"].shape
    batch = reference.make_random_batch(0, timestep_count, action_count, sequence_count)
    sequences["observation_0"], sequences["discount"] = batch["q"][..., :2], batch["discounts"] > 0
    sequences["action"], sequences["reward"] = batch["actions"], batch["rewards"]
    sequences["behavior_probs"], sequences["boundary"] = batch["behavior_probs"], batch["boundary"]
    return sequences


def fit_scaler(layer, *batches):
    for batch in batches:
        with scaling.enable_updates(tf.constant(len(batch))):
            layer(tf.constant(batch))
    return layer


@settings(max_examples=16)
@given(st.floats(-6, 6), st.floats(-1e6, 1e6), st.sampled_from([FeatureScaler, ChannelScaler]))
def test_scaler_is_invariant_to_scale_and_offset(exponent, offset, scaler_class):
    original = np.random.default_rng(0).normal(size=(2, 50, 2, 2, 3))
    original = original[:, :, 0, 0] if scaler_class is FeatureScaler else original
    transformed = (original + offset) * 10**exponent
    results = (fit_scaler(scaler_class(), *x)(tf.constant(x[0])) for x in (original, transformed))
    np.testing.assert_allclose(*results, atol=3e-3)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "int64", "float16"])
def test_every_dtype_is_normalized(dtype):
    space = spaces.Dict({str(s): spaces.Box(0, 1, s, np.dtype(dtype)) for s in ((2,), (5, 5, 1))})
    batch = {key: np.stack([box.low, box.high]) for key, box in space.items()}
    network = networks.q_network(space, 2)
    with scaling.enable_updates(tf.constant(2)):
        network(batch)
    q_at_low, q_at_high = network(batch).numpy()
    assert np.abs(q_at_low - q_at_high).max() > 1e-3


def test_constant_rare_and_drifting_features_stay_in_range():
    early_batch = np.zeros((2000, 3), np.float32)
    early_batch[:, 0], early_batch[7, 1], early_batch[:, 2] = 0.1, 1e-5, np.linspace(-1, 1, 2000)
    layer = fit_scaler(FeatureScaler(), early_batch)
    normalized = layer(early_batch).numpy()
    assert not normalized[:, 0].any()
    assert (normalized[7, 1], normalized[0, 1]) == (
        pytest.approx(2, 0.01),
        pytest.approx(0, abs=0.01),
    )
    late_batch = early_batch * np.float32([1, 1, 1000])
    assert 7 < np.abs(layer(late_batch)).max() < 10
    assert np.abs(fit_scaler(layer, late_batch)(late_batch)[:, 2]).max() == pytest.approx(1.5, 0.01)


def test_targets_match_the_reference_in_reward_units():
    bindings = [*SMALL_MODEL_BINDINGS, "RDQNAgent.reward_scale_factor = None"]
    with build_components(*bindings) as (model, learner, *_):
        sequences = make_random_sequences(model.plan)
        sequences["reward"] *= 1000
        learner.start_round(ReplayBatch(sequences, 1.0), 4, 0)
        learner.get_weights()  # Waits for the round.
        agent, batch = model.agent, make_sequence_batch(model, sequences)
    online, target = agent.q_function, agent.target_q_function
    value_scale = float(online.denormalize_values(1.0))
    assert value_scale == pytest.approx(np.abs(sequences["reward"]).mean(), 1e-5)
    for online_statistic, target_statistic in zip(
        online.statistics, target.statistics, strict=True
    ):
        np.testing.assert_array_equal(online_statistic, target_statistic)
    expected = reference.compute_targets(
        "retrace",
        0.9,
        8,
        q=target(batch.observation)[0].numpy(),
        target_probs=np.full((4, 12, 3), 1 / 3),
        behavior_probs=batch.behavior_probs,
        actions=batch.action,
        rewards=batch.reward,
        discounts=0.99 * batch.discount,
        boundary=batch.boundary,
    )
    np.testing.assert_allclose(
        agent.compute_targets(batch).target, expected.ravel(), rtol=1e-4, atol=0.01
    )


def test_agent_train_updates_the_statistics_and_ignores_padding():
    with build_components(*SMALL_MODEL_BINDINGS) as (model, *_):
        sequences = make_random_sequences(model.plan)
    sequences["observation_0"] = 500 + sequences["observation_0"] / 100
    for name in ("observation_0", "behavior_probs", "reward"):
        sequences[name][0, :3] = 0
    model.agent.train(make_trajectory(sequences, np.s_[:, : model.agent.train_sequence_length]))
    (scaler,) = (x for x in model.agent.q_function.network.layers if isinstance(x, FeatureScaler))
    np.testing.assert_allclose(scaler.offset, [500, 500], atol=0.02)


def make_image_encoder(background, foreground, dtype):
    def encode_cue(cue):
        image = np.full((6, 6, 2), background, dtype)
        image[1 + 3 * cue, 2, 1] = foreground
        return image

    return encode_cue


UNIT_CASES = {
    "tiny values": (spaces.Box(-1e6, 1e6, (2,)), lambda cue: np.float32([1e-6 * cue, 0.3]), 1e4),
    "large offset": (make_unbounded_box(), lambda cue: np.float32([80_000 + 5 * cue]), 1e-4),
    "timestamp": (make_unbounded_box((), np.float64), lambda cue: np.float64(1.7e9 + cue), 1.0),
    "uint8 image": (
        spaces.Box(0, 255, (6, 6, 2), np.uint8),
        make_image_encoder(3, 4, np.uint8),
        1.0,
    ),
    "float image": (make_unbounded_box((6, 6, 2)), make_image_encoder(5e6, 6e6, np.float32), 1.0),
}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case == "large offset" else pytest.mark.slow)
        for case in UNIT_CASES
    ],
)
def test_defaults_learn_in_any_units_and_the_export_matches(case, tmp_path):
    space, encode_cue, reward_scale = UNIT_CASES[case]
    run = rdqn_tf.learn(
        lambda: BinaryCueEnv(space, encode_cue, reward_scale), root_dir=tmp_path, **QUICK_RUN
    )
    assert run.summary["eval_return"] == pytest.approx(MAX_RETURN * reward_scale)
    observations = np.array([encode_cue(0), encode_cue(1)])
    q = run.policy.q_values(observations)
    # An episode has 3.5 more steps on average, so at γ = 0.5 the correct action's value is 1.75.
    np.testing.assert_allclose(q.diagonal(), 1.75 * reward_scale, rtol=0.15)
    export = tf.saved_model.load(tmp_path / "policy")
    np.testing.assert_allclose(export.q_values(observations), q, 1e-4)
    logged_q = run.metrics.query("name == 'learning/q'")["value"].iloc[-1]
    assert logged_q == pytest.approx(1.75 * reward_scale, rel=0.2)
