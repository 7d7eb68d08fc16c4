"""Parses gin files and bindings into a flat list of statements, without importing TensorFlow."""

from __future__ import annotations

import dataclasses
import io
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from rdqn_tf.config.objects import PythonObject
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.pickle_migration import get_current_module_name

_PACKAGE = Path(__file__).resolve().parents[1]
# `gin/` is inside an installed package, and beside it in a checkout.
GIN_DIRECTORY = _PACKAGE / "gin" if (_PACKAGE / "gin").is_dir() else _PACKAGE.parent / "gin"
_DEFAULTS_FILE = GIN_DIRECTORY / "defaults.gin"
_ARGUMENTS_SOURCE = "the arguments"  # Of a command or of a Python function.


@dataclasses.dataclass(frozen=True)
class Statement:
    """A gin binding, macro definition or import.

    Attributes:
        key: "scope/selector.parameter", a macro's name, or "import".
        value: Gin text, or the module to import.
        references: Each "@selector" and "%macro" inside the value.
        source: The file's path, or "the arguments".
        line: The line number in that file.
        is_builtin: Whether this package provides it, rather than the user.
        is_default: Whether it precedes the user's files and bindings in every run.
        is_optional: Whether it is skipped if its selectors are unknown or it has no effect.
        payload: For a macro that represents a Python object, the object.
    """

    key: str
    value: str
    references: tuple[str, ...] = ()
    source: str = _ARGUMENTS_SOURCE
    line: int = 0
    is_builtin: bool = False
    is_default: bool = False
    is_optional: bool = False
    payload: PythonObject | None = None

    @property
    def is_macro(self) -> bool:
        """Whether it defines a macro."""
        return self.key != "import" and "." not in self.key

    @property
    def target_reference(self) -> str:
        """The reference to the macro or configurable that it binds: "%macro" or "@selector"."""
        return f"%{self.key}" if self.is_macro else f"@{self.key.rpartition('.')[0]}"

    @property
    def location(self) -> str:
        """The file and line, for an error message."""
        return f"{self.source}, line {self.line}" if self.is_from_file else self.source

    @property
    def is_from_file(self) -> bool:
        """Whether it comes from a file, rather than from an argument."""
        return self.source != _ARGUMENTS_SOURCE

    def __str__(self) -> str:
        return f"import {self.value}" if self.key == "import" else f"{self.key} = {self.value}"


@dataclasses.dataclass(frozen=True)
class Reference:
    """An unresolved "%macro", "@selector" or, with `is_call`, "@selector()"."""

    name: str
    is_call: bool = False

    def __repr__(self) -> str:
        return self.name + "()" * self.is_call


def read_config(
    files: Iterable[str | Path] = (),
    bindings: Iterable[str] = (),
    defaults: Iterable[Statement] = (),
) -> list[Statement]:
    """Returns `gin/defaults.gin`, `defaults`, `files` and `bindings`, in rising precedence."""
    statements = [dataclasses.replace(s, is_default=True) for s in read_file(_DEFAULTS_FILE)]
    statements += defaults
    for path in files:
        statements += read_file(path)
    for text in bindings:
        statements += parse(text)
    return statements


def read_file(name: str | Path, include_chain: tuple[Path, ...] = ()) -> list[Statement]:
    """Parses a file and those that it includes. `include_chain` holds the files that led to it."""
    path = _find_file(name, include_chain[-1] if include_chain else None)
    if path.resolve() in [parent.resolve() for parent in include_chain]:
        raise UsageError(f"{path} includes itself.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path} as UTF-8 text: {error}") from None
    return parse(text, (*include_chain, path))


def parse(text: str, include_chain: tuple[Path, ...] = ()) -> list[Statement]:
    """Parses gin text. If it comes from a file, that is the last of `include_chain`."""
    path = include_chain[-1] if include_chain else None
    source = str(path) if path else _ARGUMENTS_SOURCE
    is_builtin = path is not None and _is_in_gin_directory(path)
    statements = []
    for node in _iterate_syntax_nodes(text, source):
        origin = {"source": source, "line": node.location.line_num, "is_builtin": is_builtin}
        if isinstance(node, config_parser.IncludeStatement):
            statements += read_file(node.filename, include_chain)
        elif isinstance(node, config_parser.ImportStatement):
            statements.append(Statement("import", get_current_module_name(node.module), **origin))
        elif isinstance(node, config_parser.BindingStatement):
            key = f"{node.scope}/{node.selector}" if node.scope else node.selector
            key = f"{key}.{node.arg_name}" if node.arg_name else key
            payload = PythonObject.load_for_macro(path, key, node.value) if path else None
            references = _list_references(node.value)
            statements.append(
                Statement(key, repr(node.value), references, payload=payload, **origin)
            )
    return statements


def parse_alternatives(text: str) -> tuple[str, list[str]]:
    """Splits "key = [a, b]" into the key and the gin text of each distinct value."""
    nodes = list(_iterate_syntax_nodes(text, _ARGUMENTS_SOURCE))
    values = getattr(nodes[0], "value", None) if len(nodes) == 1 else None
    if not isinstance(values, list | tuple) or not values:
        raise UsageError(f"Write a list, as in 'RDQNAgent.horizon=[4, 8]', not {text!r}.")
    return parse(text)[0].key, list(dict.fromkeys(map(repr, values)))


def parse_value(text: str) -> Any:
    """Returns the Python value of gin text, with a `Reference` for each macro or configurable."""
    return next(_iterate_syntax_nodes(f"value = {text}", _ARGUMENTS_SOURCE)).value


def bind_object(key: str, payload: PythonObject) -> list[Statement]:
    """Binds a Python object to the parameter `key`, through a macro that describes the object."""
    macro = PythonObject.get_macro_name(key)
    return [Statement(macro, repr(payload), payload=payload), *parse(f"{key} = %{macro}")]


def format_statements(statements: Iterable[Statement]) -> str:
    """Returns gin text, with a paragraph for the imports, the macros and each configurable."""
    paragraphs: dict[str, list[str]] = {"@": [], "%": []}
    for statement in statements:
        group = "%" if statement.is_macro else statement.target_reference
        paragraphs.setdefault(group, []).append(f"{statement}\n")
    return "\n".join("".join(lines) for lines in paragraphs.values() if lines)


def get_seedless_key(statements: Iterable[Statement]) -> tuple[str, ...]:
    """Returns a key that is equal for configurations that differ only in `Run.seed`."""
    return tuple(str(statement) for statement in statements if statement.key != "Run.seed")


def get_final_statements(statements: Iterable[Statement]) -> dict[str, Statement]:
    """Returns the last statement of each key, without the imports."""
    return {s.key: s for s in statements if s.key != "import"}


def get_bound_values(statements: Iterable[Statement]) -> dict[str, str]:
    """Returns the last gin text of each key."""
    return {key: statement.value for key, statement in get_final_statements(statements).items()}


def get_resolved_values(statements: Sequence[Statement]) -> dict[str, str]:
    """Returns the last gin text of each parameter, with its macros expanded."""
    final_statements = get_final_statements(statements)

    def expand_macros(statement: Statement, *enclosing_keys: str) -> str:
        if statement.key in enclosing_keys:
            raise UsageError(f"The macro {statement.key} is defined as itself.")
        value = statement.value
        for name in sorted(statement.references, key=len, reverse=True):
            if name.startswith("%") and (macro := final_statements.get(name[1:])):
                value = value.replace(name, expand_macros(macro, *enclosing_keys, statement.key))
        return value

    values = {key: expand_macros(statement) for key, statement in final_statements.items()}
    return {key: value for key, value in values.items() if not final_statements[key].is_macro}


def get_reachable_values(statements: Sequence[Statement], keys: Iterable[str]) -> dict[str, str]:
    """Returns the resolved values of the result of `find_reachable`."""
    return get_resolved_values(find_reachable(statements, keys))


def get_literal(statements: Sequence[Statement], key: str) -> Any:
    """Returns the Python value of a parameter, or None if it is not bound."""
    return parse_value(get_resolved_values(statements).get(key, "None"))


def find_reachable(statements: Sequence[Statement], keys: Iterable[str]) -> list[Statement]:
    """Returns the statements of `keys`, and of everything that they refer to transitively."""
    final_statements = get_final_statements(statements)
    reachable = {key: final_statements[key] for key in keys if key in final_statements}
    stack = list(reachable.values())
    while stack:
        references = stack.pop().references
        for key, statement in final_statements.items():
            if key not in reachable and any(
                is_same_name(statement.target_reference, x) for x in references
            ):
                reachable[key] = statement
                stack.append(statement)
    return list(reachable.values())


def is_same_name(first: str, second: str) -> bool:
    """Returns whether two references are equal, though one may have a longer module path."""
    first_scope, _, first_selector = first[1:].rpartition("/")
    second_scope, _, second_selector = second[1:].rpartition("/")
    shorter, longer = sorted((first_selector, second_selector), key=len)
    is_same_scope = (first[0], first_scope) == (second[0], second_scope)
    return is_same_scope and f".{longer}".endswith(f".{shorter}")


def locate_preset(name: str, category: str) -> str:
    """Returns the gin file for a path, or for a key of `list_presets(category)`."""
    if name.endswith(".gin") or Path(name).is_file():
        return name
    presets = list_presets(category)
    if name not in presets:
        hint = checks.suggest_closest_name(name, presets)
        raise UsageError(f"gin/{category}/ has no '{name}'.{hint}")
    return presets[name]


def list_presets(category: str) -> dict[str, str]:
    """Returns the path of each preset by its name. `category` is "tasks" or "rules"."""
    name_prefixes = {category: "", **({"paper": "paper/"} if category == "tasks" else {})}
    return {
        f"{prefix}{path.stem}": f"gin/{directory}/{path.name}"
        for directory, prefix in name_prefixes.items()
        for path in sorted((GIN_DIRECTORY / directory).glob("*.gin"))
    }


class _UnresolvedReferenceDelegate(config_parser.ParserDelegate):
    """Leaves references unresolved, so that parsing needs no registered configurable."""

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(f"@{scoped_configurable_name}", evaluate)

    def macro(self, macro_name: str) -> Reference:
        return Reference(f"%{macro_name}")


def _iterate_syntax_nodes(text: str, source: str) -> Iterator[Any]:
    try:
        yield from config_parser.ConfigParser(io.StringIO(text), _UnresolvedReferenceDelegate())
    except (SyntaxError, tokenize.TokenError) as error:
        if isinstance(error, SyntaxError):
            reason, line_number = error.msg.splitlines()[0], error.lineno or 1
            reason = "Unable to parse value." if reason.startswith("malformed") else reason
        else:
            reason, line_number = "A bracket or quote is never closed.", error.args[1][0]
        lines = text.splitlines() or [""]
        line_number = min(line_number, len(lines))
        location = source if source == _ARGUMENTS_SOURCE else f"{source}, line {line_number}"
        raise UsageError(
            f"Gin syntax error in {location}: {reason}\n  {lines[line_number - 1].strip()}\n"
            "Write Name.parameter = value, with strings in quotes and a rule as @retrace()."
        ) from None


def _list_references(value: Any) -> tuple[str, ...]:
    if isinstance(value, Reference):
        return (value.name,)
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, list | tuple) else ()
    return tuple(name for item in items for name in _list_references(item))


def _is_in_gin_directory(path: Path) -> bool:
    return path.resolve().is_relative_to(GIN_DIRECTORY)


def _find_file(name: str | Path, including_file: Path | None) -> Path:
    preset_root = GIN_DIRECTORY.parent
    search_path = [Path(), preset_root]
    if including_file:
        is_preset = _is_in_gin_directory(including_file)
        search_path.insert(0, preset_root if is_preset else including_file.parent)
    for directory in search_path:
        if (directory / name).is_file():
            return directory / name
    candidates = [path.relative_to(preset_root).as_posix() for path in GIN_DIRECTORY.rglob("*.gin")]
    candidates += map(str, Path(name).parent.glob("*.gin"))
    context = f", which {including_file} includes" if including_file else ""
    hint = checks.suggest_closest_name(str(name), candidates)
    raise UsageError(f"There is no gin file '{name}'{context}.{hint}")
