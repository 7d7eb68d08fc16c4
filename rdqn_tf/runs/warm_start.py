"""The settings that a new run inherits from the run in `Run.init_from`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rdqn_tf.config import differences, gin_files
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.runs.run_directory import RunDirectory

if TYPE_CHECKING:
    from rdqn_tf.config.run_config import Config

# These keys, and those that they refer to, determine what the weights mean.
_NETWORK_KEYS = ("Run.network", "RDQNAgent.head", "RDQNAgent.reward_scale_factor")


def find_source_run(statements: Sequence[Statement]) -> RunDirectory | None:
    """Returns the directory that `Run.init_from` names, if it is bound."""
    path = gin_files.get_literal(statements, "Run.init_from")
    return RunDirectory(path) if isinstance(path, str) else None


def inherit_network(statements: Sequence[Statement], source: RunDirectory) -> list[Statement]:
    """Appends the network settings of `source`, wherever `statements` have only the defaults."""
    source.require_run()
    explicit_keys = {s.key for s in statements if not s.is_default}
    stored = source.read_statements()
    keys = (*_NETWORK_KEYS, "Task.action_mask")  # A mask is part of the network's input.
    inherited = [s for s in gin_files.find_reachable(stored, keys) if s.key not in explicit_keys]
    imports = [s for s in stored if s.key == "import"]
    return [
        *statements,
        *(dataclasses.replace(s, is_optional=True) for s in imports),  # A module may be missing.
        *(dataclasses.replace(s, source=str(source.config), is_builtin=True) for s in inherited),
    ]


def check_same_network(source: RunDirectory, config: Config) -> None:
    """Raises if a network setting that both runs have differs."""
    expected = gin_files.get_reachable_values(source.read_statements(), _NETWORK_KEYS)
    actual = config.get_operative_values(_NETWORK_KEYS)
    shared_keys = expected.keys() & actual.keys()
    differences.require_same(
        {key: expected[key] for key in shared_keys},
        {key: actual[key] for key in shared_keys},
        f"Cannot start from {source.path}, which has another network:",
    )
