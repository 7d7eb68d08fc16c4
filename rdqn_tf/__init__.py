"""Return-based deep Q-learning on TensorFlow and TF-Agents."""

from __future__ import annotations

import importlib
import importlib.util  # gin uses this module without importing it.
from typing import TYPE_CHECKING, Any

from rdqn_tf.tf_compat import import_order
from rdqn_tf.tf_compat.forks import watch_for_forks
from rdqn_tf.utils.version import VERSION

if TYPE_CHECKING:
    from rdqn_tf.agents.agent import RDQNAgent as RDQNAgent
    from rdqn_tf.api.comparing import compare as compare
    from rdqn_tf.api.learning import learn as learn
    from rdqn_tf.api.trained_run import load as load

__version__ = VERSION

import_order.configure_tensorflow()
watch_for_forks()

# Each public name is imported from its module on first use.
_SYMBOL_MODULES = {
    "learn": "api.learning",
    "load": "api.trained_run",
    "compare": "api.comparing",
    "RDQNAgent": "agents.agent",
    "Event": "training.callbacks",
    "Policy": "inference.policy",
    "TrainedRun": "api.trained_run",
    "UsageError": "utils.errors",
    "RunError": "utils.errors",
}
_PUBLIC_MODULES = {
    **{name: name for name in ("networks", "returns", "rules")},
    **{
        name: f"agents.{name}"
        for name in ("exploration", "gaps", "heads", "hooks", "quantiles", "schedules")
    },
}


def __getattr__(name: str) -> Any:
    """Imports TensorFlow on first use, so that `--help` and environment workers start quickly."""
    module_name = _SYMBOL_MODULES.get(name) or _PUBLIC_MODULES.get(name)
    if module_name is None:
        raise AttributeError(f"module 'rdqn_tf' has no attribute {name!r}")
    importlib.import_module("rdqn_tf.tf_compat.importing").import_tensorflow()
    module = importlib.import_module(f"rdqn_tf.{module_name}")
    return getattr(module, name) if name in _SYMBOL_MODULES else module


def __dir__() -> list[str]:
    return [*_SYMBOL_MODULES, *_PUBLIC_MODULES, "__version__"]
