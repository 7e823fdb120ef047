"""Runs a client program and answers its requests.

A line of standard output that starts with `@` is a request: words separated by spaces.
The program then waits for the answer, one line on standard input.
All output also goes to `output.log`.
"""

import os
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from harness.waiting import Failure

REASON_PREFIX = "FAILED: "

_running: set[subprocess.Popen[str]] = set()


def environment(home: Path) -> dict[str, str]:
    """Clients log under HOME, and let variables such as NAMESRV_ADDR override their settings."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LC_ALL": "C.UTF-8"}


def abort() -> None:
    """Kills the programs that other threads are running, which ends their calls to `run`."""
    for process in _running.copy():
        process.kill()


def run(
    command: list[str],
    home: Path,
    serve: Callable[[list[str]], str],
    seconds: float,
    on_other_line: Callable[[str], None] = lambda _line: None,
) -> None:
    """Raises `Failure` unless the program exits with status 0 within `seconds`."""
    reason = None
    with (
        (home / "output.log").open("a", buffering=1) as log,
        subprocess.Popen(
            command,
            cwd=home,
            env=environment(home),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            errors="replace",
        ) as process,
    ):
        assert process.stdin and process.stdout
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.start()
        _running.add(process)
        try:
            for line in process.stdout:
                log.write(line)
                if line.startswith("@"):
                    print(serve(line[1:].split()), file=process.stdin, flush=True)
                elif line.startswith(REASON_PREFIX):
                    reason = line.removeprefix(REASON_PREFIX).strip()[:300]
                else:
                    on_other_line(line)
            status = process.wait()
            if status != 0 and not watchdog.is_alive():
                reason = f"still running after {seconds:.0f} s"
        finally:
            watchdog.cancel()
            process.kill()
            _running.remove(process)
    if status != 0:
        raise Failure(reason or f"the client exited with status {status}")
