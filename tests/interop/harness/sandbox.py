"""A private network and a scratch directory for one run.

Apache RocketMQ's DLedger port listens on every interface, so a run never uses the
host's network. A private loopback also lets every run use the same fixed ports.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000


def leave_host_network() -> None:
    """Moves this process and its future children into a namespace with only loopback."""
    uid, gid = os.geteuid(), os.getegid()
    flags = CLONE_NEWNET if uid == 0 else CLONE_NEWNET | CLONE_NEWUSER
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        cause = os.strerror(ctypes.get_errno())
        sys.exit(f"cannot make a network namespace ({cause}): run as root or allow user namespaces")
    if uid != 0:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def unwind_on_signals() -> None:
    """Turns a request to stop into an exception, so that child processes are stopped too."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A fresh directory, removed afterwards unless the block ends in an exception."""
    parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="run-", dir=parent)).resolve()
    try:
        yield directory
    except BaseException:
        print(f"logs are kept in {directory}", file=sys.stderr)
        raise
    shutil.rmtree(directory)
