"""The two measurements: steady load, and the gap after the leader is killed."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from harness import client, cluster, tools
from harness.systems import System
from harness.waiting import Failure, wait_for

TOPIC = "bench"


@dataclass(frozen=True)
class Workload:
    class_path: str
    body_bytes: int
    in_flight: int
    queues: int
    warm_up_seconds: int
    seconds: int

    def command(self, mode: str, home: Path, **extra: int) -> list[str]:
        home.mkdir()
        settings = {
            "namesrv": cluster.NAMESRV,
            "topic": TOPIC,
            "bytes": self.body_bytes,
            "inFlight": self.in_flight,
            "queues": self.queues,
            "warmUp": self.warm_up_seconds,
            "seconds": self.seconds,
            **extra,
        }
        properties = [f"-D{key}={value}" for key, value in settings.items()]
        # On a small machine, the cheapest collector leaves the most to the brokers.
        memory = ["-Xms512m", "-Xmx512m", "-XX:+UseParallelGC"]
        return [*tools.java_command(self.class_path, home, *memory, *properties), "Bench", mode]


@dataclass(frozen=True)
class Throughput:
    rate: float
    failures: int
    p50_millis: float
    p99_millis: float
    cpu_micros_per_message: float
    peak_anonymous_mib: float


def throughput(system: System, workload: Workload, home: Path) -> Throughput:
    with cluster.running(system, home) as group:
        group.create_topic(TOPIC, workload.queues)
        pids = [broker.process.pid for broker in group.brokers]
        reports: dict[str, list[float]] = {}

        def serve(request: list[str]) -> str:
            name, *numbers = request
            if name in ("start", "stop"):
                reports[name] = [cpu_seconds(pid) for pid in pids]
            else:
                reports[name] = [float(number) for number in numbers]
            return "done"

        with PeakMemory(pids) as memory:
            command = workload.command("load", home / "client")
            patience = workload.warm_up_seconds + workload.seconds + 120
            client.run(command, home / "client", serve, patience)
        group.require_running()

        def covered() -> bool:
            ends = group.max_offsets(TOPIC, workload.queues)
            return all(end >= due for end, due in zip(ends, reports["lengths"], strict=True))

        wait_for("the queues' max offsets to cover every acknowledged message", covered)

    messages, failures, seconds, p50, p99 = reports["measured"]
    cpu = sum(reports["stop"]) - sum(reports["start"])
    return Throughput(
        messages / seconds, int(failures), p50, p99, cpu / messages * 1e6, memory.peak_kib / 1024
    )


def failover_gap(
    group: cluster.Cluster, workload: Workload, home: Path, poll_millis: int | None
) -> float:
    """Seconds without an acknowledgement. The group is whole again afterwards."""
    group.await_ready_for_failover(TOPIC)
    victims: list[cluster.Server] = []
    gaps: list[float] = []

    def serve(request: list[str]) -> str:
        match request:
            case ["leader-pid"]:
                victims.append(group.leader())
                return str(victims[0].process.pid)
            case ["gap", seconds]:
                gaps.append(float(seconds))
                return "done"
        raise Failure(f"unexpected request {request}")

    settings = {} if poll_millis is None else {"pollMillis": poll_millis}
    client.run(workload.command("failover", home, **settings), home, serve, 300)
    victims[0].process.wait()
    group.rejoin(victims[0], TOPIC, workload.queues)
    return gaps[0]


def cpu_seconds(pid: int) -> float:
    """User and system time of all the threads of a process."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class PeakMemory:
    """Samples RssAnon, of which the kernel keeps no peak, and remembers the largest of any node."""

    def __init__(self, pids: list[int]) -> None:
        self.peak_kib = 0
        self._statuses = [Path(f"/proc/{pid}/status") for pid in pids]
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._stop.wait(0.1):
            for status in self._statuses:
                # A node that died has no such line, and is reported after the load.
                if found := re.search(r"RssAnon:\s+(\d+) kB", status.read_text()):
                    self.peak_kib = max(self.peak_kib, int(found[1]))
