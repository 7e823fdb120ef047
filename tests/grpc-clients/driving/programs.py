"""Fetches each released client, and builds the driver around it."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import tools
from harness.program import JVM_OPTIONS, Program

SUITE = Path(__file__).resolve().parents[1]
VENV = tools.OUTPUT / "grpc-clients-python"
PYTHON = VENV / "bin" / "python"

CLIENTS = ("java", "go", "python", "node")
REMOTING = "remoting"

Command = Callable[[Path], list[str]]


def build(names: Iterable[str]) -> dict[str, Program]:
    """`names` are of `CLIENTS`, or `REMOTING`."""
    builders = {"java": _java, "go": _go, "python": _python, "node": _node, REMOTING: _remoting}
    tools.OUTPUT.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        builds = {name: pool.submit(builders[name]) for name in dict.fromkeys(names)}
    return {name: Program(name, command.result()) for name, command in builds.items()}


def _java() -> Command:
    class_path = tools.build_java(SUITE / "java", tools.JAVA_GRPC_CLIENT, "grpc-client")
    return lambda home: [*tools.java_command(class_path, home, *JVM_OPTIONS), "GrpcDriver"]


def _remoting() -> Command:
    shared = (SUITE / "java" / name for name in ("Form.java", "Wire.java"))
    class_path = tools.build_java(SUITE / "remoting", tools.JAVA_CLIENTS[-1], "client", *shared)
    return lambda home: [*tools.java_command(class_path, home, *JVM_OPTIONS), "RemotingDriver"]


def _go() -> Command:
    binary = tools.build_go(SUITE / "go")
    return lambda _home: [str(binary)]


def _python() -> Command:
    if not (VENV / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    subprocess.run([PYTHON, *install, "-r", SUITE / "python" / "requirements.txt"], check=True)
    return lambda _home: [str(PYTHON), str(SUITE / "python" / "driver.py")]


def _node() -> Command:
    sources = SUITE / "node"
    lock, installed = sources / "package-lock.json", sources / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < lock.stat().st_mtime:
        subprocess.run(
            ["npm", "ci", "--loglevel=error", "--ignore-scripts"], cwd=sources, check=True
        )
    return lambda _home: ["node", str(sources / "driver.js")]
