"""Restricting access to a listening port."""

import socket
import subprocess
import sys

from rdqn_tf.utils import ports
from tests.support import needs_reverb


@needs_reverb
def test_closed_port_keeps_only_the_connections_of_this_process():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        ports.bind_to_interface(address[1], ports.LOOPBACK)
        assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)[:2] == b"lo"
        code = f"import socket; print(socket.create_connection({address}, 60).recv(1))"
        child = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
        child_connection, client = listener.accept()[0], socket.create_connection(address)
        with child_connection, client, listener.accept()[0] as client_connection:
            ports.close_to_other_processes(address[1])
            assert child.communicate()[0].strip() == b"b''"
            client.sendall(b"x")
            assert client_connection.recv(1) == b"x"
