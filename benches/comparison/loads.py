"""The load generators, `keelmq bench` and the stock Java clients, and their figures."""

import json
import queue
import subprocess
import threading
from pathlib import Path
from typing import Any, Self

from comparison.gauges import Watch
from comparison.groups import Group
from comparison.results import Figures
from harness import client, tools
from harness.waiting import Failure, wait_for

BODY_BYTES = 1024
IN_FLIGHT = 1024
QUEUES = 8
PERCENTILES = ("p50", "p90", "p99", "p999")
PATIENCE_SECONDS = 900
LONGEST_RUN_SECONDS = 24 * 3600

# The JSON of `keelmq bench`, which the Java load imitates.
Report = dict[str, Any]
Flag = str | float | bool


def bench_command(binary: Path, group: Group, **flags: Flag) -> list[str]:
    command = [str(binary), "bench", "-n", group.namesrv, "--json"]
    for name, value in flags.items():
        command += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    return command


def bench(binary: Path, group: Group, **flags: Flag) -> Report:
    """Fails if nothing was acknowledged, or if something that was is missing."""
    command = bench_command(binary, group, **flags)
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if done.returncode != 0:
        raise Failure(f"{' '.join(command[1:])}: {done.stderr.strip()}")
    report: Report = json.loads(done.stdout)
    return report


def send_figures(report: Report, watch: Watch) -> Figures:
    send, window = report["send"], report["window"]
    return {
        "rate": send["messages_per_second"],
        **{f"{name}_ms": send["latency_ms"][name] for name in PERCENTILES},
        **watch.figures(window["start_unix"], window["end_unix"], send["messages"]),
        "failed": send["failed"],
        "load_cpu_us": report["cpu"]["micros_per_message"],
    }


def java_command(class_path: str, home: Path, *options: str) -> list[str]:
    home.mkdir()
    # On a small machine, the cheapest collector leaves the most to the brokers.
    memory = ["-Xms512m", "-Xmx512m", "-XX:+UseParallelGC"]
    return tools.java_command(class_path, home, *memory, *options)


class JavaLoad:
    """One JVM from the first load on, with a new client for each."""

    def __init__(self, class_path: str, home: Path, main_class: str) -> None:
        self._main_class = main_class
        self._class_path = class_path
        self._home = home
        self._orders: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._thread.is_alive():
            self._orders.put("done")
            client.abort()
            self._thread.join()

    def order(self, group: Group, *words: object) -> tuple[Report, Figures]:
        if self._thread.ident is None:
            self._thread.start()
            self._reply()
        if not self._thread.is_alive():
            raise Failure("the Java load has exited")
        with Watch(group.pids()) as watch:
            self._orders.put(" ".join(map(str, words)))
            report = json.loads(self._reply())
        return report, send_figures(report, watch)

    def _reply(self) -> str:
        kind, *words = self._replies.get()
        if kind == "failed":
            raise Failure(f"the Java load: {' '.join(words)}")
        return " ".join(words)

    def _run(self) -> None:
        def serve(request: list[str]) -> str:
            self._replies.put(request)
            return self._orders.get()

        try:
            command = [*java_command(self._class_path, self._home), self._main_class]
            client.run(command, self._home, serve, LONGEST_RUN_SECONDS)
        except (Failure, OSError) as fault:
            self._replies.put(["failed", str(fault)])


class Stock(JavaLoad):
    def __init__(self, class_path: str, home: Path) -> None:
        super().__init__(class_path, home, "Load")

    def load(
        self, group: Group, warm_up: float, seconds: float, body_bytes: int = BODY_BYTES
    ) -> Figures:
        topic = "stock"
        group.create_topic(topic, QUEUES)
        order = (group.namesrv, topic, body_bytes, QUEUES, IN_FLIGHT, warm_up, seconds)
        report, figures = self.order(group, *order)

        def covered() -> bool:
            ends = group.max_offsets(topic, QUEUES)
            return all(end >= due for end, due in zip(ends, report["lengths"], strict=True))

        wait_for("the queues' max offsets to cover every acknowledged message", covered)
        return figures
