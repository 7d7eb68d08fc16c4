"""Starts a Reverb server that is reachable through only one network interface.

Reverb listens on every interface, with no authentication and no option for an address. So the
server's listening socket is bound to one interface as soon as it exists.
"""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import reverb
import tensorflow as tf
from reverb.platform.default import checkpointers

from rdqn_tf.utils import ports
from rdqn_tf.utils.errors import RunError
from rdqn_tf.utils.stderr import suppress_stderr

CONNECTION_ERRORS = (TimeoutError, RuntimeError, reverb.DeadlineExceededError, tf.errors.OpError)
_Result = TypeVar("_Result")


def bypass_proxy(address: str) -> None:
    """Excludes the host of `address`, given as "host:port", from gRPC's HTTP proxy."""
    name = "no_grpc_proxy"
    hosts = (os.getenv(name) or os.getenv("no_proxy") or "").split(",")
    os.environ[name] = ",".join(filter(None, dict.fromkeys([*hosts, address.rpartition(":")[0]])))


def start(
    tables: Sequence[reverb.Table],
    scratch_directory: Path,
    checkpoint_directory: Path | None = None,
    port: int | None = None,
    interface: str = ports.LOOPBACK,
) -> reverb.Server:
    """Starts a Reverb server that is reachable only through `interface`.

    Args:
        tables: The server's tables.
        scratch_directory: Where Reverb may write checkpoints.
        checkpoint_directory: A Reverb checkpoint to restore the tables from.
        port: The TCP port. By default a free one is chosen.
        interface: The name of a network interface.

    Returns:
        The running server.

    Raises:
        RunError: If the port cannot be restricted to `interface`. The server is stopped first.
    """
    fallback_path = str(checkpoint_directory) if checkpoint_directory else None
    with suppress_stderr():
        checkpointer = checkpointers.DefaultCheckpointer(str(scratch_directory), "", fallback_path)
        server = reverb.Server(tables, port, checkpointer)
    try:
        ports.bind_to_interface(server.port, interface)
    except OSError as error:
        stop(server)
        raise RunError(
            f"Could not restrict Reverb's port to the interface '{interface}': {error}. "
            "This needs Linux 5.7 or later. With --deterministic, training opens no port."
        ) from error
    return server


def stop(server: reverb.Server) -> None:
    """Stops a server and closes its port."""
    with suppress_stderr():
        server.stop()


def call_with_timeout(timeout_seconds: float, function: Callable[[], _Result]) -> _Result:
    """Returns `function()`, or raises `TimeoutError` if it blocks for `timeout_seconds`."""
    future: concurrent.futures.Future[_Result] = concurrent.futures.Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future.result(timeout_seconds)
