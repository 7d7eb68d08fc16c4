"""Saves the state of environments, and restores it into newly built ones.

A snapshot holds each layer's attributes and no layer's class. This package's wrappers provide
plain data through `get_state`.
"""

from __future__ import annotations

import collections
import io
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import gymnasium

from rdqn_tf.envs import interface
from rdqn_tf.utils.pickle_migration import MigratingUnpickler

LayerStates = dict[str, Any]  # By the keys of `index_layers`.


def index_layers(layers: Sequence[Any]) -> dict[str, Any]:
    """Returns the layers by keys such as "TimeLimit 0", which count each class separately."""
    class_counts: collections.Counter[str] = collections.Counter()
    layers_by_key = {}
    for layer in layers:
        name = type(layer).__name__
        layers_by_key[f"{name} {class_counts[name]}"] = layer
        class_counts[name] += 1
    return layers_by_key


def save_snapshot(envs: Sequence[Any]) -> bytes | None:
    """Returns the state of `envs`, or None if it cannot be pickled."""
    chains = _index_chains(envs)
    try:
        states = [{key: _get_state(layer) for key, layer in chain.items()} for chain in chains]
        return serialize_states(states, chains)
    except (TypeError, pickle.PicklingError):  # A user's wrapper holds a file or a lock.
        return None


def serialize_states(states: Sequence[LayerStates], chains: Sequence[dict[str, Any]]) -> bytes:
    """Pickles `states`. A reference to a layer in `chains` is stored as that layer's key."""
    references = {
        id(layer): (index, key)
        for index, chain in enumerate(chains)
        for key, layer in chain.items()
    }

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            return references.get(id(value))

    Pickler(stream := io.BytesIO()).dump(states)
    return stream.getvalue()


def restore_snapshot(envs: Sequence[Any], snapshot: bytes) -> bool:
    """Restores a result of `save_snapshot` into `envs`.

    Returns:
        False, with `envs` unchanged, if the snapshot is of other classes. An earlier format may
        have used a native vector class where this one uses separate instances.
    """
    chains = _index_chains(envs)

    class Unpickler(MigratingUnpickler):
        def persistent_load(self, reference: Any) -> Any:
            return chains[reference[0] % len(chains)].get(reference[1])

    all_states = Unpickler(io.BytesIO(snapshot)).load()
    unwrapped_key = list(chains[0])[-1]
    if len(all_states) != len(chains) or unwrapped_key not in all_states[0]:
        return False
    for chain, states in zip(chains, all_states, strict=True):
        for key in chain.keys() & states.keys():
            if states[key] is not None:
                _set_state(chain[key], states[key])
    return True


def get_user_state(layer: Any) -> Any:
    """Returns what pickling would store of a layer, without its link to the next layer."""
    state = layer.__getstate__()
    if hasattr(type(layer), "__setstate__") or state is None:
        return state
    if not isinstance(state, dict):
        raise TypeError(f"Cannot save {type(layer).__name__}: it defines __slots__.")
    is_wrapper = isinstance(layer, gymnasium.Wrapper)
    return {name: value for name, value in state.items() if not (is_wrapper and name == "env")}


def _index_chains(envs: Sequence[Any]) -> list[dict[str, Any]]:
    return [index_layers(list(interface.iterate_layers(env))) for env in envs]


def _is_package_wrapper(layer: Any) -> bool:
    return type(layer).__module__.startswith("rdqn_tf.") and hasattr(type(layer), "get_state")


def _get_state(layer: Any) -> Any:
    return layer.get_state() if _is_package_wrapper(layer) else get_user_state(layer)


def _set_state(layer: Any, state: Any) -> None:
    if _is_package_wrapper(layer):
        layer.set_state(state)
    elif hasattr(type(layer), "__setstate__"):
        layer.__setstate__(state)
    else:
        vars(layer).update(state)
