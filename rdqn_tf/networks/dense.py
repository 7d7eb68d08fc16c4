"""Equivalents of two Keras layers that XLA compiles to faster CPU code.

XLA compiles a matrix product over a very short axis to scalar loops. With two actions, that one
product would take half of a small network's gradient step.
"""

from __future__ import annotations

import tensorflow as tf

from rdqn_tf.tf_compat import functions, internals

_MAX_UNROLLED_SIZE = 8  # A product over an axis of at most this size is unrolled into a sum.


class Dense(tf.keras.layers.Dense):
    """A dense layer for [B, features] inputs, with a bias and without an activation."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if min(self.kernel.shape) > _MAX_UNROLLED_SIZE or not internals.is_in_xla_context():
            return super().call(inputs)
        return _apply_affine_map(inputs, tf.identity(self.kernel), tf.identity(self.bias))


class LayerNormalization(tf.keras.layers.LayerNormalization):
    """Normalizes over the last axis, with half as many operations as the Keras layer."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        centered = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
        variance = tf.reduce_mean(centered * centered, -1, keepdims=True)
        return centered * tf.math.rsqrt(variance + self.epsilon) * self.gamma + self.beta


def _apply_affine_map(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns `x @ kernel + bias`, with short products unrolled in the backward pass too."""

    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        x_gradient = _multiply_matrices(upstream, tf.transpose(kernel))
        if x.shape[1] > _MAX_UNROLLED_SIZE:
            kernel_gradient = _multiply_matrices(tf.transpose(x), upstream)
            return x_gradient, kernel_gradient, tf.reduce_sum(upstream, 0)
        # With a row of ones appended, one product gives the gradients of the kernel and the bias.
        gradients = tf.concat([tf.transpose(x), tf.ones_like(x[None, :, 0])], 0) @ upstream
        return x_gradient, gradients[:-1], gradients[-1]

    return functions.call_with_gradient(
        lambda: _multiply_matrices(x, kernel) + bias, [x, kernel, bias], compute_gradients
    )


def _multiply_matrices(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    if (inner_size := left.shape[1]) <= _MAX_UNROLLED_SIZE:
        return tf.add_n([left[:, i, None] * right[i] for i in range(inner_size)])
    return left @ right
