"""Optimizers and TD losses that gin can bind."""

from __future__ import annotations

from typing import Any

import gin
import tensorflow as tf

from rdqn_tf.agents import schedules
from rdqn_tf.tf_compat import internals
from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import PositiveFloat, Probability, check_arguments


@gin.configurable(module="rdqn_tf.optimizers")
def adam(
    progress: tf.Variable,
    learning_rate: schedules.Scalar = 1e-3,
    epsilon: PositiveFloat = 1e-7,
    global_clipnorm: PositiveFloat | None = None,
    weight_decay: Probability = 0.0,
) -> tf.keras.optimizers.legacy.Optimizer:
    """Returns Keras's legacy Adam, which updates each variable in one fused operation.

    Args:
        progress: The completed fraction of the run. The trainer supplies it.
        learning_rate: A number or a schedule.
        epsilon: Added to the denominator for numerical stability.
        global_clipnorm: The maximum global norm of the gradients.
        weight_decay: Decoupled weight decay (AdamW). Each step multiplies the kernels by
            `1 - weight_decay * learning_rate`.
    """
    check_arguments(adam, locals())
    kwargs = _make_optimizer_kwargs("adam", progress, learning_rate, epsilon, global_clipnorm)
    if weight_decay:
        return _skip_local_all_reduce(internals.AdamW(weight_decay, **kwargs))
    return _skip_local_all_reduce(tf.keras.optimizers.legacy.Adam(**kwargs))


@gin.configurable(module="rdqn_tf.optimizers")
def rmsprop(
    progress: tf.Variable,
    learning_rate: schedules.Scalar = 2.5e-4,
    epsilon: PositiveFloat = 1e-5,
    global_clipnorm: PositiveFloat | None = None,
) -> tf.keras.optimizers.legacy.Optimizer:
    """Returns centered RMSProp with a decay of 0.95. The arguments are those of `adam`."""
    check_arguments(rmsprop, locals())
    kwargs = _make_optimizer_kwargs("rmsprop", progress, learning_rate, epsilon, global_clipnorm)
    optimizer = tf.keras.optimizers.legacy.RMSprop(rho=0.95, centered=True, **kwargs)
    return _skip_local_all_reduce(optimizer)


def _skip_local_all_reduce(optimizer: Any) -> Any:
    """Makes `optimizer` aggregate gradients only under a distribution strategy.

    In TensorFlow 2.15, an all-reduce leaks its graph through a global registry.
    """
    all_reduce = optimizer.gradient_aggregator
    optimizer.gradient_aggregator = lambda grads_and_vars: (
        all_reduce(grads_and_vars) if tf.distribute.has_strategy() else grads_and_vars
    )
    return optimizer


def _make_optimizer_kwargs(
    name: str,
    progress: tf.Variable,
    learning_rate: schedules.Scalar,
    epsilon: float,
    global_clipnorm: float | None,
) -> dict[str, Any]:
    schedules.check_scalar(f"{name}.learning_rate", learning_rate, checks.check_number)
    return {
        "learning_rate": lambda: schedules.get_current_value(learning_rate, progress),
        "epsilon": epsilon,
        "global_clipnorm": global_clipnorm,
    }


@gin.configurable(module="rdqn_tf.optimizers")
def squared_loss(targets: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    """Returns the element-wise squared error."""
    return tf.square(targets - predictions)


@gin.configurable(module="rdqn_tf.optimizers")
def huber_loss(targets: tf.Tensor, predictions: tf.Tensor, delta: PositiveFloat = 1.0) -> tf.Tensor:
    """Returns the element-wise Huber loss: half the squared error up to `delta`, then linear."""
    check_arguments(huber_loss, locals())
    return tf.keras.losses.huber(targets[..., None], predictions[..., None], delta)
