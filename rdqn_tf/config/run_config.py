"""The complete configuration of a run, as one frozen value."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import gin

from rdqn_tf.agents import (
    gaps,  # noqa: F401  (They register gin configurables.)
    quantiles,  # noqa: F401  (They register gin configurables.)
)
from rdqn_tf.agents.agent import RDQNAgent
from rdqn_tf.config import bindings, gin_files, gin_state
from rdqn_tf.config.compatibility import Compatibility
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.objects import PythonObject
from rdqn_tf.config.settings import Actors, Devices, Replay, Run
from rdqn_tf.envs.task import Task

# The trainer supplies these, or they apply only to a TF-Agents program's own loop.
_RESERVED_AGENT_PARAMETERS = (
    *("time_step_spec", "action_spec", "q_network", "optimizer", "target_q_network", "progress"),
    *("observation_and_action_constraint_splitter", "train_step_counter", "training_data_spec"),
    *("emit_log_probability", "debug_summaries", "summarize_grads_and_vars"),
)
_AGENT_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(RDQNAgent).parameters.items()
    if name not in _RESERVED_AGENT_PARAMETERS
}
# Prefixes of the keys that no TensorFlow graph depends on, given the spaces and the batch shapes.
_NON_GRAPH_KEYS = (
    *("Task.", "Actors.", "Replay.capacity", "Run.seed", "Run.steps", "Run.schedule_steps"),
    *("Run.num_envs", "Run.updates_per_step", "Run.warmup_steps", "Run.overlap", "Run.eval"),
    *("Run.final_episodes", "Run.checkpoint_seconds", "Run.keep_checkpoints", "Run.init_from"),
    *("Run.stop_at_return", "Run.callbacks", "Run.allow_env_changes"),
)


@dataclasses.dataclass(frozen=True)
class Config:
    """Everything that determines a run. Training code reads this, and not gin.

    Attributes:
        agent: Keyword arguments for `RDQNAgent`.
        statements: The gin statements that it was read from.
        probed: Those of them that probing the environment added, after gin had been read.
    """

    task: Task
    run: Run
    replay: Replay
    actors: Actors
    devices: Devices
    compatibility: Compatibility
    agent: Mapping[str, Any]
    statements: tuple[Statement, ...]
    probed: tuple[Statement, ...] = ()

    @property
    def requested_env_count(self) -> int | None:
        """`Run.num_envs` if it is bound, and None if it has its default."""
        return gin_files.get_literal(self.statements, "Run.num_envs")

    def add_probe_results(self, task: Task, values: Mapping[str, Any]) -> Config:
        """Returns a configuration with the probed `task`, and with `values` bound by gin key."""
        text = "\n".join(f"{key} = {value!r}" for key, value in values.items())
        probed = tuple(dataclasses.replace(s, is_builtin=True) for s in gin_files.parse(text))
        statements = (*self.statements, *probed)
        run = dataclasses.replace(self.run, num_envs=values.get("Run.num_envs", self.run.num_envs))
        task = bindings.attach_statements(task, statements)
        return dataclasses.replace(self, task=task, run=run, statements=statements, probed=probed)

    def get_operative_statements(self) -> list[Statement]:
        """Returns every setting, as `config.gin` holds them. The agent must have been built."""
        bound = gin.get_bindings(RDQNAgent, resolve_references=False)
        values = ((name, bound.get(name, default)) for name, default in _AGENT_DEFAULTS.items())
        text = "\n".join(f"RDQNAgent.{name} = {value!r}" for name, value in values)
        unrecorded = [*gin_files.parse(text), *self.probed]
        return bindings.get_operative_statements(self.statements, unrecorded)

    def get_operative_values(self, keys: Iterable[str]) -> dict[str, str]:
        """Returns the gin text of `keys` and of every parameter that they refer to."""
        return gin_files.get_reachable_values(self.get_operative_statements(), keys)

    def check_effects(self) -> None:
        """Raises for a binding that nothing has read. The agent must have been built."""
        bindings.check_effects(self.statements, self.get_operative_statements())

    def get_graph_settings(self) -> frozenset[tuple[str, str]]:
        """Returns the key and gin text of each binding that may affect a TensorFlow graph."""
        return frozenset((s.key, s.value) for s in self._list_graph_statements())

    def has_user_code_in_graphs(self) -> bool:
        """Returns whether a graph may be traced from a function outside this package."""
        statements = self._list_graph_statements()
        macros = {f"%{s.key}" for s in statements if s.is_macro and not s.payload}
        configurables = gin_state.get_configurables()
        builtin = [f"@{name}" for name in configurables if gin_state.is_package_selector(name)]
        return not all(
            name in macros
            or any(gin_files.is_same_name(f"@{name[1:].rpartition('/')[2]}", x) for x in builtin)
            for statement in statements
            for name in statement.references
        )

    def _list_graph_statements(self) -> list[Statement]:
        prefixes = (*_NON_GRAPH_KEYS, PythonObject.get_macro_name("Task.env"))
        statements = gin_files.get_final_statements(self.statements).values()
        return [s for s in statements if not s.key.startswith(prefixes)]


@contextlib.contextmanager
def open_config(statements: Sequence[Statement]) -> Iterator[Config]:
    """Yields the configuration of `statements`, and leaves the caller's gin bindings unchanged.

    A setting may name a function, such as `@q_network` or a wrapper, that has bindings of its own.
    Gin supplies those when the function is called, so use the result inside the block.
    """
    with bindings.apply_bindings(statements):
        task = bindings.read_task(statements)
        run, replay, actors, devices, compatibility = (
            gin.get_configurable(group)() for group in (Run, Replay, Actors, Devices, Compatibility)
        )
        bound = gin.get_bindings(RDQNAgent)
        agent = types.MappingProxyType({k: bound.get(k, x) for k, x in _AGENT_DEFAULTS.items()})
        yield Config(task, run, replay, actors, devices, compatibility, agent, tuple(statements))
