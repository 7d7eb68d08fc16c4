import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf import returns, rules
from rdqn_tf.agents import quantiles
from tests import reference
from tests.agents.factories import OFF_POLICY_BINDINGS, CoinFlipEnv

HEAD = quantiles.quantiles(4)


def compute_target_atoms(name, seed, lambda_, horizon):
    batch = reference.make_random_batch(seed)
    outputs = np.random.default_rng(seed).normal(size=(3, 12, 3 * 4))
    batch["q"] = HEAD.q_values(tf.constant(outputs)).numpy()
    tensors = {key: tf.constant(value) for key, value in batch.items()}
    timesteps = [tensors.pop(key) for key in ("rewards", "discounts", "boundary")]
    steps = rules.Steps(tf.constant(lambda_, tf.float64), **tensors)
    sequences = returns.Sequences(reference.make_rule(name), horizon, steps, *timesteps)
    return HEAD.targets(tf.constant(outputs), sequences), batch


@pytest.mark.parametrize("name", reference.RULE_NAMES)
@settings(max_examples=5)
@given(seed=st.integers(0, 999), lambda_=st.floats(0, 1), horizon=st.integers(1, 5))
def test_the_weights_sum_to_one_and_the_mean_is_the_scalar_target(name, seed, lambda_, horizon):
    targets, batch = compute_target_atoms(name, seed, lambda_, horizon)
    np.testing.assert_allclose(targets[:, :, 1].numpy().sum(-1), 1)
    means = np.where(batch["boundary"][:, :-horizon], 0, HEAD.mean(targets))
    np.testing.assert_allclose(
        means, reference.compute_targets(name, lambda_, horizon, **batch), atol=1e-9
    )


def test_the_loss_is_the_quantile_loss_of_each_atom():
    targets = compute_target_atoms("retrace", 0, 0.9, 3)[0][0].numpy()
    outputs = np.random.default_rng(1).normal(size=(9, 3, 4))
    errors = targets[:, 0, None, :] - outputs[:, 2, :, None]
    levels = np.array([1, 3, 5, 7])[:, None] / 8
    expected = (targets[:, 1, None, :] * errors * (levels - (errors < 0))).sum(-1).mean(-1)
    loss = HEAD.loss(tf.constant(targets), tf.constant(outputs.reshape(9, 12)), tf.fill([9], 2))
    np.testing.assert_allclose(loss, expected)


@pytest.mark.slow
def test_the_greedy_return_distribution_is_learned_off_policy(tmp_path):
    rdqn_tf.learn(
        CoinFlipEnv,
        gin_files="gin/quantiles.gin",
        gin_params=[*OFF_POLICY_BINDINGS, "quantiles.count = 8", "Run.updates_per_step = 0.25"],
        gamma=1.0,
        horizon=3,
        steps=30_000,
        deterministic=True,
        root_dir=tmp_path,
    )
    binomial_quantiles = 100 * np.array([0, 1, 1, 1, 2, 2, 2, 3])
    export = tf.saved_model.load(str(tmp_path / "policy"))
    np.testing.assert_allclose(export.quantiles(np.array([0]))[0, 0], binomial_quantiles, atol=15)
    policy = rdqn_tf.load(tmp_path).policy
    np.testing.assert_allclose(policy.quantiles([0]).mean(-1), policy.q_values([0]), atol=1e-4)
