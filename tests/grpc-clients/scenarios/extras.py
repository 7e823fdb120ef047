"""Checks that need only the Python client."""

import subprocess
from pathlib import Path

from driving import programs
from harness import client, examples, remoting, tools
from harness.cluster import NAMESRV_PORT, await_route
from harness.waiting import Failure, wait_for
from scenarios.stage import PATIENCE_SECONDS, equal, expect

README = tools.ROOT / "README.md"
EXAMPLE_LINES = 10


def _output(home: Path, *command: str | Path) -> str:
    done = subprocess.run(
        command,
        cwd=home,
        env=client.environment(home),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode != 0:
        raise Failure(f"{Path(command[0]).name} failed: {done.stderr[-1500:]}")
    return done.stdout


def readme(keelmq: Path, home: Path) -> None:
    """The quick start: a plain `keelmq cluster`, and the Python example as it is printed."""
    blocks = examples.blocks(README, "python")
    equal("Python examples in the README", 1, len(blocks))
    expect(f"at most {EXAMPLE_LINES} lines", len(blocks[0].splitlines()) <= EXAMPLE_LINES)
    with (
        (home / "output.log").open("w") as log,
        subprocess.Popen(
            [keelmq, "cluster"], cwd=home, env=client.environment(home), stdout=log, stderr=log
        ) as cluster,
    ):
        try:
            wait_for("the name server", lambda: remoting.call(NAMESRV_PORT, remoting.CLUSTER_INFO))
            _output(home, keelmq, "topic", "create", "greetings", "--timeout", "60")
            await_route("greetings")
            printed = _output(home, programs.PYTHON, "-c", blocks[0])
        finally:
            cluster.terminate()
    equal("the example's output", "b'hello'\n", printed)


def descriptors(_keelmq: Path, home: Path) -> None:
    files = (tools.ROOT / "src" / "grpc").rglob("*.proto")
    _output(home, programs.PYTHON, programs.SUITE / "python" / "descriptors.py", *files)


EXTRAS = {"readme": readme, "descriptors": descriptors}
