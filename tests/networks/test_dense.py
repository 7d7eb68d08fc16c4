"""The XLA-optimized layers compute the same values as the Keras layers."""

import numpy as np
import pytest
import tensorflow as tf

from rdqn_tf.networks.dense import Dense, LayerNormalization


@pytest.mark.parametrize(("input_size", "units"), [(1, 1), (2, 64), (64, 3), (8, 8), (9, 9)])
def test_dense_values_and_gradients_under_xla_match_an_affine_map(input_size, units):
    rng = np.random.default_rng(0)
    x, kernel, bias, upstream = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((5, input_size), (input_size, units), (units,), (5, units))
    )
    layer = Dense(units)
    layer.build(x.shape)
    layer.set_weights([kernel, bias])

    @tf.function(jit_compile=True)
    def compute_gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, *tape.gradient(y, [x, *layer.weights], tf.constant(upstream))

    expected_values = (x @ kernel + bias, upstream @ kernel.T, x.T @ upstream, upstream.sum(0))
    for actual, expected in zip(compute_gradients(x), expected_values, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    operations = compute_gradients.get_concrete_function(x).graph.get_operations()
    assert all(op.type != "BiasAdd" for op in operations) == (min(input_size, units) <= 8)


def test_layer_normalization_matches_keras():
    x = np.random.default_rng(0).normal(3, 5, size=(4, 16)).astype(np.float32)
    optimized_layer, keras_layer = LayerNormalization(), tf.keras.layers.LayerNormalization()
    for layer in (optimized_layer, keras_layer):
        layer.build(x.shape)
        layer.set_weights([x[0], x[1]])
    np.testing.assert_allclose(optimized_layer(x), keras_layer(x), atol=1e-4)
