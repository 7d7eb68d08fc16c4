"""Python objects in a configuration: an environment, a rule or a network that a script defines.

They have no gin representation. So `config.gin` holds a macro whose value describes the object,
and the object is pickled in the directory `objects/` beside it.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import sysconfig
import types
from pathlib import Path
from typing import Any

import cloudpickle

from rdqn_tf.utils import files, system
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.pickle_migration import load_object

_OBJECTS_DIRECTORY = "objects"
_MACRO_PREFIX = "python_"
_NOT_LOADED: Any = object()
_LIBRARY_PATHS = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))
_SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None))


class PythonObject:
    """An object with a description that changes when its code or its parameters do.

    Attributes:
        pickle_error: Why it has no usable pickle, or "" if it has one.
    """

    def __init__(self, description: str, value: Any = _NOT_LOADED, pickled: bytes = b"") -> None:
        self._description, self._value, self._pickled = description, value, pickled
        self.pickle_error = ""
        if value is not _NOT_LOADED:
            try:
                self._pickled = cloudpickle.dumps(value)
            except Exception as error:  # It holds a connection or a lock, and can still train here.
                self.pickle_error = str(error)

    @classmethod
    def from_object(cls, value: Any, name: str) -> PythonObject:
        """Wraps `value`, with `name` and a fingerprint as its description."""
        digest = hashlib.sha256(repr(_get_fingerprint_inputs(value, ())).encode()).hexdigest()
        return cls(f"{name}, fingerprint {digest[:12]}", value)

    @classmethod
    def load_for_macro(cls, config_path: Path, macro: str, description: Any) -> PythonObject | None:
        """Reads the pickle of a macro in a run's `config.gin`. Returns None if it has none."""
        path = config_path.parent / _OBJECTS_DIRECTORY / f"{macro}.pkl"
        if not macro.startswith(_MACRO_PREFIX) or not path.is_file():
            return None
        stored = cls(description, pickled=path.read_bytes())
        version_path = path.with_suffix(".python")
        version = (
            version_path.read_text() if version_path.is_file() else system.FIRST_PYTHON_VERSION
        )
        if version != system.PYTHON_VERSION and b"CodeType" in stored._pickled:
            stored._pickled, stored.pickle_error = b"", f"its code is for Python {version}"
        return stored

    @staticmethod
    def get_macro_name(key: str) -> str:
        """Returns the macro that holds a parameter's object: "python_env" for "Task.env"."""
        return _MACRO_PREFIX + key.rpartition(".")[2]

    def save_for_macro(self, config_path: Path, macro: str) -> None:
        """Writes the pickle, which is empty if the object could not be pickled."""
        directory = config_path.parent / _OBJECTS_DIRECTORY
        directory.mkdir(exist_ok=True)
        files.write_atomically(directory / f"{macro}.pkl", self._pickled)
        files.write_atomically(directory / f"{macro}.python", system.PYTHON_VERSION)

    def __repr__(self) -> str:
        return repr(self._description)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(PythonObject, pickled=self._pickled), (self._description,)

    def __deepcopy__(self, _: Any) -> Any:
        """Returns the wrapped object, since gin deep-copies a bound value on each use."""
        if self._value is _NOT_LOADED:
            try:
                self._value = load_object(self._pickled)
            except Exception as error:
                reason = (
                    repr(error) if self._pickled else self.pickle_error or "it could not be pickled"
                )
                raise UsageError(
                    f"Cannot load the Python object {self!r} here: {reason}. Pass it again, or "
                    "name an environment with --env."
                ) from None
        return self._value


def _get_fingerprint_inputs(value: Any, ancestor_ids: tuple[int, ...]) -> Any:
    """Returns what determines an object's behavior and is equal in every process.

    A function contributes its code and the constants that it reads. Lists and other objects that
    it reads contribute only their type, since a run may mutate them.
    """
    if isinstance(value, _SCALAR_TYPES):
        return value
    if id(value) in ancestor_ids:
        return None
    recurse = functools.partial(_get_fingerprint_inputs, ancestor_ids=(*ancestor_ids, id(value)))
    if isinstance(value, tuple):
        return [*map(recurse, value)]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        return sorted((repr(recurse(key)), repr(recurse(item))) for key, item in value.items())
    if isinstance(value, functools.partial):
        return recurse((value.func, value.args, value.keywords))
    if isinstance(value, types.CodeType):
        return recurse((value.co_code, value.co_consts, value.co_names))
    if isinstance(value, types.FunctionType | types.MethodType):
        return recurse(_get_function_inputs(getattr(value, "__func__", value)))
    if hasattr(type(value), "unwrapped"):  # An environment.
        spec = value.unwrapped.spec
        return str(value), recurse(spec and spec.kwargs)
    if isinstance(value, type):
        return value.__qualname__
    if dataclasses.is_dataclass(value):
        fields = (field for field in dataclasses.fields(value) if field.compare)
        return recurse(tuple(getattr(value, field.name) for field in fields))
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # A NumPy scalar.
        return value.item()
    return type(value).__qualname__


def _get_function_inputs(function: Any) -> tuple[Any, ...]:
    function = getattr(function, "__wrapped__", function)
    closure = tuple(cell.cell_contents for cell in getattr(function, "__closure__", None) or ())
    code = getattr(function, "__code__", None)
    if code is None or code.co_filename.startswith(_LIBRARY_PATHS):
        return function.__qualname__, closure  # Upgrading a library must not change a fingerprint.
    global_names = sorted(_collect_names(code) & function.__globals__.keys())
    global_values = tuple(function.__globals__[name] for name in global_names)
    return code, function.__defaults__, function.__kwdefaults__, closure, global_values


def _collect_names(code: types.CodeType) -> set[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_collect_names, nested))
