"""Isolates and inspects gin's global state, which gin has no public functions for."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

import gin

_TABLE_NAMES = ("_CONFIG", "_OPERATIVE_CONFIG", "_IMPORTS", "_SINGLETONS")
_INSTALL_LOCK = threading.Lock()
_THREAD_STATE = threading.local()


class _ThreadLocalTable:
    """A proxy for one of gin's global tables, which each thread can redirect to its own table."""

    def __init__(self, name: str, shared: Any) -> None:
        self._name, self._shared = name, shared

    def get_table(self) -> Any:
        """Returns the table that this thread uses now."""
        return getattr(_THREAD_STATE, "tables", {}).get(self._name, self._shared)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.get_table(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.get_table()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.get_table()[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.get_table()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.get_table())

    def __len__(self) -> int:
        return len(self.get_table())


@contextlib.contextmanager
def isolate_gin_state() -> Iterator[None]:
    """Gives this thread its own gin bindings inside the block.

    They start with the caller's bindings of configurables outside this package, so that those
    behave as they do outside the block.
    """
    with _INSTALL_LOCK:
        for name in _TABLE_NAMES:
            if not isinstance(table := getattr(gin.config, name), _ThreadLocalTable):
                setattr(gin.config, name, _ThreadLocalTable(name, table))
    config, _, _, singletons = (getattr(gin.config, name).get_table() for name in _TABLE_NAMES)
    bindings = {
        key: dict(values) for key, values in config.items() if not is_package_selector(key[1])
    }
    previous = getattr(_THREAD_STATE, "tables", {})
    tables: tuple[Any, ...] = (bindings, {}, set(), copy.copy(singletons))
    _THREAD_STATE.tables = dict(zip(_TABLE_NAMES, tables, strict=True))
    try:
        with gin.unlock_config(), gin.config_scope(None):
            yield
    finally:
        _THREAD_STATE.tables = previous


def get_operative_config() -> dict[Any, dict[str, Any]]:
    """Returns a copy of gin's record of the calls so far, by scope and selector."""
    return {key: dict(values) for key, values in gin.config._OPERATIVE_CONFIG.items()}


def merge_operative_config(recorded: dict[Any, dict[str, Any]]) -> None:
    """Adds the calls in `recorded` that the current record lacks."""
    for key, values in recorded.items():
        gin.config._OPERATIVE_CONFIG.setdefault(key, dict(values))


def is_package_selector(selector: str) -> bool:
    """Returns whether a full selector belongs to this package."""
    return selector.startswith("rdqn_tf.")


def get_configurables() -> dict[str, Any]:
    """Returns every registered function and class, by its full selector."""
    return {selector: entry.wrapped for selector, entry in gin.config._REGISTRY.items()}


def iterate_external_bindings() -> Iterator[tuple[str, str]]:
    """Yields the defining module and the gin text of each binding outside this package."""
    functions = get_configurables()
    for (scope, selector), values in gin.config._CONFIG.items():
        for name, value in values.items():
            if selector == "gin.macro":
                yield "", f"{scope} = {value!r}"
            elif not is_package_selector(selector):
                key = f"{scope}/{selector}.{name}".removeprefix("/")
                yield functions[selector].__module__, f"{key} = {value!r}"
