"""Restricts access to a port that a library has opened on every network interface."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LOOPBACK = "lo"


def bind_to_interface(port: int, interface: str) -> None:
    """Makes this process's listening sockets on `port` reachable only through `interface`.

    Raises:
        OSError: If there is no such socket, or the kernel denies the operation. It requires
            Linux 5.7 or later, or root.
    """
    listener_count = 0
    for connection in _iterate_port_sockets(port):
        if _is_listening(connection):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            listener_count += 1
    if not listener_count:
        raise OSError(f"this process has no listening socket on port {port}")
    # Disconnect remote peers that connected before the restriction. Authorized clients reconnect.
    for connection in _iterate_port_sockets(port):
        with contextlib.suppress(OSError):  # A listening socket has no peer.
            if not _normalize_address(connection.getpeername())[0].is_loopback:
                connection.shutdown(socket.SHUT_RDWR)


def close_to_other_processes(port: int) -> None:
    """Stops listening on `port`, and shuts down every connection to it from another process.

    Connections from this process stay open, and the port stays reserved.
    """
    listeners = [
        (descriptor, connection.family)
        for descriptor, connection in _iterate_sockets()
        if _is_listening(connection) and _get_port(connection) == port
    ]
    for descriptor, family in listeners:
        # The library would log an error if its socket were shut down, so an idle one replaces it.
        with socket.socket(family) as placeholder:
            os.dup2(placeholder.fileno(), descriptor, inheritable=False)
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with contextlib.suppress(OSError):  # The other address family's socket has the port.
                placeholder.bind(("", port))
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    in_process_clients = set()
    for _, connection in _iterate_sockets():
        with contextlib.suppress(OSError):  # The socket has no peer.
            if connection.getpeername()[1] == port:
                in_process_clients.add(_normalize_address(connection.getsockname()))
    for connection in _iterate_port_sockets(port):
        with contextlib.suppress(OSError):
            if _normalize_address(connection.getpeername()) not in in_process_clients:
                connection.shutdown(socket.SHUT_RDWR)


def _is_listening(connection: socket.socket) -> bool:
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def _normalize_address(address: tuple[Any, ...]) -> tuple[Any, int]:
    """Returns (host, port), with an IPv4-mapped IPv6 host converted to IPv4."""
    host = ipaddress.ip_address(address[0])
    return getattr(host, "ipv4_mapped", None) or host, address[1]


def _get_port(connection: socket.socket) -> int:
    return int(connection.getsockname()[1])


def _iterate_port_sockets(port: int) -> Iterator[socket.socket]:
    return (connection for _, connection in _iterate_sockets() if _get_port(connection) == port)


def _iterate_sockets() -> Iterator[tuple[int, socket.socket]]:
    """Yields the file descriptor and a duplicate of each IP socket of this process."""
    for entry in Path("/proc/self/fd").iterdir():
        try:
            if not os.readlink(entry).startswith("socket:"):
                continue
            duplicate = socket.socket(fileno=os.dup(int(entry.name)))
        except OSError:  # The descriptor was closed after the directory was listed.
            continue
        with duplicate:
            if duplicate.family in (socket.AF_INET, socket.AF_INET6):
                yield int(entry.name), duplicate
