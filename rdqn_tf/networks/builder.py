"""Builds a Keras Q-network for a Gymnasium observation space, including its preprocessing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import gin
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rdqn_tf.networks import images
from rdqn_tf.networks.dense import Dense, LayerNormalization
from rdqn_tf.networks.dueling import PenalisedDueling
from rdqn_tf.networks.gru import ResettableGRU
from rdqn_tf.networks.scaling import ChannelScaler, FeatureScaler
from rdqn_tf.utils import checks, constraints, system
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import convert_to_nest

layers = tf.keras.layers

# (filters, kernel size, stride) for each layer.
NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
SMALL_CONVOLUTIONS = ((16, 3, 1),)  # Young and Tian 2019 (MinAtar)
_MIN_NATURE_IMAGE_SIZE = 36
_MAX_FINITE_BOUND = 1e7  # A space with larger bounds is treated as unbounded.
_MAX_UNITS = 16_384
# A run holds each weight in three networks, the optimizer, the gradients and several copies.
BYTES_PER_WEIGHT = 4 * 16


@gin.configurable(module="rdqn_tf.networks")
def q_network(
    observation_space: spaces.Space[Any],
    num_actions: constraints.PositiveInt,
    hidden: Sequence[int] = (64, 64),
    convolutions: Sequence[Sequence[int]] | None = None,
    activation: Literal["relu", "elu", "gelu", "swish", "tanh"] = "relu",
    layer_norm: bool = True,
    dueling: bool = False,
    scaling: Literal["observed", "bounds"] = "observed",
    image_axes: str | Sequence[str] = "auto",
    memory: Annotated[int, constraints.Interval(ge=0, le=_MAX_UNITS)] = 0,
    last_action: bool = True,
    dueling_penalty: constraints.NonNegativeFloat = 0.0,
) -> tf.keras.Model:
    """Builds a Q-network for raw observations.

    Discrete subspaces are one-hot encoded, boxes are normalized, and images pass through
    convolutions. The resulting features are concatenated and passed to an MLP.

    Args:
        observation_space: The space of one observation.
        num_actions: The number of outputs.
        hidden: The width of each hidden layer.
        convolutions: (filters, kernel size, stride) for each convolutional layer. The default
            depends on the image size.
        activation: The activation function of the hidden and convolutional layers.
        layer_norm: Whether layer normalization precedes each hidden layer's activation.
        dueling: Whether Q is a state value plus mean-centered advantages (Wang et al. 2016).
        scaling: The observation normalization of a box. "observed" uses running statistics of the
            training data, and "bounds" uses the bounds of the space.
        image_axes: "auto", a letter for each axis of an image as in "HWC" or "CHW", or a list with
            one of these for each multidimensional array.
        memory: The number of units of a GRU after the hidden layers, or 0 for no recurrence.
        last_action: Whether a recurrent network also receives the previous action.
        dueling_penalty: If positive, the network is dueling, and an L2 penalty with this
            coefficient replaces the centering of the advantages (Daley et al. 2025).

    Returns:
        A model from a [B, ...] nest of observations to [B, num_actions] Q-values. A recurrent model
        also takes the previous actions, the episode-start flags and the recurrent state, which
        `RecurrentQFunction` supplies, and also returns the next state.

    Raises:
        UsageError: If an argument is invalid, or the weights would exceed the free memory.
    """
    constraints.check_arguments(q_network, locals())
    space_nest = convert_to_nest(observation_space)
    array_spaces = tf.nest.flatten(space_nest)
    spatial_axes = images.find_spatial_axes(array_spaces, image_axes)
    _check_hidden(hidden)
    if convolutions is not None:
        _check_convolutions(convolutions, has_image=any(spatial_axes))
    if not (memory or last_action):
        raise UsageError("q_network.last_action has no effect without q_network.memory.")

    def encode_input(array: tf.Tensor, space: Any, axes: images.SpatialAxes | None) -> tf.Tensor:
        if axes is None:
            return _encode_vector(array, space, scaling == "observed")
        image = _encode_image(array, space, axes, scaling == "observed")
        return _apply_convolutions(image, convolutions, activation)

    def apply_hidden_layer(features: tf.Tensor, units: int) -> tf.Tensor:
        features = _apply_dense(features, units)
        return layers.Activation(activation)(
            LayerNormalization(epsilon=1e-6)(features) if layer_norm else features
        )

    inputs = tf.nest.map_structure(
        lambda space: tf.keras.Input(space.shape, dtype=space.dtype.name), space_nest
    )
    encodings = list(map(encode_input, tf.nest.flatten(inputs), array_spaces, spatial_axes))
    features = encodings[0] if len(encodings) == 1 else layers.Concatenate()(encodings)
    features = functools.reduce(apply_hidden_layer, hidden, features)
    if memory:
        previous_action = tf.keras.Input((), dtype="int32")  # The index plus 1, or 0 for none.
        is_first, state = tf.keras.Input([None], dtype="bool"), tf.keras.Input([memory])
        inputs = [inputs, previous_action, is_first, state]
        if last_action:  # If there are more outputs than actions, the extra columns stay zero.
            features = layers.Concatenate()(
                [features, tf.one_hot(previous_action - 1, num_actions)]
            )
        _require_weight_memory("q_network.memory", 3 * memory * (memory + features.shape[-1]))
        gru_outputs, next_state = ResettableGRU(memory)([features, is_first, state])
        features = apply_hidden_layer(layers.Concatenate()([features, gru_outputs]), memory)
    if dueling_penalty:
        q = PenalisedDueling(dueling_penalty)(_apply_dense(features, 1 + num_actions))
    else:
        q = _apply_dense(features, num_actions)
        if dueling:
            q = _apply_dense(features, 1) + q - tf.reduce_mean(q, axis=-1, keepdims=True)
    return tf.keras.Model(inputs, [q, next_state] if memory else q)


def _check_hidden(hidden: Any) -> None:
    is_list = isinstance(hidden, list | tuple)
    checks.require(is_list, "q_network.hidden", "a list of widths, such as [128, 128]", hidden)
    for index, units in enumerate(hidden):
        checks.check_integer(f"q_network.hidden[{index}]", units, high=_MAX_UNITS)


def _check_convolutions(convolutions: Any, has_image: bool) -> None:
    if not has_image:
        raise UsageError("q_network.convolutions has no effect: the observation has no image.")
    are_triples = isinstance(convolutions, list | tuple) and all(
        isinstance(layer, list | tuple) and len(layer) == 3 for layer in convolutions
    )
    expected = "a list of (filters, kernel size, stride)"
    checks.require(are_triples, "q_network.convolutions", expected, convolutions)
    for value in tf.nest.flatten(convolutions):
        checks.check_integer("Each number in q_network.convolutions", value, high=_MAX_UNITS)


def _encode_image(
    array: tf.Tensor, space: Any, spatial_axes: images.SpatialAxes, uses_statistics: bool
) -> tf.Tensor:
    """Returns normalized [B, H, W, channels] floats."""
    is_numeric = isinstance(space, spaces.Box) and space.dtype != bool
    uses_statistics, itemsize = uses_statistics and is_numeric, space.dtype.itemsize
    if not uses_statistics or itemsize < 4:
        # oneDNN transposes floats much faster than TensorFlow transposes bytes.
        array = tf.cast(array, tf.float32)
    image = images.AsImage(spatial_axes)(array)
    low, high = (float(space.low.min()), float(space.high.max())) if is_numeric else (0, 1)
    low, high = (low, high) if 0 < high - low < _MAX_FINITE_BOUND else (0, 1)
    inverse_scale = 1 / (high - low)
    if uses_statistics:
        return ChannelScaler(jointly=itemsize == 1, centre=low, gain=inverse_scale)(image)
    return image if (low, high) == (0, 1) else (image - low if low else image) * inverse_scale


def _encode_vector(array: tf.Tensor, space: Any, uses_statistics: bool) -> tf.Tensor:
    """Returns normalized or one-hot [B, features] floats."""
    if len(space.shape) != 1:
        array = tf.reshape(array, (-1, math.prod(space.shape)))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        depths = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        indices = tf.cast(array, tf.int64) - np.ravel(space.start).astype(np.int64)
        one_hots = [tf.one_hot(indices[:, i], depth) for i, depth in enumerate(depths)]
        return tf.concat(one_hots, axis=-1)
    if isinstance(space, spaces.MultiBinary):
        return tf.cast(array, tf.float32)
    limit = _MAX_FINITE_BOUND
    low, high = (np.clip(b.ravel().astype(float), -limit, limit) for b in (space.low, space.high))
    is_bounded = (low < high) & (-limit < low) & (high < limit)
    offset = np.where(is_bounded, (high + low) / 2, 0).astype(np.float32)
    inverse_scale = (1 / np.where(is_bounded, (high - low) / 2, 1)).astype(np.float32)
    if uses_statistics and space.dtype != bool:
        return FeatureScaler(offset, inverse_scale)(array)
    array = tf.cast(array, tf.float32)
    return (array - offset if offset.any() else array) * inverse_scale


def _apply_convolutions(image: tf.Tensor, convolutions: Any, activation: str) -> tf.Tensor:
    """Maps [B, H, W, channels] to [B, features]."""
    if convolutions is None:
        is_large = min(image.shape[1:3]) >= _MIN_NATURE_IMAGE_SIZE
        convolutions = NATURE_CONVOLUTIONS if is_large else SMALL_CONVOLUTIONS
    for filters, kernel_size, stride in convolutions:
        max_size, name = min(image.shape[1:3]), "A kernel size in q_network.convolutions"
        checks.require(kernel_size <= max_size, name, f"at most {max_size}", kernel_size)
        fan_in = kernel_size * kernel_size * image.shape[-1]
        _require_weight_memory("the weights of q_network.convolutions", fan_in * filters)
        image = layers.Conv2D(
            filters, kernel_size, stride, activation=activation, **_make_initializers(fan_in)
        )(image)
    return layers.Flatten()(image)


def _apply_dense(features: tf.Tensor, units: int) -> tf.Tensor:
    fan_in = features.shape[-1]
    description = f"the weights of a layer with {fan_in:,} inputs and {units:,} units"
    _require_weight_memory(description, fan_in * units)
    return Dense(units, **_make_initializers(fan_in))(features)


def _require_weight_memory(description: str, weight_count: int) -> None:
    system.require_memory({description: BYTES_PER_WEIGHT * weight_count})


def _make_initializers(fan_in: int) -> dict[str, Any]:
    """Returns kernel and bias initializers that are uniform in ±1/√fan_in.

    Random biases distribute the activation thresholds over a low-dimensional input space.
    """
    limit = fan_in**-0.5
    names = ("kernel_initializer", "bias_initializer")
    return {name: tf.keras.initializers.RandomUniform(-limit, limit) for name in names}
