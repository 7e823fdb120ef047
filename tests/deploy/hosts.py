"""Hosts on a private bridge, each a network namespace, and port mappings that lead to them."""

import ctypes
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from harness import sandbox

CLONE_NEWNS = 0x20000
COUNT = 3


def address(host: int) -> str:
    return f"198.18.0.{10 + host}"


def inside(host: int) -> list[str]:
    """Goes before a command that is to run on the host."""
    return ["ip", "netns", "exec", f"host{host}"]


def create(names: Path) -> None:
    """Moves this process onto the bridge. For it and the hosts, `names` becomes /etc/hosts."""
    sandbox.leave_host_network()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", names, "/etc/hosts"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    steps = ["link add hub up type bridge", "address add 198.18.0.1/24 dev hub"]
    for host in range(COUNT):
        steps += [
            f"netns add host{host}",
            f"link add to{host} up master hub type veth peer name eth0 netns host{host}",
            f"-n host{host} address add {address(host)}/24 dev eth0",
            f"-n host{host} link set eth0 up",
            f"-n host{host} link set lo up",
        ]
    for step in steps:
        subprocess.run(["ip", *step.split()], check=True)


def publish(port: int, target: tuple[str, int]) -> None:
    """Relays a port of the loopback for as long as this process lives."""
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        while True:
            client, _ = listener.accept()
            threading.Thread(target=relay, args=(client, target), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def relay(client: socket.socket, target: tuple[str, int]) -> None:
    with client, suppress(OSError), socket.create_connection(target) as server:
        replies = threading.Thread(target=copy, args=(server, client), daemon=True)
        replies.start()
        copy(client, server)
        replies.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
