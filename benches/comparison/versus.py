"""The parts that every system runs, taking turns.

An Apache group lasts through them all. keelmq needs no warming, so it gets an empty group for
each part, which bounds the space that it takes.
"""

import os
import time
from contextlib import ExitStack

from comparison import frozen, gauges
from comparison.groups import APACHE_KEYS, Contender, Group
from comparison.loads import IN_FLIGHT, Stock
from comparison.results import Figures
from comparison.run import Run
from harness.waiting import Failure

PARTS = ("idle", "stock", "bench", "single", "latency", "backlog")
# For some seconds after gigabytes are deleted, a disk may stall. So keelmq takes the parts that
# write much last, and the next system waits.
HEAVY_PARTS = ("stock", "bench", "backlog")
SETTLE_SECONDS = 12
BACKLOG_MESSAGES = 300_000
# Small bodies take the same code paths, and spare the disk.
WARM_UP_BODY_BYTES = 128
REWARM_SECONDS = 3
IDLE_SECONDS = 2


class Versus:
    def __init__(self, run: Run, stock: Stock, warm_up_seconds: float) -> None:
        self._run = run
        self._stock = stock
        self._warm_up_seconds = warm_up_seconds
        self._parts = [part for part in PARTS if part in run.parts]

    def compare(self, contenders: list[Contender]) -> None:
        run = self._run
        peers = [each for each in contenders if each.key in APACHE_KEYS]
        ours = [each for each in contenders if each not in peers]
        with ExitStack() as stack:
            standing: list[frozen.Frozen] = []
            for slot, peer in enumerate(peers, start=1):
                with run.attempt(f"warming {peer.key}"):
                    standing.append(stack.enter_context(frozen.warmed(run, peer, slot, self._warm)))
            if ours and "stock" in self._parts:
                with run.attempt("warming the Java producer"), run.fresh(ours[0]) as group:
                    run.note("warming the Java producer")
                    self._warm_stock(group, self._warm_up_seconds / 5)
                time.sleep(SETTLE_SECONDS)
            for repeat in run.repeats:
                for each in standing:
                    with run.attempt(f"thawing {each.group.key}"), each.turn() as group:
                        self._peer_turn(group, repeat)
                for contender in ours:
                    self._our_turn(contender, repeat)

    def _peer_turn(self, group: Group, repeat: int) -> None:
        self._warm_stock(group, REWARM_SECONDS)
        for part in self._parts:
            if part != "idle":
                with self._run.attempt(f"{part}, {group.key}, repeat {repeat}"):
                    self._run.record(part, group.key, repeat, self._measure(part, group, repeat))

    def _our_turn(self, contender: Contender, repeat: int) -> None:
        run = self._run
        for part in sorted(self._parts, key=lambda part: part in HEAVY_PARTS):
            what = f"{part}, {contender.key}, repeat {repeat}"
            with run.attempt(what), run.fresh(contender) as group:
                if part == "backlog":
                    self._fill_backlog(group)
                run.record(part, group.key, repeat, self._measure(part, group, repeat))
        time.sleep(SETTLE_SECONDS)

    def _measure(self, part: str, group: Group, repeat: int) -> Figures:
        run = self._run
        match part:
            case "idle":
                time.sleep(IDLE_SECONDS)
                return {"anon_mib": max(map(gauges.anonymous_mib, group.pids()))}
            case "stock":
                os.sync()
                return self._stock.load(group, run.seconds * 0.3, run.seconds)
            case "bench":
                return run.measure(group, in_flight=IN_FLIGHT)
            case "single":
                return run.measure(group, 0.3, in_flight=1)
            case "latency":
                rate = self._half_of_dledger(repeat)
                return run.measure(group, 0.75, topic="tailed", rate=rate, consumers=1)
            case _:
                return self._read_backlog(group, run.seconds * 0.25)

    def _half_of_dledger(self, repeat: int) -> int:
        """Of its better rate in this repeat, in which it had the first turn."""
        rates = (self._run.results.series(part, "dledger", "rate") for part in ("stock", "bench"))
        top = max(rate.get(repeat, 0) for rate in rates)
        if not top:
            self._run.note("DLedger has no rate in this repeat, so --rate takes the place of half")
        return round(top / 2) or self._run.fixed_rate

    def _fill_backlog(self, group: Group) -> None:
        messages = BACKLOG_MESSAGES // self._run.shrink
        self._run.bench(group, topic="backlog", messages=messages, timeout=60, no_verify=True)

    def _read_backlog(self, group: Group, seconds: float) -> Figures:
        """Reads it again and again. The first pass brings it into the page cache."""

        def read() -> tuple[int, float, int]:
            report = self._run.bench(group, topic="backlog", producers=0, consumers=1)
            consumed = report["consume"]
            return consumed["messages"], report["window"]["seconds"], consumed["failed"]

        os.sync()
        read()
        deadline = time.monotonic() + seconds
        cpu_before = sum(map(gauges.cpu_seconds, group.pids()))
        passes = [read()]
        while time.monotonic() < deadline:
            passes.append(read())
        cpu = sum(map(gauges.cpu_seconds, group.pids())) - cpu_before
        messages, spent, failed = map(sum, zip(*passes, strict=True))
        if not messages:
            raise Failure("the backlog is empty")
        return {"rate": messages / spent, "cpu_us": cpu / messages * 1e6, "failed": failed}

    def _warm(self, group: Group) -> None:
        """Every kind of request that will be measured, so that none makes the JVMs recompile."""
        run, seconds = self._run, self._warm_up_seconds
        if "idle" in self._parts:
            run.record("idle", group.key, run.repeats[0], self._measure("idle", group, 0))
        deadline = time.monotonic() + seconds
        self._warm_stock(group, seconds * 0.1, ramp_seconds=seconds * 0.3)
        with frozen.forgiving(run):
            small = WARM_UP_BODY_BYTES
            run.bench(group, topic="tailed", consumers=1, body_bytes=small, seconds=seconds / 8)
        if "backlog" in self._parts:
            self._fill_backlog(group)
            self._read_backlog(group, seconds / 20)
        with frozen.forgiving(run):
            run.bench(group, in_flight=1, seconds=seconds / 40)
        self._warm_stock(group, max(deadline - time.monotonic(), seconds / 10))

    def _warm_stock(self, group: Group, seconds: float, ramp_seconds: float = 1) -> None:
        with frozen.forgiving(self._run):
            self._stock.load(group, ramp_seconds, seconds, WARM_UP_BODY_BYTES)
