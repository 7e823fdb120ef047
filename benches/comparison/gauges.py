"""What brokers consume, read from /proc."""

import bisect
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from comparison.results import Figures
from harness.waiting import Failure

INTERVAL_SECONDS = 0.1
# Listing ten thousand descriptors takes CPU from the brokers.
READINGS_PER_LISTING = 10


def cpu_seconds(task: int | str) -> float:
    """User and system time of a whole process, or of one thread: `PID/task/TID`."""
    after_name = Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def compiler_threads(pid: int) -> Iterator[str]:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # Threads of a pool come and go.
        with suppress(FileNotFoundError, ProcessLookupError):
            if "Compiler" in (thread / "comm").read_text():
                yield f"{pid}/task/{thread.name}"


def anonymous_mib(pid: int) -> float:
    return _field(pid, "status", "RssAnon") / 1024


def bytes_read_from_disk(pid: int) -> int:
    return _field(pid, "io", "read_bytes")


def _field(pid: int, file: str, name: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    if found := re.search(rf"^{name}:\s+(\d+)", text, re.MULTILINE):
        return int(found[1])
    raise ProcessLookupError(f"process {pid} has exited")


@dataclass(frozen=True)
class Reading:
    unix: float
    cpu_seconds: float
    compiling_seconds: float
    anonymous_mib: float


class Watch:
    """Samples brokers during a load, which tells only afterwards what its window was."""

    def __init__(self, pids: list[int]) -> None:
        self._pids = pids
        self._compilers = [thread for pid in pids for thread in compiler_threads(pid)]
        self._readings: list[Reading] = []
        self._descriptors = 0
        self._fault: OSError | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> "Watch":
        self._read()
        self._thread.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def figures(self, start: float, end: float, messages: int) -> Figures:
        """CPU is summed over the nodes; memory and descriptors are the largest node's peak."""
        if self._fault:
            raise Failure(f"a broker ended under load: {self._fault}")

        def spent(clock: Callable[[Reading], float]) -> float:
            return self._interpolate(clock, end) - self._interpolate(clock, start)

        cpu = spent(lambda reading: reading.cpu_seconds)
        compiling = spent(lambda reading: reading.compiling_seconds)
        return {
            "cpu_us": (cpu - compiling) / messages * 1e6,
            "compiling_percent": compiling / cpu * 100 if compiling else 0,
            "anon_mib": max(each.anonymous_mib for each in self._readings if each.unix <= end),
            "descriptors": self._descriptors,
        }

    def _interpolate(self, clock: Callable[[Reading], float], moment: float) -> float:
        index = bisect.bisect(self._readings, moment, key=lambda reading: reading.unix)
        index = min(max(index, 1), len(self._readings) - 1)
        before, after = self._readings[index - 1 : index + 1]
        share = (moment - before.unix) / (after.unix - before.unix)
        return clock(before) + share * (clock(after) - clock(before))

    def _sample(self) -> None:
        try:
            while not self._stop.wait(INTERVAL_SECONDS):
                self._read()
            self._read()
        except OSError as fault:
            self._fault = fault

    def _read(self) -> None:
        if len(self._readings) % READINGS_PER_LISTING == 0:
            counts = (len(os.listdir(f"/proc/{pid}/fd")) for pid in self._pids)
            self._descriptors = max(self._descriptors, *counts)
        cpu = sum(map(cpu_seconds, self._pids))
        compiling = sum(map(cpu_seconds, self._compilers))
        memory = max(map(anonymous_mib, self._pids))
        self._readings.append(Reading(time.time(), cpu, compiling, memory))
