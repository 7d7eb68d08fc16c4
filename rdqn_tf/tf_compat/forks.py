"""Detects a fork of a process in which TensorFlow has started."""

from __future__ import annotations

import os
import sys

from rdqn_tf.utils.errors import UsageError

_is_forked_from_tensorflow = False


def watch_for_forks() -> None:
    """Registers a hook that records whether TensorFlow was initialized before a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_record_fork)


def check_not_forked() -> None:
    """Raises a `UsageError` in a forked child, which lacks TensorFlow's thread pools."""
    if _is_forked_from_tensorflow:
        raise UsageError(
            "This process was forked after TensorFlow had started, and TensorFlow would hang in it."
            "\nStart processes with multiprocessing.get_context('spawn'), or use rdqn_tf.compare."
        )


def _record_fork() -> None:
    global _is_forked_from_tensorflow
    module = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(module, "_context", None)
    _is_forked_from_tensorflow = bool(getattr(context, "_initialized", False))
