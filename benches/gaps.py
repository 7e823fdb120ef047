"""Runs stock clients through one fault, and works out what each of them saw.

A client program appends `MILLIS MODE LANE ok|failed` to its file `events` for every send that
ends and every delivery. A consumer's lanes are its queues, so that one stuck queue shows.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness import client, cluster, remoting
from harness.program import Program
from harness.systems import Keelmq
from harness.waiting import Failure, wait_for

MODES = ("sync", "async", "ordered", "consumer")
FEED_INTERVAL_SECONDS = 0.1
# Longer than a client's pull timeout and its next route poll together.
RECOVERY_SECONDS = 75
CLIENT_SECONDS = 600


@dataclass(frozen=True)
class Case:
    title: str
    system: Keelmq
    fault: Callable[[cluster.Cluster], None]
    surroundings: Callable[[cluster.Cluster], AbstractContextManager[None]]
    """What runs beside the cluster."""
    seconds_after: float


@dataclass(frozen=True)
class Seen:
    failures: int
    pause_seconds: float
    recovered: bool


class Events:
    """What one mode of one client has noted so far."""

    def __init__(self, file: Path, mode: str, queues: int) -> None:
        self._failures: list[float] = []
        self._lanes: list[list[float]] = [[] for _ in range(queues if mode == "consumer" else 1)]
        # The last line may be incomplete.
        for line in file.read_text().split("\n")[:-1]:
            millis, its_mode, lane, outcome = line.split()
            if its_mode == mode:
                times = self._lanes[int(lane)] if outcome == "ok" else self._failures
                times.append(int(millis) / 1000)

    def works_since(self, moment: float) -> bool:
        return all(lane and max(lane) > moment for lane in self._lanes)

    def seen(self, start: float, calm: float, end: float) -> Seen:
        """From `start` to `end`. Anything that worked after `calm` has recovered."""
        pairs = (pair for lane in self._lanes for pair in itertools.pairwise(sorted([*lane, end])))
        pause = max(later - earlier for earlier, later in pairs if start < later <= end)
        return Seen(sum(start < at for at in self._failures), pause, self.works_since(calm))


class Watchers(Protocol):
    """Clients of one protocol, each of which keeps its events in a directory of its name."""

    @property
    def programs(self) -> list[Program]: ...

    @property
    def modes(self) -> tuple[str, ...]: ...

    def running(self, group: cluster.Cluster, home: Path, /) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class RemotingWatchers:
    programs: list[Program]
    interval_millis: int
    modes: tuple[str, ...] = MODES

    def running(self, _group: cluster.Cluster, home: Path) -> AbstractContextManager[None]:
        return clients(self.programs, home, self.interval_millis)


def observe(case: Case, watchers: Watchers, home: Path, queues: int) -> dict[tuple[str, str], Seen]:
    """By client and mode."""
    with cluster.running(case.system, home, grpc=True) as group, case.surroundings(group):
        for topic in ("plain", "ordered", "fed"):
            group.create_topic(topic, queues, ordered=topic == "ordered")

        def read() -> dict[tuple[str, str], Events]:
            return {
                (program.name, mode): Events(home / program.name / "events", mode, queues)
                for program in watchers.programs
                for mode in watchers.modes
            }

        def await_everyone(moment: float) -> None:
            wait_for(
                "every producer and consumer to work",
                lambda: all(events.works_since(moment) for events in read().values()),
                RECOVERY_SECONDS,
            )

        with feeding(queues), watchers.running(group, home):
            await_everyone(0)
            # Lets the JVMs finish starting, whose pauses are not the fault's.
            time.sleep(2)
            start = time.time()
            case.fault(group)
            time.sleep(case.seconds_after)
            calm = time.time()
            # What has not recovered by then is reported as such.
            with suppress(Failure):
                await_everyone(calm)
            end = time.time()
    return {key: events.seen(start, calm, end) for key, events in read().items()}


@contextmanager
def clients(programs: list[Program], home: Path, interval_millis: int) -> Iterator[None]:
    """Each program makes one request, and runs until it is answered."""
    over = threading.Event()

    def serve(_request: list[str]) -> str:
        over.wait()
        return "done"

    with ThreadPoolExecutor(len(programs)) as pool:
        runs: list[Future[None]] = []
        try:
            for program in programs:
                (own := home / program.name).mkdir()
                command = [*program.command(own), cluster.NAMESRV, str(interval_millis)]
                runs.append(pool.submit(client.run, command, own, serve, CLIENT_SECONDS))
            yield
        finally:
            over.set()
            for run in runs:
                run.result()


@contextmanager
def feeding(queues: int) -> Iterator[None]:
    """Sends to the consumers' topic through any live node, so that their pauses are their own."""
    over = threading.Event()

    def send(queue: int) -> None:
        for port in cluster.BROKER_PORTS:
            with suppress(OSError):
                remoting.call(port, remoting.SEND, b"%d" % queue, topic="fed", queueId=queue)
                return

    def feed() -> None:
        while not over.wait(FEED_INTERVAL_SECONDS):
            for queue in range(queues):
                send(queue)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield
    finally:
        over.set()
        feeder.join()
