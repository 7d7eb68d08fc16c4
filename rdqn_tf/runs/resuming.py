"""Completes and validates the configuration of a run that is resumed or extended."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from rdqn_tf.config import differences, gin_files
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.run_config import Config
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.runs import env_changes, warm_start
from rdqn_tf.runs.run_directory import RunDirectory

# Prefixes of the keys that may change on resume, since they do not affect what a run computes.
_MUTABLE_KEYS = ("Devices.", "Actors.", "Run.allow_env_changes")


def complete_statements(
    statements: Sequence[Statement], resumed: RunDirectory | None
) -> list[Statement]:
    """Adds the settings that a run inherits from `Run.init_from` or from its own directory."""
    if source := warm_start.find_source_run(statements):
        statements = warm_start.inherit_network(statements, resumed or source)
    if not resumed:
        return list(statements)
    stored = resumed.read_statements()
    return [*_get_probe_result(stored), *statements, *_get_schedule_binding(statements, stored)]


def check_resumable(directory: RunDirectory, config: Config, envs: RunEnvs) -> None:
    """Raises for any change to the run in `directory`, except for a larger `Run.steps`."""
    stored, record = directory.read_statements(), directory.read_env_record()
    expected, actual = (
        env_changes.strip_env_checksum(_get_immutable_values(statements), record)
        for statements in (stored, config.get_operative_statements())
    )
    # A parameter that is newer than the run, and has its default value, is not a change.
    user_keys = {s.key for s in config.statements if not s.is_builtin}
    actual = {key: value for key, value in actual.items() if key in expected or key in user_keys}
    # The defaults of an earlier format include some for functions that this run may not call.
    default_keys = {s.key for s in gin_files.get_final_statements(stored).values() if s.is_default}
    expected = {key: x for key, x in expected.items() if key in actual or key not in default_keys}

    steps, schedule_length = _get_lengths(stored)
    expected |= {"Run.steps": steps, "Run.schedule_steps": schedule_length}
    actual["Run.steps"] = min(config.run.steps, steps)
    actual["Run.schedule_steps"] = config.run.schedule_length
    if spaces := record.get("spaces"):
        expected, actual = expected | spaces, actual | envs.spec.describe()
    differences.require_same(
        expected,
        actual,
        f"{directory.path} holds a run with another configuration:",
        "Only a larger number of steps can change. Otherwise choose a new directory.",
    )
    if not config.run.allow_env_changes:
        if "env_fingerprint" not in record:
            record |= env_changes.fingerprint_pickled_env(stored)
        env_changes.require_same_env(directory.path, record, envs.describe())


def is_extended(directory: RunDirectory, config: Config) -> bool:
    """Returns whether `config` has more steps than the stored configuration."""
    return config.run.steps > _get_lengths(directory.read_statements())[0]


def _get_schedule_binding(
    statements: Sequence[Statement], stored: Sequence[Statement]
) -> list[Statement]:
    """Returns the binding by which an extended run keeps the length of its schedules."""
    stored_steps, schedule_length = _get_lengths(stored)
    is_bound = gin_files.get_literal(statements, "Run.schedule_steps") is not None
    if (
        is_bound
        or gin_files.get_literal(statements, "Run.steps") == stored_steps == schedule_length
    ):
        return []
    return gin_files.parse(f"Run.schedule_steps = {schedule_length}")


def _get_probe_result(stored: Sequence[Statement]) -> list[Statement]:
    """Returns the binding by which a run keeps its number of environments, despite a new probe."""
    statement = gin_files.get_final_statements(stored).get("Task.allow_copies")
    return [dataclasses.replace(statement, is_builtin=True)] if statement else []


def _get_lengths(statements: Sequence[Statement]) -> tuple[int, int]:
    """Returns `Run.steps` and `Run.schedule_length`."""
    steps = gin_files.get_literal(statements, "Run.steps")
    return steps, gin_files.get_literal(statements, "Run.schedule_steps") or steps


def _get_immutable_values(statements: Sequence[Statement]) -> dict[str, object]:
    callback_keys = {s.key for s in gin_files.find_reachable(statements, ["Run.callbacks"])}
    return {
        key: value
        for key, value in gin_files.get_resolved_values(statements).items()
        if key not in callback_keys and not key.startswith(_MUTABLE_KEYS)
    }
