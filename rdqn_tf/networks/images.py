"""Detects the images in an observation space, and their height and width axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.spaces import convert_to_nest

SpatialAxes = tuple[int, int]  # The height axis and the width axis, not counting the batch axis.

_HEURISTICS = ("auto", "shorter_end")
_MAX_COLOR_CHANNELS = 4
_MIN_IMAGE_SIZE = 5
_MIN_2D_IMAGE_SIZE = 8  # A smaller matrix is more often a list of objects than an image.


class AsImage(tf.keras.layers.Layer):
    """Transposes its input to [B, H, W, channels], and merges all other axes into the channels.

    Args:
        sides: The spatial axes of the input. Stored Keras configs hold this argument's name.
    """

    def __init__(self, sides: SpatialAxes, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self._spatial_axes = sides

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sides": self._spatial_axes}

    def build(self, input_shape: tf.TensorShape) -> None:
        shape = tuple(input_shape[1:])
        channel_axes = (axis for axis in range(len(shape)) if axis not in self._spatial_axes)
        self._permutation = (*self._spatial_axes, *channel_axes)
        height, width, *channel_shape = (shape[axis] for axis in self._permutation)
        channel_count = math.prod(channel_shape)
        self._image_shape = (height, width, channel_count)
        self.description = (
            f"Reading the shape {shape} as an image of {height}×{width} with {channel_count} "
            f"channel{'s' * (channel_count > 1)}. To change that, bind q_network.image_axes."
        )

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        transposed = tf.transpose(inputs, [0, *(axis + 1 for axis in self._permutation)])
        return tf.reshape(transposed, (-1, *self._image_shape))


def describe_images(network: Any) -> list[str]:
    """Returns a sentence on the layout of each image input of a built network."""
    return [layer.description for layer in network.submodules if isinstance(layer, AsImage)]


def has_image(space: spaces.Space[Any]) -> bool:
    """Returns whether `q_network` applies convolutions to any array of `space` by default."""
    return any(find_spatial_axes(tf.nest.flatten(convert_to_nest(space)), "auto"))


def find_spatial_axes(array_spaces: list[Any], image_axes: Any) -> list[SpatialAxes | None]:
    """Returns the spatial axes of each array space, or None for one that is not an image.

    Args:
        array_spaces: The flattened observation space.
        image_axes: A layout, or a list with one for each multidimensional space. A layout is the
            heuristic "auto" or "shorter_end", or a pattern such as "CHW". A single pattern applies
            to the spaces of its rank, and "auto" to the others.

    Raises:
        UsageError: If `image_axes` is malformed, or does not match the spaces.
    """
    candidates = list(filter(_is_multidimensional, array_spaces))
    is_list = isinstance(image_axes, list | tuple)
    for layout in image_axes if is_list else [image_axes]:
        is_pattern = isinstance(layout, str) and layout.replace("C", "") in ("HW", "")
        is_valid = is_pattern or layout in _HEURISTICS
        expected = "'auto', or a letter for each axis as in 'HWC' or 'CHW'"
        checks.require(is_valid, "q_network.image_axes", expected, layout)
    layouts = list(image_axes) if is_list else [image_axes] * len(candidates)
    matches = list(map(_matches_layout, candidates, layouts))
    is_applicable = all(matches) if is_list else any(matches) or image_axes in _HEURISTICS
    if len(layouts) != len(candidates) or not is_applicable:
        shapes = ", ".join(str(space.shape) for space in candidates) or "none"
        raise UsageError(
            f"q_network.image_axes = {image_axes!r} does not match the shapes of the observation's "
            f"multidimensional arrays: {shapes}."
        )
    axes = map(_resolve_layout, candidates, layouts)
    return [next(axes) if _is_multidimensional(space) else None for space in array_spaces]


def _is_multidimensional(space: Any) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) > 1


def _is_stacked(space: Any) -> bool:
    return getattr(space, "is_stacked", False)


def _matches_layout(space: Any, layout: str) -> bool:
    """Returns whether `layout` suits the rank of `space`. It may omit the frame-stack axis."""
    return layout in _HEURISTICS or len(space.shape) - len(layout) in (0, int(_is_stacked(space)))


def _resolve_layout(space: Any, layout: str) -> SpatialAxes | None:
    shape = space.shape
    if layout not in _HEURISTICS and _matches_layout(space, layout):
        pattern = layout.rjust(len(shape), "C")
        return (pattern.index("H"), pattern.index("W")) if "H" in pattern else None
    if layout == "shorter_end":
        height_axis = int(len(shape) == 4 or (len(shape) == 3 and shape[0] < shape[2]))
    else:
        stack_rank = int(_is_stacked(space) or len(shape) == 4)
        height_axis = stack_rank + _is_channels_first(shape[stack_rank:])
    spatial_shape = shape[height_axis : height_axis + 2]
    if len(shape) == 2:
        is_large = len(spatial_shape) == 2 and min(spatial_shape) >= _MIN_2D_IMAGE_SIZE
        is_image = is_large and np.dtype(space.dtype).itemsize == 1
    else:
        is_image = len(shape) <= 4 and min(spatial_shape) >= _MIN_IMAGE_SIZE
    return (height_axis, height_axis + 1) if is_image else None


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is more likely CHW than HWC.

    A short last or first axis holds colors. Otherwise the more nearly square image is chosen.
    """
    if len(shape) != 3 or shape[2] <= _MAX_COLOR_CHANNELS:
        return False
    first, middle, last = shape
    is_more_square = abs(math.log(middle / last)) < abs(math.log(middle / first))
    return first <= _MAX_COLOR_CHANNELS or is_more_square
