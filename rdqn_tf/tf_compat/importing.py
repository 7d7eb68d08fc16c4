"""Imports TensorFlow with this package's defaults, and without its startup log messages."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib.util
import io
import os
import sys
from collections.abc import Iterator

from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.stderr import suppress_stderr

# On a CPU, the first of these passes splits small loops over threads, and the second turns sums
# into scalar code. Each makes a gradient step slower.
_XLA_DEFAULTS = {"--xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}


def import_tensorflow(owns_process: bool = False) -> None:
    """Imports TensorFlow and TF-Agents silently, with XLA flags that suit small networks.

    Args:
        owns_process: Whether this is a command's or a worker's process. If so, `gc.freeze` exempts
            the half million imported objects from garbage collection. It also exempts the caller's
            existing objects, so these must not include an environment.

    Raises:
        UsageError: If TF-Agents is not installed.
    """
    if not importlib.util.find_spec("tf_agents"):
        command = f'"{sys.executable}" -m pip install --no-deps tf-agents==0.19.0'
        raise UsageError(f"TF-Agents is missing. Run: {command}")
    is_first_import = "tensorflow" not in sys.modules
    # By default TensorFlow reserves all GPU memory, so that processes cannot share a GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ["XLA_FLAGS"] = _add_default_xla_flags(os.getenv("XLA_FLAGS", ""))
    with suppress_stderr(), _disable_garbage_collection():
        with contextlib.redirect_stderr(io.StringIO()):  # TF-Agents needs old Gym, which warns.
            import gym  # noqa: F401
        import tensorflow as tf
        import tf_agents  # noqa: F401

        if owns_process and is_first_import:
            gc.freeze()
            atexit.register(gc.collect)  # Frees graphs before TensorFlow's modules are finalized.
    if is_first_import:  # Otherwise the caller may already have set the log level.
        tf.get_logger().setLevel("ERROR")


@contextlib.contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disables the garbage collector, which would take a quarter of the import time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _add_default_xla_flags(flags: str) -> str:
    if flags and not flags.lstrip().startswith("-"):  # XLA_FLAGS is the path of a flag file.
        return flags
    missing = (f"{name}={value}" for name, value in _XLA_DEFAULTS.items() if name not in flags)
    return " ".join([*missing, flags]).strip()
