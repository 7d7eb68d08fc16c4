"""Loads stored pickles, which may refer to this package by its earlier names."""

from __future__ import annotations

import importlib
import io
import pickle
import types
from typing import Any

# The modules that a user's environment, rule or network can refer to, without "rdqn_tf.".
_MOVED_MODULES = {
    **{
        name: f"agents.{name}"
        for name in ("agent", "gaps", "heads", "optimizers", "quantiles", "schedules")
    },
    "envs.copy_task": "envs.builtin.copy_env",
    "envs.memory_tasks": "envs.builtin.partially_observable",
    "envs.pixelcopter": "envs.builtin.pixelcopter",
    "envs.ple": "envs.builtin.ple",
    "networks.copies": "networks.cloning",
    "networks.memory": "networks.gru",
    "support.checks": "utils.errors",
}
_RENAMED_SYMBOLS = {
    "Blueprint": "NetworkTemplate",
    "Memory": "ResettableGRU",
    "cart_pole_positions": "make_cart_pole_positions",
    "pick": "gather_action_values",
    "shares": "compute_action_weights",
}
_RENAMED_TEMPLATE_FIELDS = {
    "kind": "network_class",
    "settings": "config",
    "own_layers": "custom_layers",
}


class MigratingUnpickler(pickle.Unpickler):
    """Resolves each earlier module and class name to the current one."""

    def find_class(self, module: str, name: str) -> Any:
        if (module.partition(".")[0], name) == ("cloudpickle", "subimport"):
            return _import_module
        if module.startswith("rdqn_tf."):
            module, name = get_current_module_name(module), _RENAMED_SYMBOLS.get(name, name)
        return super().find_class(module, name)


def load_object(pickled: bytes) -> Any:
    """Loads a file of a run's `objects/` directory, of any format."""
    value = MigratingUnpickler(io.BytesIO(pickled)).load()
    if type(value).__module__ == "rdqn_tf.networks.cloning":
        fields = vars(value)
        for old_name in fields.keys() & _RENAMED_TEMPLATE_FIELDS.keys():
            fields[_RENAMED_TEMPLATE_FIELDS[old_name]] = fields.pop(old_name)
    return value


def get_current_module_name(stored_name: str) -> str:
    """Returns the path of a module that this package has moved, and any other path unchanged."""
    package, _, path = stored_name.partition(".")
    is_moved = package == "rdqn_tf" and path in _MOVED_MODULES
    return f"rdqn_tf.{_MOVED_MODULES[path]}" if is_moved else stored_name


def _import_module(stored_name: str) -> types.ModuleType:
    return importlib.import_module(get_current_module_name(stored_name))
