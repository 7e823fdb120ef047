"""The targets. A ratio is taken within each repeat, and the median is judged."""

import math
import operator
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from comparison.disk import WRITE_KIB
from comparison.groups import APACHE_KEYS
from comparison.results import Results, Series

RULES = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}
# Where the job needs no more at ten times the size, this allows for noise.
FLAT = 1.5
# The most that one more of each may cost: memory in KiB, and descriptors.
UNIT_COSTS = {"queues": (8, 0.01), "connections": (16, 1.01)}


@dataclass(frozen=True)
class Target:
    name: str
    values: Series
    rule: str = ""
    """Empty for a figure that is only shown."""
    bound: float = 0
    every_repeat: bool = False

    def verdict(self) -> str:
        if not self.rule:
            return ""
        holds = [RULES[self.rule](value, self.bound) for value in self.values.values()]
        if self.every_repeat:
            return "met" if all(holds) else "missed"
        met = RULES[self.rule](statistics.median(self.values.values()), self.bound)
        note = "" if len(set(holds)) == 1 else f" (holds in {sum(holds)} of {len(holds)})"
        return ("met" if met else "missed") + note


def ratio(above: Series, below: Series) -> Series:
    shared = (repeat for repeat in above if repeat in below)
    return {each: above[each] / below[each] if below[each] else math.inf for each in shared}


def unless_shed(results: Results, case: str, latencies: Series) -> Series:
    """A send that fails has no latency, so failing must not be a way to meet a target."""
    failed = results.series(case, "raft", "failed")
    return {each: math.inf if failed.get(each) else value for each, value in latencies.items()}


def best(*candidates: Series) -> Series:
    """The one with the highest median."""
    measured = (series for series in candidates if series)
    return max(measured, key=lambda series: statistics.median(series.values()), default={})


def targets(results: Results) -> list[Target]:
    return [*_against_apache(results), *_alone(results), *_growth(results), *_leases(results)]


def _against_apache(results: Results) -> Iterator[Target]:
    def versus(case: str, figure: str, peer: str = "dledger", ours: str = "raft") -> Series:
        return ratio(results.series(case, ours, figure), results.series(case, peer, figure))

    yield Target("Stock producer: rate / DLedger's", versus("stock", "rate"), "at least", 3)
    over_classic = versus("stock", "rate", "apache-classic")
    yield Target("Stock producer: rate / RocketMQ classic's", over_classic, "above", 1)
    yield Target("Stock producer: rate / controller mode's", versus("stock", "rate", "controller"))
    yield Target("keelmq bench: rate / DLedger's", versus("bench", "rate"), "at least", 5)
    yield Target("Stock producer: CPU / DLedger's", versus("stock", "cpu_us"), "at most", 1 / 6)
    alone = unless_shed(results, "single", versus("single", "p50_ms"))
    yield Target("One in flight: p50 / DLedger's", alone, "at most", 1)
    to_consumer = unless_shed(results, "latency", versus("latency", "consume_p99_ms"))
    yield Target("Send to consume: p99 / DLedger's", to_consumer, "at most", 0.5)
    fastest = best(*(results.series("backlog", peer, "rate") for peer in APACHE_KEYS))
    backlog = ratio(results.series("backlog", "raft", "rate"), fastest)
    yield Target("Backlog: rate / that of RocketMQ's best mode", backlog, "at least", 2)
    for case, load in (("stock", "Stock producer"), ("bench", "keelmq bench")):
        yield Target(f"{load}: memory / DLedger's", versus(case, "anon_mib"), "at most", 1 / 8)
        cpu, rate = (versus(case, each, "apache-classic", "classic") for each in ("cpu_us", "rate"))
        yield Target(f"{load}, classic: CPU / RocketMQ classic's", cpu, "at most", 0.5)
        yield Target(f"{load}, classic: rate / RocketMQ classic's", rate, "above", 1)
    for case, load in (("grpc-send", "gRPC sends"), ("grpc-pop", "gRPC POP with ack")):
        yield Target(
            f"{load}: rate / DLedger's with its proxy", versus(case, "rate"), "at least", 2
        )
        yield Target(f"{load}: CPU / DLedger's with its proxy", versus(case, "cpu_us"))


def _alone(results: Results) -> Iterator[Target]:
    def ours(case: str, figure: str) -> Series:
        return results.series(case, "raft", figure)

    yield Target("Idle: memory, MiB", ours("idle", "anon_mib"), "under", 30)
    written = best(ours("batches", "mb_per_s"), ours("large-bodies", "mb_per_s"))
    for blocks in ("fresh", "rewritten"):
        cases = (f"disk-{kib}-KiB" for kib in WRITE_KIB)
        disk = best(*(results.series(case, "disk", f"{blocks}_mb_per_s") for case in cases))
        name = f"Batches or 16 KiB: bytes / the disk's, {blocks} blocks"
        yield Target(name, ratio(written, disk), "at least", 0.6)
    disturbed = ratio(ours("cold-replay", "p99_ms"), ours("undisturbed", "p99_ms"))
    disturbed = unless_shed(results, "cold-replay", disturbed)
    yield Target("Cold replay: send p99 / undisturbed", disturbed, "at most", 2)
    yield Target("Cold replay: elections", ours("cold-replay", "elections"), "at most", 0, True)
    relayed = ratio(ours("round-trip-0-ms", "rate"), ours("loopback", "rate"))
    yield Target("The relay without a delay: rate / loopback's", relayed)
    for millis, name in ((2, "2 ms round trip"), (4, "2 ms each way")):
        delayed = ratio(ours(f"round-trip-{millis}-ms", "rate"), ours("loopback", "rate"))
        yield Target(f"{name}: rate / loopback's", delayed, "at least", 0.7)
    for stop, name in (("clean", "Start after a clean stop"), ("killed", "Start after a kill")):
        usual, tenfold = (ours(f"start-{stop}-{size}", "seconds") for size in ("usual", "tenfold"))
        yield Target(f"{name}: usual log, s", usual, "under", 2)
        yield Target(f"{name}: tenfold log, s", tenfold, "under", 2)
        yield Target(f"{name}: tenfold / usual", ratio(tenfold, usual), "at most", 1)
    yield Target("Failover, s", ours("failover", "seconds"), "under", 1, True)


def _growth(results: Results) -> Iterator[Target]:
    def grown(kind: str, figure: str) -> Series:
        cases = (f"{kind}-tenfold", f"{kind}-usual")
        return ratio(*(results.series(case, "raft", figure) for case in cases))

    def added(kind: str, figure: str, scale: float = 1) -> Series:
        more, less = (results.series(f"{kind}-{it}", "raft", figure) for it in ("tenfold", "usual"))
        return {each: (more[each] - less[each]) * scale for each in more if each in less}

    for kind in (*UNIT_COSTS, "log"):
        yield Target(f"Tenfold {kind} / usual: rate", grown(kind, "rate"), "at least", 0.8)
    for kind, (kib, descriptors) in UNIT_COSTS.items():
        name, units = f"Each more of the {kind}", added(kind, "size")
        memory = ratio(added(kind, "anon_mib", 1024), units)
        yield Target(f"{name}: memory, KiB", memory, "at most", kib)
        opened = ratio(added(kind, "descriptors"), units)
        yield Target(f"{name}: descriptors", opened, "at most", descriptors)
    yield Target("Tenfold log / usual: memory", grown("log", "anon_mib"), "at most", FLAT)
    yield Target("Tenfold log / usual: descriptors", grown("log", "descriptors"), "at most", FLAT)
    rates = (results.series(case, "raft", "rate") for case in ("two-groups", "one-group"))
    yield Target("Two groups / one, on the same cores and disk: rate", ratio(*rates))


def _leases(results: Results) -> Iterator[Target]:
    for size in ("usual", "tenfold"):
        many, few = (results.series(f"leases-{each}", "raft", "cpu_us") for each in (size, "few"))
        name = f"An ack among the {size} leases / among few: CPU"
        yield Target(name, ratio(many, few), "at most", FLAT)
