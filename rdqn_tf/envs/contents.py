"""Digests the code and data that are reachable from a Python object.

Each digest has a path, such as "env.prices" or "Shop.step". Comments, docstrings, formatting and
the names of local variables affect none of them. Installed libraries count by name only.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import hashlib
import io
import logging
import math
import pickle
import random
import subprocess
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

_MAX_OBJECT_COUNT = 20_000
_MAX_CACHED_FUNCTIONS = 4096
_MAX_CONTAINER_LENGTH = 32  # A larger container is bulk data, which has one digest.
_MAX_LIBRARY_DEPTH = 3  # The number of nested library objects whose attributes are traversed.
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1] / "_")[:-1]
_STANDARD_LIBRARY_DIRECTORY = sysconfig.get_path("stdlib")
_SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None), np.generic)
_SEQUENCE_TYPES = (list, tuple, collections.deque)
# Instances of these types differ between processes, even for the same environment.
_OPAQUE_TYPES = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random),
    *(logging.Logger, io.IOBase, threading.Thread, subprocess.Popen, types.ModuleType),
)
_IGNORED_ATTRIBUTES = {"render", "close", "metadata", "_cached_spec", "_np_random_seed"}


def compute_digests(roots: Mapping[str, Any], max_size: float = math.inf) -> dict[str, str]:
    """Returns a digest for each object reachable from `roots`, by its path.

    Args:
        roots: The objects to start from, by the first component of their paths.
        max_size: Arrays, tables and containers with more items than this are omitted.
    """
    objects = iterate_objects(roots)
    return {
        path: compute_digest(value) for path, value in objects if get_data_size(value) <= max_size
    }


def iterate_objects(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the path and the value of each object reachable from `roots`, breadth first."""
    queue = collections.deque((path, value, 0) for path, value in roots.items())
    visited: dict[int, Any] = {}  # Holding the objects keeps their ids unique.
    while queue and len(visited) < _MAX_OBJECT_COUNT:
        path, value, depth = queue.popleft()
        if isinstance(value, _SCALAR_TYPES):
            yield path, value
        elif id(value) not in visited:
            visited[id(value)] = value
            yield path, value
            depth += _is_library_object(value)
            if depth <= _MAX_LIBRARY_DEPTH:
                queue.extend((*child, depth) for child in _list_children(path, value))


def compute_digest(value: Any) -> str:
    """Returns an object's digest, without the children that `iterate_objects` yields separately."""
    content = _get_content(value)
    data = content if isinstance(content, bytes | memoryview) else ascii(content).encode()
    return hashlib.sha256(data).hexdigest()[:12]


def is_bulk_data(value: Any) -> bool:
    """Returns whether a value is an array, a table or a large container."""
    if isinstance(value, (*_SEQUENCE_TYPES, dict)):
        return len(value) > _MAX_CONTAINER_LENGTH
    return isinstance(value, np.ndarray) or _is_table(value)


def get_data_size(value: Any) -> int:
    """Returns the number of items in bulk data, and 0 for any other value."""
    if not is_bulk_data(value):
        return 0
    return value.size if hasattr(value, "size") else len(value)


def _list_children(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, (*_OPAQUE_TYPES, gymnasium.Space)) or is_bulk_data(value):
        return []
    if isinstance(value, dict):
        return [
            (f"{path}[{key!r}]", item)
            for key, item in value.items()
            if isinstance(key, _SCALAR_TYPES)
        ]
    if isinstance(value, _SEQUENCE_TYPES):
        return [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, type):
        return _list_class_members(value)
    if isinstance(value, types.FunctionType):
        attributes = _get_function_inputs(value)
    elif isinstance(value, functools.partial):
        attributes = {"func": value.func, "args": value.args, "keywords": value.keywords}
    elif isinstance(value, types.MethodType | classmethod | staticmethod):
        attributes = {"func": value.__func__, "self": getattr(value, "__self__", None)}
    elif isinstance(value, property):
        attributes = {"fget": value.fget, "fset": value.fset}
    else:
        attributes = {"__class__": type(value), **_get_attributes(value)}
    return [
        (f"{path}.{name}", child)
        for name, child in attributes.items()
        if name not in _IGNORED_ATTRIBUTES
    ]


def _get_attributes(value: Any) -> dict[str, Any]:
    slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
    attributes = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    with contextlib.suppress(AttributeError, TypeError):
        attributes |= object.__getattribute__(value, "__dict__")
    return {name: attributes[name] for name in sorted(attributes, key=str) if name != "__doc__"}


def _list_class_members(cls: type) -> list[tuple[str, Any]]:
    return [
        (f"{base.__name__}.{name}", member)
        for base in filter(_is_user_class, cls.__mro__)
        for name, member in sorted(vars(base).items())
        if name not in _IGNORED_ATTRIBUTES and not _is_interpreter_member(name, member)
    ]


def _is_interpreter_member(name: str, member: Any) -> bool:
    is_method = isinstance(member, types.FunctionType) and not name.startswith("__annotate")
    return name.startswith(("__", "_abc_")) and not is_method


def _get_function_inputs(function: types.FunctionType) -> dict[str, Any]:
    """Returns the closure, and for a user-defined function also its defaults and globals."""
    code, inputs = function.__code__, {}
    is_user_code = _is_user_file(code.co_filename)
    if not is_user_code and hasattr(function, "__wrapped__"):
        return {"__wrapped__": function.__wrapped__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            inputs[name] = cell.cell_contents
    if not is_user_code:
        return inputs
    inputs |= {"defaults": function.__defaults__, "keyword_defaults": function.__kwdefaults__}
    names = sorted(_collect_names(code, "LOAD_GLOBAL"))
    inputs |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    imported_modules = {
        name: sys.modules.get(name) for name in sorted(_collect_names(code, "IMPORT_NAME"))
    }
    attribute_names = sorted(_collect_names(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"))
    for prefix, module in [*inputs.items(), *imported_modules.items()]:
        if isinstance(module, types.ModuleType) and _is_user_module(module):
            members = vars(module)
            inputs |= {f"{prefix}.{x}": members[x] for x in attribute_names if x in members}
    return inputs


@functools.lru_cache(_MAX_CACHED_FUNCTIONS)
def _collect_names(code: types.CodeType, *opnames: str) -> set[str]:
    names = {x.argval for x in dis.get_instructions(code) if x.opname in opnames}
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*(_collect_names(nested_code, *opnames) for nested_code in nested))


def _get_content(value: Any) -> Any:
    if isinstance(value, _SCALAR_TYPES):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, types.FunctionType):
        is_user_code = _is_user_file(value.__code__.co_filename)
        return _get_instructions(value.__code__) if is_user_code else value.__qualname__
    if isinstance(value, type):
        # A new method matters only if existing code calls it, or if it overrides another.
        names = (name.rpartition(".")[2] for name, _ in _list_class_members(value))
        overrides = [x for x in names if sum(x in vars(base) for base in value.__mro__) > 1]
        return [base.__name__ for base in value.__mro__], overrides
    if is_bulk_data(value):
        return _serialize_data(value)
    if isinstance(value, set | frozenset | dict):
        return sorted(map(compute_digest, value))
    if isinstance(value, _SEQUENCE_TYPES):
        return len(value)
    is_value_type = type(value).__module__.partition(".")[0] in ("datetime", "decimal", "pathlib")
    has_repr = is_value_type or isinstance(value, gymnasium.Space | range | slice)
    return repr(value) if has_repr else type(value).__name__


@functools.lru_cache(_MAX_CACHED_FUNCTIONS)
def _get_instructions(code: types.CodeType) -> list[Any]:
    def get_operand(instruction: dis.Instruction) -> Any:
        if isinstance(instruction.argval, types.CodeType):
            return _get_instructions(instruction.argval)
        if isinstance(instruction.argval, frozenset):
            return compute_digest(instruction.argval)
        return instruction.arg if instruction.opcode in dis.haslocal else instruction.argval

    return [(x.opname, get_operand(x)) for x in dis.get_instructions(code)]


def _serialize_data(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest()
    try:
        if _is_table(value):
            row_hashes = sys.modules["pandas"].util.hash_pandas_object(value).to_numpy()
            return list(getattr(value, "columns", ())), _serialize_data(row_hashes)
        pickler = pickle.Pickler(stream := io.BytesIO(), protocol=5)
        pickler.fast = True  # The memo would depend on which equal objects are identical.
        pickler.dump(value)
    except Exception:  # The container is recursive, or an item cannot be pickled.
        return len(value)
    return stream.getbuffer()


def _is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index)


def _is_library_object(value: Any) -> bool:
    is_structure = type(value).__module__ in ("builtins", "functools", "collections", "types")
    is_traversed = is_structure or isinstance(value, type | gymnasium.Env)
    return not is_traversed and not _is_user_class(type(value))


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or _is_user_module(module)


def _is_user_module(module: types.ModuleType) -> bool:
    path = vars(module).get("__file__")
    return module.__name__ == "__main__" or (path is not None and _is_user_file(path))


@functools.cache
def _is_user_file(path: str) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return not is_installed and not path.startswith(
        ("<frozen", _STANDARD_LIBRARY_DIRECTORY, _PACKAGE_DIRECTORY)
    )
