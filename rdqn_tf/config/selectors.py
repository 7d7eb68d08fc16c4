"""Resolves the selectors and macros in a gin statement, with a suggestion for an unknown one."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import sys
from collections.abc import Sequence
from typing import Any

import gin

from rdqn_tf.config import gin_state
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError

_EXTERNAL_SELECTORS: set[str] = set()  # Those that `find_configurable` has registered.


def check_statement(statement: Statement, statements: Sequence[Statement]) -> None:
    """Raises unless the parameter of `statement` and all its references exist."""
    if not statement.is_macro:
        selector, _, parameter = statement.key.rpartition(".")
        parameters = inspect.signature(find_configurable(selector, statements)).parameters
        takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if parameter not in parameters and not takes_any_keyword:
            hint = _suggest_parameter(parameter, list(parameters))
            raise UsageError(f"{selector} has no parameter '{parameter}'.{hint}")
    for reference in statement.references:
        if reference.startswith("%"):
            _check_macro(reference[1:], statements)
            continue
        function = find_configurable(reference[1:], statements)
        if f"{reference}()" in statement.value:
            _check_required_arguments(reference, function, statements)


def find_configurable(scoped_selector: str, statements: Sequence[Statement]) -> Any:
    """Returns the function or class of a selector, and registers it if gin lacks it."""
    selector = scoped_selector.rpartition("/")[2]
    configurables = gin_state.get_configurables()
    suffix_matches = [name for name in configurables if name.endswith(f".{selector}")]
    matches = [selector] if selector in configurables else suffix_matches
    if len(matches) > 1:
        raise UsageError(f"'{selector}' could be any of {', '.join(matches)}. Use the full name.")
    if matches:
        if matches[0] in _EXTERNAL_SELECTORS:  # `config.gin` shortens it, and so needs the import.
            gin.parse_config(f"import {matches[0].rpartition('.')[0]}")
        return configurables[matches[0]]
    if function := _register_external_configurable(selector, statements):
        return function
    names = (name.rpartition(".")[2] for name in configurables if not name.startswith("tf_agents."))
    hint = checks.suggest_closest_name(selector.rpartition(".")[2], names)
    raise UsageError(
        f"Gin has no configurable named '{selector}'."
        + (hint or " Import its module in the gin file.")
    )


def _register_external_configurable(selector: str, statements: Sequence[Statement]) -> Any:
    """Searches the selector's own module path, and the modules that `statements` import."""
    module_path, _, attribute = selector.rpartition(".")
    imported = [s.value for s in statements if s.key == "import" and s.value in sys.modules]
    modules = [name for name in imported if f".{name}.{attribute}".endswith(f".{selector}")]
    if module_path:
        with contextlib.suppress(ModuleNotFoundError):
            modules.append(importlib.import_module(module_path).__name__)
    for module in modules:
        if callable(function := getattr(sys.modules[module], attribute, None)):
            gin.external_configurable(function, attribute, module)
            _EXTERNAL_SELECTORS.add(f"{module}.{attribute}")
            return find_configurable(f"{module}.{attribute}", statements)
    return None


def _check_macro(name: str, statements: Sequence[Statement]) -> None:
    macros = {s.key for s in statements if s.is_macro}
    if name not in macros:
        try:
            gin.query_parameter(name)  # It may be a gin constant.
        except ValueError:
            hint = checks.suggest_closest_name(name, macros)
            raise UsageError(f"There is no macro '{name}'.{hint}") from None


def _check_required_arguments(
    reference: str, function: Any, statements: Sequence[Statement]
) -> None:
    """Raises if `@name()` would call a function whose required arguments are not all bound."""
    name = re.split(r"[@/.]", reference)[-1]
    bound_names = {s.key.rpartition(".")[2] for s in statements if f"{name}." in s.key}
    for parameter in inspect.signature(function).parameters.values():
        is_required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if is_required and parameter.name not in bound_names:
            raise UsageError(
                f"{reference}() lacks its argument '{parameter.name}'. Did you mean {reference}, "
                "without parentheses?"
            )


def _suggest_parameter(name: str, parameters: list[str]) -> str:
    """Suggests a similar one of `parameters`, or else another configurable that has `name`."""
    completions = [parameter for parameter in parameters if parameter.startswith(f"{name}_")]
    hint = checks.suggest_closest_name(name, completions[:1], cutoff=0)
    if hint := hint or checks.suggest_closest_name(name, parameters):
        return hint
    for selector, function in gin_state.get_configurables().items():
        if (
            gin_state.is_package_selector(selector)
            and name in inspect.signature(function).parameters
        ):
            return f" Did you mean '{selector.rpartition('.')[2]}.{name}'?"
    return ""
