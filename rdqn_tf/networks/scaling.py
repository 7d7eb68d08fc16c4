"""Observation normalization layers, which make training independent of the observation's units.

The running statistics are variables of the network, so every copy and export includes them. They
change only inside `enable_updates`, and exclude outliers. Before the first update, a layer
normalizes by the bounds of the observation space.
"""

from __future__ import annotations

import contextlib
import contextvars
import enum
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from rdqn_tf.networks import outliers
from rdqn_tf.tf_compat import internals

_MAX_OUTPUT = 10.0
_LINEAR_LIMIT = 5.0  # A feature's output grows logarithmically from here to `_MAX_OUTPUT`.
_MAX_EXCESS = 1e30
_MAX_FLOAT32_OFFSET_RATIO = 1e4  # At this offset / scale, float32 retains three digits.


class UpdateStage(enum.Flag):
    """The two stages of updating a `Scaler`."""

    # Runs in NumPy, since XLA would take a second to compile it. Occasional calls are enough.
    INLIER_RANGE = enum.auto()
    STATISTICS = enum.auto()
    ALL = INLIER_RANGE | STATISTICS


_UPDATE_REQUEST: contextvars.ContextVar[tuple[tf.Tensor, UpdateStage] | None] = (
    contextvars.ContextVar("update_request", default=None)
)


@contextlib.contextmanager
def enable_updates(
    batch_weight: tf.Tensor, stages: UpdateStage = UpdateStage.ALL
) -> Iterator[None]:
    """Makes each `Scaler` that is called in the block update its statistics from its input.

    Args:
        batch_weight: The scalar number of samples that the input counts as. 0 skips the update.
        stages: The stages of the update to run.
    """
    token = _UPDATE_REQUEST.set((batch_weight, stages))
    try:
        yield
    finally:
        _UPDATE_REQUEST.reset(token)


def make_statistic(
    initial_value: Any,
    dtype: Any = tf.float32,
    format_2_value: Any = None,
    name: str | None = None,
) -> tf.Variable:
    """Returns a non-trainable variable that every replica may assign.

    Args:
        initial_value: A number or an array.
        dtype: The variable's dtype.
        format_2_value: For a variable that format 2 lacks, the value that keeps its behavior.
        name: The variable's name in error messages.
    """
    aggregation = tf.VariableAggregation.ONLY_FIRST_REPLICA
    variable = tf.Variable(
        initial_value, trainable=False, name=name, dtype=dtype, aggregation=aggregation
    )
    if format_2_value is not None:
        shape = np.shape(initial_value)
        variable.format_2_value = np.full(shape, format_2_value, dtype.as_numpy_dtype)
    return variable


class Scaler(internals.RenamedAttributes, tf.keras.layers.Layer):
    """Computes (x − offset) × inverse_scale as float32, for each feature on the last axis.

    `centre` and `gain` keep their names because they are keys of stored Keras configs.

    Args:
        centre: The offset before the first update, as a scalar or [features].
        gain: The inverse scale before the first update, as a scalar or [features].
    """

    renamed_attributes: ClassVar = {
        "centre": "offset",
        "rounded_centre": "float32_offset",
        "gain": "inverse_scale",
        "rows": "sample_count",
        "squared": "mean_squared_deviation",
        "absolute": "mean_absolute_deviation",
        "highest": "maximum",
    }

    def __init__(self, centre: Any = 0.0, gain: Any = 1.0, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self._initial_values = {
            "centre": np.asarray(centre).tolist(),
            "gain": np.asarray(gain).tolist(),
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._initial_values}

    def build(self, input_shape: tf.TensorShape) -> None:
        # Checkpoints identify variables by their order of creation.
        zeros = np.zeros(input_shape[-1])
        offset, inverse_scale = (zeros + self._initial_values[key] for key in ("centre", "gain"))
        self.offset = make_statistic(offset, tf.float64, name="offset")
        self.float32_offset = make_statistic(offset, name="float32_offset")
        self.inverse_scale = make_statistic(inverse_scale, name="inverse_scale")
        self.sample_count = make_statistic(0.0, tf.float64, name="sample_count")
        self.inlier_low = make_statistic(zeros + 1, tf.float64, format_2_value=1)
        self.inlier_high = make_statistic(zeros, tf.float64, format_2_value=0)
        self.is_provisional = make_statistic(zeros + 1, tf.float64, format_2_value=0)
        self.count_at_restart = make_statistic(zeros, tf.float64, format_2_value=0)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        request = _UPDATE_REQUEST.get()
        if request is not None:
            batch_weight, stages = request
            if UpdateStage.INLIER_RANGE in stages and not internals.is_in_xla_context():
                self._update_inlier_range(inputs, batch_weight)
            if UpdateStage.STATISTICS in stages:
                self._update_statistics(inputs, tf.cast(batch_weight, tf.float64))
        deviations = tf.cast(inputs, tf.float32) - self._collapse_if_shared(self.float32_offset)
        if inputs.dtype.size > 4 or inputs.dtype in (tf.int32, tf.uint32):
            # TFLite cannot subtract in float64. It prunes this branch if no feature needs it.
            offset_ratio = tf.abs(self.float32_offset * self.inverse_scale)
            needs_float64 = offset_ratio > _MAX_FLOAT32_OFFSET_RATIO
            exact_deviations = tf.cast(tf.cast(inputs, tf.float64) - self.offset, tf.float32)
            deviations = tf.where(needs_float64, exact_deviations, deviations)
        return self._limit_output(deviations * self._collapse_if_shared(self.inverse_scale))

    def mark_provisional(self) -> None:
        """Lets the next batch replace the statistics if it shows that the units have changed."""
        for variable, value in zip(self._get_range_variables(), (1, 0, 1), strict=True):
            variable.assign(np.full(variable.shape, value, float))

    def _get_range_variables(self) -> list[tf.Variable]:
        """Returns the variables that hold an `outliers.InlierRange`."""
        return [self.inlier_low, self.inlier_high, self.is_provisional]

    def _update_inlier_range(self, inputs: tf.Tensor, batch_weight: tf.Tensor) -> None:
        def compute_range(batch: np.ndarray, offset: Any, scale: Any, *state: Any) -> np.ndarray:
            previous_range = outliers.InlierRange(state[0], state[1], state[2] > 0)
            samples = self._reshape_batch(batch).astype(float)
            inlier_range, restarts = outliers.update_range(previous_range, samples, offset, scale)
            return np.array([*inlier_range, restarts], float)

        variables = self._get_range_variables()
        scale = tf.math.reciprocal_no_nan(tf.cast(self.inverse_scale, tf.float64))
        arguments = [inputs, self.offset, scale, *variables]
        result = tf.numpy_function(compute_range, arguments, tf.float64)
        *values, restarts = tf.unstack(tf.ensure_shape(result, (4, *self.offset.shape)))
        values.append(tf.where(restarts > 0, self.sample_count, self.count_at_restart))
        for variable, value in zip([*variables, self.count_at_restart], values, strict=True):
            variable.assign(tf.where(batch_weight > 0, value, variable))

    def _update_statistics(self, inputs: tf.Tensor, batch_weight: tf.Tensor) -> None:
        width = self.inlier_high - self.inlier_low
        margin = tf.where(width > 0, outliers.RANGE_MARGIN * width, np.inf)
        bounds = (self.inlier_low - margin, self.inlier_high + margin)
        previous_counts = self.sample_count - self.count_at_restart
        offset, scale = self._estimate_statistics(inputs, batch_weight, previous_counts, *bounds)
        inverse_scale = tf.math.reciprocal_no_nan(scale)  # A constant feature becomes 0.
        for variable, value in (
            (self.offset, offset),
            (self.float32_offset, offset),
            (self.inverse_scale, tf.minimum(inverse_scale, tf.float32.max)),
        ):
            variable.assign(tf.where(batch_weight > 0, tf.cast(value, variable.dtype), variable))
        self.sample_count.assign(self.sample_count + batch_weight)

    def _collapse_if_shared(self, values: Any) -> tf.Tensor:
        """Returns a scalar if all features share a statistic, since that broadcasts faster."""
        return values

    def _limit_output(self, normalized: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.minimum(normalized, _MAX_OUTPUT), -_MAX_OUTPUT)

    def _reshape_batch(self, batch: np.ndarray) -> np.ndarray:
        """Returns the layer's input in the shape that `outliers.update_range` takes."""
        return batch

    def _estimate_statistics(
        self,
        inputs: tf.Tensor,
        batch_weight: tf.Tensor,
        previous_counts: tf.Tensor,
        low: tf.Tensor,
        high: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Accumulates `inputs`, and returns the new [features] offset and scale in float64.

        Args:
            inputs: The layer's input.
            batch_weight: The scalar number of samples that `inputs` counts as.
            previous_counts: The [features] sample counts since each feature's last restart.
            low: The [features] bounds below which a value is an outlier.
            high: The [features] bounds above which a value is an outlier.
        """
        raise NotImplementedError


class FeatureScaler(Scaler):
    """Normalizes [B, features] inputs by each feature's running mean and scale.

    The scale is E[d²] / E|d|, where d is the deviation from the mean. For a normal distribution
    that is 1.25 standard deviations. A rarely set binary feature maps to about 2, whereas division
    by its standard deviation would make it very large. Outputs beyond ±5 are compressed
    monotonically into ±10, so outliers remain distinguishable.
    """

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)
        self.mean_squared_deviation = make_statistic(np.zeros(input_shape[-1]), tf.float64)
        self.mean_absolute_deviation = make_statistic(np.zeros(input_shape[-1]), tf.float64)
        self.linear_limit = make_statistic(_LINEAR_LIMIT, format_2_value=_MAX_OUTPUT)

    def _limit_output(self, normalized: tf.Tensor) -> tf.Tensor:
        limit = tf.identity(self.linear_limit)
        clipped = tf.maximum(tf.minimum(normalized, limit), -limit)
        excess = tf.math.log(1 + tf.minimum(tf.abs(normalized - clipped), _MAX_EXCESS))
        return clipped * (1 + (_MAX_OUTPUT / limit - 1) * excess / (excess + _LINEAR_LIMIT))

    def _estimate_statistics(
        self,
        inputs: tf.Tensor,
        batch_weight: tf.Tensor,
        previous_counts: tf.Tensor,
        low: tf.Tensor,
        high: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.cast(inputs, tf.float64)
        is_inlier = (x >= low) & (x <= high)
        fraction = tf.math.divide_no_nan(batch_weight, previous_counts + batch_weight)

        def average_inliers(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(tf.where(is_inlier, values, 0), 0)

        # Starting from one of its samples makes a constant feature's deviation exactly 0.
        initial_mean = tf.where(is_inlier[0], x[0], self.inlier_low)
        previous_mean = tf.where(previous_counts > 0, self.offset, initial_mean)
        mean = previous_mean + fraction * average_inliers(x - previous_mean)
        squared_deviation, absolute_deviation = (
            (1 - fraction) * moment + fraction * average_inliers(transform(x - mean))
            for moment, transform in (
                (self.mean_squared_deviation, tf.square),
                (self.mean_absolute_deviation, tf.abs),
            )
        )
        self.mean_squared_deviation.assign(squared_deviation)
        self.mean_absolute_deviation.assign(absolute_deviation)
        return mean, tf.math.divide_no_nan(squared_deviation, absolute_deviation)


class ChannelScaler(Scaler):
    """Maps the range of the inliers in each channel of [B, H, W, channels] inputs to [0, 1].

    Args:
        jointly: Whether all channels share one range, as the colors of an RGB image do.
    """

    def __init__(self, jointly: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._shares_range = jointly

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "jointly": self._shares_range}

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)  # The offset is the running minimum.
        self.maximum = make_statistic(np.zeros(input_shape[-1]), tf.float64)

    def _collapse_if_shared(self, values: Any) -> tf.Tensor:
        return values[0] if self._shares_range else values

    def _reshape_batch(self, batch: np.ndarray) -> np.ndarray:
        return batch.reshape(len(batch), -1, 1 if self._shares_range else batch.shape[-1])

    def _estimate_statistics(
        self,
        inputs: tf.Tensor,
        batch_weight: tf.Tensor,
        previous_counts: tf.Tensor,
        low: tf.Tensor,
        high: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def update_extreme(reduce: Any, combine: Any, previous: Any, fallback: Any) -> tf.Tensor:
            extreme = tf.cast(reduce(inputs, None if self._shares_range else (0, 1, 2)), tf.float64)
            extreme = tf.where((extreme >= low) & (extreme <= high), extreme, fallback)
            extreme = tf.where(previous_counts > 0, combine(previous, extreme), extreme)
            return tf.where(batch_weight > 0, extreme, previous)

        minimum = update_extreme(tf.reduce_min, tf.minimum, self.offset, self.inlier_low)
        maximum = update_extreme(tf.reduce_max, tf.maximum, self.maximum, self.inlier_high)
        self.maximum.assign(maximum)
        return minimum, maximum - minimum
