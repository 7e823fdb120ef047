"""A TCP balancer, as would stand behind `groupAddress`."""

import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

PORT = 30901
ADDRESS = f"127.0.0.1:{PORT}"


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def running(ports: Sequence[int]) -> Iterator[None]:
    """Joins each client to the first of these loopback ports that accepts."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            for port in ports:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as node:
                    back = threading.Thread(target=copy, args=(node, self.request), daemon=True)
                    back.start()
                    copy(self.request, node)
                    back.join()
                    return

    with Listener(("127.0.0.1", PORT), Relay) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield
        finally:
            listener.shutdown()


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
