"""Accessors for private attributes of TensorFlow, Keras and TF-Agents objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf


def is_in_xla_context() -> bool:
    """Returns whether the graph that is being traced will be compiled by XLA."""
    return bool(tf.__internal__.get_enclosing_xla_context())


def get_network_kwargs(network: Any) -> dict[str, Any]:
    """Returns the constructor arguments of a TF-Agents network."""
    return network._saved_kwargs


def get_random_generator(layer: Any) -> tf.random.Generator | None:
    """Returns the stateful generator of a Keras layer such as dropout, if it has one."""
    return getattr(getattr(layer, "_random_generator", None), "_generator", None)


def build_optimizer(optimizer: Any, variables: Sequence[tf.Variable]) -> None:
    """Creates the slot variables of a current or legacy Keras optimizer."""
    (getattr(optimizer, "build", None) or optimizer._create_all_weights)(variables)


class RenamedAttributes:
    """A mixin by which a trackable object restores a `tf.train.Checkpoint` of an earlier release.

    Attributes:
        renamed_attributes: The current name of each attribute, by its name in such a checkpoint.
    """

    renamed_attributes: ClassVar[Mapping[str, str]] = {}

    def _lookup_dependency(self, name: str, *arguments: Any) -> Any:
        current_name = self.renamed_attributes.get(name, name)
        return super()._lookup_dependency(current_name, *arguments)  # type: ignore[misc]


class AdamW(tf.keras.optimizers.legacy.Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019), which excludes biases."""

    def __init__(self, weight_decay: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight_decay = weight_decay

    def _resource_apply_dense(self, grad: tf.Tensor, var: Any, apply_state: Any = None) -> Any:
        self._decay_weights(var, apply_state)
        return super()._resource_apply_dense(grad, var, apply_state)

    def _resource_apply_sparse(
        self, grad: tf.Tensor, var: Any, indices: tf.Tensor, apply_state: Any = None
    ) -> Any:
        self._decay_weights(var, apply_state)  # An embedding's gradient is sparse.
        return super()._resource_apply_sparse(grad, var, indices, apply_state)

    def _decay_weights(self, variable: Any, apply_state: Any) -> None:
        if variable.shape.rank > 1:
            learning_rate = apply_state[variable.device, variable.dtype.base_dtype]["lr_t"]
            variable.assign(variable * (1 - learning_rate * self._weight_decay), read_value=False)
