"""What every part of a run shares: sizes, programs, scratch space and the results."""

import itertools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from comparison import loads
from comparison.gauges import Watch
from comparison.groups import Contender, Group
from comparison.results import Figures, Results, Sample
from harness.waiting import Failure

GIB = 1 << 30
LEAD_IN_SECONDS = 1


@dataclass
class Run:
    results: Results
    file: Path
    data: Path
    load_binary: Path
    parts: list[str]
    repeats: range
    seconds: float
    """The length of a measurement of throughput. Others take a share of it."""
    shrink: int
    fixed_rate: int
    most_connections: int
    _started: float = field(default_factory=time.monotonic)
    _homes: Iterator[int] = field(default_factory=itertools.count)

    def home(self, name: str) -> Path:
        return self.data / f"{next(self._homes)}-{name}"

    def note(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"[{minutes:2}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def record(self, case: str, system: str, repeat: int, figures: Figures) -> None:
        figures = {name: round(value, 3) for name, value in figures.items()}
        self.results.samples.append(Sample(case, system, repeat, figures))
        self.results.save(self.file)
        shown = " ".join(f"{name}={value:.6g}" for name, value in figures.items())
        self.note(f"{case}, {system}, repeat {repeat}: {shown}")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A fault ends this block and is reported, but the run goes on."""
        try:
            yield
        except (Failure, OSError, subprocess.SubprocessError) as fault:
            self.results.errors.append(f"{what}: {fault}")
            self.results.save(self.file)
            self.note(f"FAILED {what}: {fault}")

    def require_space(self, gib: float) -> None:
        if (free := shutil.disk_usage(self.data).free / GIB) < gib:
            raise Failure(f"{self.data} has {free:.0f} GiB free, and this needs {gib:.0f}")

    @contextmanager
    def fresh(self, contender: Contender, beside: Group | None = None) -> Iterator[Group]:
        """An empty group, whose data is deleted afterwards."""
        self.require_space(self.seconds)
        with Group(
            contender, self.home(contender.key), 1 if beside else 0, beside
        ).running() as new:
            os.sync()
            yield new

    def bench(self, group: Group, **flags: loads.Flag) -> loads.Report:
        return loads.bench(self.load_binary, group, **flags)

    def measure(self, group: Group, share: float = 1, **flags: loads.Flag) -> Figures:
        """Sends with `keelmq bench`, once earlier writes have reached the disk."""
        os.sync()
        with Watch(group.pids()) as watch:
            report = self.bench(
                group, warm_up=LEAD_IN_SECONDS, seconds=self.seconds * share, **flags
            )
        figures = loads.send_figures(report, watch)
        figures["mb_per_s"] = report["send"]["bytes_per_second"] / 1e6
        figures["leader_changes"] = report["leader_changes"]
        if consumed := report["consume"]:
            if not consumed["messages"]:
                raise Failure("the consumers received nothing")
            latency = consumed["latency_ms"]
            figures |= {f"consume_{name}_ms": latency[name] for name in loads.PERCENTILES}
            figures["failed"] += consumed["failed"]
        if report["held_pulls"] != (wanted := flags.get("held_pulls", report["held_pulls"])):
            raise Failure(f"{report['held_pulls']} pulls of {wanted} were held")
        return figures
