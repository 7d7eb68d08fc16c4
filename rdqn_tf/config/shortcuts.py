"""The short names that flags and Python keywords use for gin parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

SHORTCUTS = {
    "env": "Task.env",
    "lambda_": "RDQNAgent.lambda_",
    "horizon": "RDQNAgent.horizon",
    "gamma": "RDQNAgent.gamma",
    "epsilon": "RDQNAgent.epsilon_greedy",
    "steps": "Run.steps",
    "seed": "Run.seed",
    "deterministic": "Run.deterministic",
    "num_envs": "Run.num_envs",
    "batch_size": "Run.batch_size",
    "stop_at_return": "Run.stop_at_return",
    "init_from": "Run.init_from",
    "strategy": "Devices.strategy",
    "cpu_replicas": "Devices.cpu_replicas",
    "actor_port": "Actors.port",
    "actor_interface": "Actors.interface",
}


def format_bindings(values: Mapping[str, Any]) -> list[str]:
    """Returns a gin binding for each entry of `values` that is a shortcut and is not None."""
    return [
        f"{key} = {values[name]!r}"
        for name, key in SHORTCUTS.items()
        if values.get(name) is not None
    ]
