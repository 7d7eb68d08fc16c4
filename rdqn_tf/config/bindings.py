"""Applies statements to gin, and rejects those that gin itself would accept and ignore.

It does not import TensorFlow, so that environment workers start quickly.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import gin

from rdqn_tf.config import differences, gin_files, gin_state, selectors
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.envs.registry import import_user_module
from rdqn_tf.envs.task import Task
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


@contextlib.contextmanager
def apply_bindings(
    statements: Sequence[Statement], optional: Iterable[Statement] = ()
) -> Iterator[None]:
    """Makes `statements` this thread's gin configuration inside the block.

    Args:
        statements: The configuration.
        optional: Those of them that are skipped if their selectors are unknown in this process.
    """
    gin_files.get_resolved_values(statements)  # It raises for a recursive macro.
    optional_ids = {*map(id, optional), *(id(s) for s in statements if s.is_optional)}
    with gin_state.isolate_gin_state():
        for statement in sorted(statements, key=lambda s: s.key != "import"):
            try:
                _apply_statement(statement, statements)
            except UsageError as error:
                if id(statement) not in optional_ids:
                    raise UsageError(error.message + _format_context(statement)) from None
        yield


@contextlib.contextmanager
def open_task(stored: Sequence[Statement], changes: Sequence[Statement] = ()) -> Iterator[Task]:
    """Yields the `Task` of a configuration, even if its rule or network is unavailable here."""
    statements = [*stored, *changes]
    keys = [key for key in gin_files.get_final_statements(statements) if key.startswith("Task.")]
    required_ids = set(map(id, gin_files.find_reachable(statements, keys)))
    with apply_bindings(statements, [s for s in stored if id(s) not in required_ids]):
        yield read_task(statements)


def read_task(statements: Sequence[Statement]) -> Task:
    """Returns the `Task` of `statements`, which must be applied."""
    one_at_a_time = gin_files.get_literal(statements, "Run.num_envs") == 1
    return gin.get_configurable(Task)(
        one_at_a_time=one_at_a_time, in_worker=functools.partial(open_task, statements)
    )


def attach_statements(task: Task, statements: Sequence[Statement]) -> Task:
    """Returns `task` with the statements from which its worker processes rebuild it."""
    return dataclasses.replace(task, in_worker=functools.partial(open_task, statements))


def get_caller_bindings() -> list[Statement]:
    """Returns the calling program's bindings of its own configurables, for worker processes."""
    statements = []
    for module, text in gin_state.iterate_external_bindings():
        with contextlib.suppress(UsageError):  # Not every object has a gin representation.
            statements += gin_files.parse(f"import {module}\n{text}" if module else text)
    return [dataclasses.replace(s, is_optional=True) for s in statements]


def get_operative_statements(
    statements: Sequence[Statement], unrecorded: Sequence[Statement]
) -> list[Statement]:
    """Returns every parameter that has been read so far, defaults included.

    Args:
        statements: The applied configuration.
        unrecorded: Parameters that were read without a call, so that gin has no record of them.
    """
    final_statements = gin_files.get_final_statements(statements)
    operative = [*gin_files.parse(gin.operative_config_str()), *unrecorded]
    # A function that is referenced but not called yet, such as a callback, will read its bindings.
    references = {name for s in operative for name in s.references if name.startswith("@")}
    pending_keys = [
        key
        for key, s in final_statements.items()
        if any(gin_files.is_same_name(s.target_reference, name) for name in references)
        and not any(
            gin_files.is_same_name(s.target_reference, other.target_reference)
            for other in operative
        )
    ]
    operative += gin_files.find_reachable(statements, pending_keys)
    with_payload = {key: s for key, s in final_statements.items() if s.payload}
    imports = {s.value: s for s in operative if s.key == "import" and s.value != "__main__"}
    parameters = gin_files.get_final_statements(operative).items()
    settings = (with_payload.get(key, s) for key, s in parameters)
    return [*imports.values(), *sorted(settings, key=lambda s: s.key.lower())]


def check_effects(statements: Sequence[Statement], operative: Sequence[Statement]) -> None:
    """Raises for a binding that nothing has read. Call it once everything is built.

    A file may configure something that it selects itself, even if a later file selects otherwise.
    """
    selected = {(s.source, name) for s in statements if s.is_from_file for name in s.references}
    for statement in gin_files.get_final_statements(statements).values():
        if statement.is_builtin or statement.is_optional:
            continue
        calls = [other for other in operative if _applies_to_call(statement, other)]
        parameter = statement.key.rpartition(".")[2]
        values = (call.value for call in calls if call.key.rpartition(".")[2] == parameter)
        if any(differences.are_equal(statement.value, value) for value in values):
            continue
        if calls:
            reason = "the run sets that parameter itself, or a scoped binding overrides it"
        elif (statement.source, statement.target_reference) in selected:
            continue
        else:
            reason = f"nothing in this run uses {statement.target_reference[1:]}"
        other_keys = gin_files.get_final_statements(operative).keys() - {statement.key}
        hint = checks.suggest_closest_name(statement.key, other_keys)
        raise UsageError(
            f"This binding would have no effect: {reason}.{hint}{_format_context(statement)}"
        )


def _applies_to_call(binding: Statement, call: Statement) -> bool:
    """Returns whether `binding` configures the function of `call`, in its scope or an outer one."""
    if call.key == "import" or binding.is_macro or call.is_macro:
        return binding.key == call.key
    scope, _, selector = binding.target_reference[1:].rpartition("/")
    call_scope, _, call_selector = call.target_reference[1:].rpartition("/")
    is_in_scope = not scope or f"{call_scope}/".startswith(f"{scope}/")
    return is_in_scope and gin_files.is_same_name(f"@{selector}", f"@{call_selector}")


def _apply_statement(statement: Statement, statements: Sequence[Statement]) -> None:
    if statement.payload:
        gin.bind_parameter(f"%{statement.key}", statement.payload)
        return
    if statement.key == "import":
        import_user_module(statement.value)
    else:
        selectors.check_statement(statement, statements)
    try:
        gin.parse_config(str(statement))
    except (SyntaxError, ValueError) as error:
        raise UsageError(str(error).splitlines()[0]) from None


def _format_context(statement: Statement) -> str:
    return f"\n  {statement}  ({statement.location})"
