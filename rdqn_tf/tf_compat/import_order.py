"""Configures TensorFlow identically whether a program imports it before or after this package."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
import sys
from typing import Any

from rdqn_tf.utils.errors import UsageError

_KERAS_ALIASES = ("losses", "metrics", "optimizers", "initializers")
_KERAS_MODULE_PATTERN = re.compile(r"tensorflow(\.compat\.v[12])?\.keras\b")
_ONEDNN_ENV_VAR = "TF_ENABLE_ONEDNN_OPTS"
_is_onednn_selected_late = False


def configure_tensorflow() -> None:
    """Selects Keras 2, which TF-Agents needs, and oneDNN kernels. Does not import TensorFlow."""
    global _is_onednn_selected_late
    is_imported = sys.modules.get("tensorflow") is not None
    if sys.platform == "linux" and _ONEDNN_ENV_VAR not in os.environ:
        os.environ[_ONEDNN_ENV_VAR], _is_onednn_selected_late = "1", is_imported
    if importlib.util.find_spec("tf_keras"):  # The Keras 2 package for TensorFlow 2.16 and later.
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        if is_imported:
            _switch_to_keras_2()


def check_onednn_selected() -> None:
    """Raises a `UsageError` if the import order disabled oneDNN, which changes rounding."""
    from tensorflow.python.util import _pywrap_util_port

    if _is_onednn_selected_late and not _pywrap_util_port.IsMklEnabled():
        raise UsageError(
            "Run.deterministic needs oneDNN's kernels for this network, and TensorFlow chooses its "
            f"kernels on import. Import rdqn_tf first, or set {_ONEDNN_ENV_VAR}=1."
        )


def _switch_to_keras_2() -> None:
    """Makes `tf.keras` Keras 2, and rebases the TF-Agents classes defined on Keras 3."""
    tf = sys.modules["tensorflow"]
    for version, parents in ((1, [tf.compat.v1]), (2, [tf, tf.compat.v2])):
        keras = importlib.import_module(f"tf_keras.api._v{version}.keras")
        aliases = {alias: getattr(keras, alias) for alias in _KERAS_ALIASES if version == 2}
        for parent in parents:
            vars(parent).update(keras=keras, **aliases)
            # `import tensorflow.keras` searches this path, and then sets the attribute again.
            parent.__path__ = [os.path.dirname(keras.__path__[0]), *parent.__path__]
    for name in [name for name in sys.modules if _KERAS_MODULE_PATTERN.match(name)]:
        del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name.startswith("tf_agents."):
            for cls in filter(inspect.isclass, vars(module).values()):
                bases = tuple(_find_keras_2_class(keras, base) for base in cls.__bases__)
                if cls.__module__ == name and bases != cls.__bases__:
                    cls.__bases__ = bases


def _find_keras_2_class(keras: Any, cls: type) -> type:
    is_keras_3 = cls.__module__.startswith("keras.")
    return getattr(keras.layers, cls.__name__, cls) if is_keras_3 else cls
