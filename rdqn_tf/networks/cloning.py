"""Clones a Keras model or a TF-Agents network that the user has built."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tf_agents.networks import network as tf_agents_network

from rdqn_tf.tf_compat import internals
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.variables import upgrade_weights

_KERAS_MODULE_PREFIXES = ("keras.", "tf_keras.")


def check_keras(network: Any) -> None:
    """Raises a `UsageError` for a Keras 3 model, which is not a `tf.Module`."""
    if not isinstance(network, tf.Module) and hasattr(network, "trainable_variables"):
        raise UsageError(
            "The network is a model of Keras 3, and TF-Agents needs Keras 2. Build it with "
            "tf.keras, after importing rdqn_tf."
        )


def list_submodules(network: Any) -> list[Any]:
    """Returns `network.submodules`, even for an unbuilt Keras model, where that property raises."""
    if not isinstance(network, tf.keras.Model) or network.built:
        return list(network.submodules)
    return [module for layer in network.layers for module in (layer, *list_submodules(layer))]


def copy_network(network: Any) -> Any:
    """Returns a network of the same architecture with new variables."""
    if isinstance(network, tf_agents_network.Network):
        return network.copy()
    return tf.keras.models.clone_model(network)


@dataclasses.dataclass(frozen=True)
class NetworkTemplate:
    """A factory for `Run.network` that builds copies of a model, initialized with its weights.

    Unlike the model, it can be pickled together with any layers that the script defines.

    Attributes:
        architecture: `config` as text that is the same in every process, for fingerprints.
        network_class: The model's class.
        config: The Keras config, or the constructor arguments of a TF-Agents network.
        custom_layers: The classes in the model that are not part of Keras, by name.
        weights: The model's weights, or an empty list if it was not built.
    """

    architecture: str
    network_class: type
    config: Any = dataclasses.field(compare=False)
    custom_layers: dict[str, type] = dataclasses.field(compare=False)
    weights: list[np.ndarray] = dataclasses.field(compare=False)

    @classmethod
    def from_model(cls, model: Any) -> NetworkTemplate:
        """Returns the template of a Keras model or a TF-Agents network, without modifying it."""
        check_keras(model)
        is_tf_agents = isinstance(model, tf_agents_network.Network)
        try:
            config = internals.get_network_kwargs(model) if is_tf_agents else model.get_config()
        except NotImplementedError:
            raise UsageError(
                "The network cannot be copied, since it or a layer lacks get_config(). Pass a "
                "function of (observation_space, num_actions) that builds it."
            ) from None
        custom_layers = {
            layer_class.__name__: layer_class
            for layer_class in map(type, (model, *list_submodules(model)))
            if not layer_class.__module__.startswith(_KERAS_MODULE_PREFIXES)
        }
        # Remove the counters in Keras's layer names and the memory addresses of objects.
        architecture = re.sub(r"_\d+(?='|_input')| at 0x\w+", "", repr(config))
        weights = model.get_weights() if model.built else []
        return cls(architecture, type(model), config, custom_layers, weights)

    def __call__(self, observation_space: spaces.Space[Any], num_actions: int) -> Any:
        """Builds a copy of the model."""
        network_class: Any = self.network_class
        if issubclass(network_class, tf_agents_network.Network):
            network = network_class(**self.config)
            if self.weights:
                network.create_variables()
        else:
            with tf.keras.utils.custom_object_scope(self.custom_layers):
                network = network_class.from_config(self.config)
            if self.weights and not network.built:
                network(tf.nest.map_structure(lambda x: np.array([x]), observation_space.sample()))
        if self.weights:
            network.set_weights(upgrade_weights(network.weights, self.weights))
        return network
