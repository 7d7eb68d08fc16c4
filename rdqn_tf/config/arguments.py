"""Converts the arguments of `learn`, `compare` and `evaluate` to gin statements."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gin
import gymnasium
import numpy as np

from rdqn_tf.config import bindings, gin_files, shortcuts
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.objects import PythonObject
from rdqn_tf.envs import registry
from rdqn_tf.envs.task import check_env_source, get_source_name
from rdqn_tf.utils import checks, constraints
from rdqn_tf.utils.errors import UsageError

_MAX_EPISODES = 1_000_000


def bind_keywords(keywords: dict[str, Any]) -> list[Statement]:
    """Returns the bindings of `shortcuts.SHORTCUTS`. A value of None binds nothing."""
    values = {}
    for name, value in keywords.items():
        if name == "env":
            raise UsageError("There is no keyword 'env'. The environment is the first argument.")
        if name not in shortcuts.SHORTCUTS:
            hint = checks.suggest_closest_name(name, shortcuts.SHORTCUTS)
            raise UsageError(
                f"There is no keyword '{name}'.{hint or ' Any other setting goes in gin_params.'}"
            )
        value = value.item() if isinstance(value, np.generic) else value
        values[name] = value = os.fspath(value) if isinstance(value, os.PathLike) else value
        is_literal = isinstance(value, int | float | str | None)
        checks.require(is_literal, name, "a number, a bool, a string or a path", value)
    return parse_gin_params(shortcuts.format_bindings(values))


def to_list(values: Any) -> list[Any]:
    """Returns an iterable's items, [] for None, and [values] for a string or any other object."""
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    return [] if values is None else [values] if is_single else list(values)


def parse_gin_params(gin_params: Any) -> list[Statement]:
    """Parses one binding or a list of them."""
    texts = to_list(gin_params)
    is_valid = all(isinstance(text, str) for text in texts) and not isinstance(gin_params, dict)
    checks.require(is_valid, "gin_params", 'a list such as ["Run.num_envs = 4"]', gin_params)
    return [statement for text in texts for statement in gin_files.parse(text)]


def bind_env(source: Any) -> list[Statement]:
    """Binds `Task.env` to an id, a factory or an environment instance."""
    check_env_source(source)
    if isinstance(source, str):
        if not (registration := registry.get_portable_registration(source)):
            return gin_files.parse(f"Task.env = {source!r}")
        source = registration
    payload = PythonObject.from_object(source, get_source_name(source))
    return gin_files.bind_object("Task.env", payload)


def get_env_defaults(source: Any) -> list[Statement]:
    """Returns `Run.num_envs = 1` for an environment instance, which cannot be vectorized."""
    return gin_files.parse("Run.num_envs = 1" if isinstance(source, gymnasium.Env) else "")


def bind_evaluation_env(source: Any) -> list[Statement]:
    """Binds another environment to evaluate on. Only an id inherits `Task.kwargs`."""
    if source is None:
        return []
    resets = "Task.kwargs = None\nTask.eval_kwargs = None\nTask.workers = False"
    return bind_env(source) + gin_files.parse("" if isinstance(source, str) else resets)


def bind_rule(rule: Any) -> list[Statement]:
    """Binds `RDQNAgent.rule` to a `Rule`, to a name in `gin/rules/`, or by a gin file."""
    from rdqn_tf.agents.agent import RDQNAgent
    from rdqn_tf.rules import Rule

    if isinstance(rule, str | Path):
        return gin_files.read_file(gin_files.locate_preset(str(rule), "rules"))
    checks.require(isinstance(rule, Rule), "rule", "a rule, such as rules.peng()", rule)
    payload = PythonObject.from_object(rule, rule.name)
    # A rule that equals its preset needs no pickle in the run directory.
    if preset_path := gin_files.list_presets("rules").get(rule.name):
        statements = gin_files.read_file(preset_path)
        with bindings.apply_bindings(statements):
            preset_rule = gin.get_bindings(RDQNAgent)["rule"]
        if repr(PythonObject.from_object(preset_rule, rule.name)) == repr(payload):
            return statements
    return gin_files.bind_object("RDQNAgent.rule", payload)


def bind_network(network: Any) -> list[Statement]:
    """Binds `Run.network` to a network factory, or to a factory of copies of a model."""
    from rdqn_tf.networks.cloning import NetworkTemplate

    # The attribute is looked up on the class, since an unbuilt model raises on access.
    is_model = hasattr(type(network), "trainable_variables")
    factory = NetworkTemplate.from_model(network) if is_model else network
    checks.check_callable("network", factory, 2, "lambda observation_space, num_actions: model")
    payload = PythonObject.from_object(factory, get_source_name(network))
    return gin_files.bind_object("Run.network", payload)


def check_evaluation(episodes: Any, seed: Any, epsilon: Any, prefix: str = "") -> None:
    """Validates the arguments of `evaluate`. `prefix` is "--" if they are flags."""
    checks.check_integer(f"{prefix}episodes", episodes, high=_MAX_EPISODES)
    constraints.check_value(f"{prefix}seed", seed, constraints.Seed)
    constraints.check_value(f"{prefix}epsilon", epsilon, constraints.Probability)
