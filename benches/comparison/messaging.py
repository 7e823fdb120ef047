"""The parts that use the gRPC API: against Apache RocketMQ's proxy, and with many leases."""

import itertools
import os
import time
from contextlib import ExitStack
from dataclasses import replace

from comparison import frozen, loads
from comparison.groups import Contender, Group
from comparison.loads import BODY_BYTES, IN_FLIGHT, QUEUES, JavaLoad
from comparison.results import Figures
from comparison.run import Run
from harness import tools
from harness.waiting import Failure, wait_for

PARTS = ("grpc", "leases")
KEPT_LEASES = {"few": 0, "usual": 10_000, "tenfold": 100_000}
LEASE_ACKS = 100_000
LEASE_ACKS_IN_FLIGHT = 256
SMALL_BODY_BYTES = 128
# The proxy's JVM has more code to compile than a broker's.
PROXY_WARM_UP_SHARE = 1.5
WARM_UP_ROUND_SECONDS = 8
REWARM_SECONDS = 2
SETTLE_SECONDS = 3


def build_load() -> str:
    benches = tools.ROOT / "benches"
    shared = (benches / "java" / f"{name}.java" for name in ("ClosedLoop", "Meter", "Orders"))
    sources = benches / "grpc-load" / "java"
    return tools.build_java(sources, tools.JAVA_GRPC_CLIENT, "grpc-client", *shared)


def measure(
    run: Run, class_path: str, raft: Contender | None, peer: Contender | None, warm_up: float
) -> None:
    raft = raft and replace(raft, grpc=True)
    with JavaLoad(class_path, run.home("grpc-client"), "GrpcLoad") as java, ExitStack() as stack:
        load = GrpcLoad(run, java)
        standing = None
        if peer:
            with run.attempt("warming the proxy"):
                seconds = warm_up * PROXY_WARM_UP_SHARE
                warming = frozen.warmed(run, peer, 1, lambda it: load.warm(it, seconds))
                standing = stack.enter_context(warming)
        if raft:
            with run.attempt("warming the gRPC client"), run.fresh(raft) as group:
                run.note("warming the gRPC client")
                load.warm(group, warm_up / 5)
        for repeat in run.repeats if "grpc" in run.parts else ():
            if standing:
                with run.attempt(f"grpc, dledger, repeat {repeat}"), standing.turn() as group:
                    load.take_turn(group, repeat)
            if raft:
                with run.attempt(f"grpc, raft, repeat {repeat}"), run.fresh(raft) as group:
                    load.take_turn(group, repeat)
                time.sleep(SETTLE_SECONDS)
        if raft and "leases" in run.parts:
            for repeat, (name, kept) in itertools.product(run.repeats, KEPT_LEASES.items()):
                with run.attempt(f"leases-{name}, repeat {repeat}"), run.fresh(raft) as group:
                    figures = load.acknowledge_among(group, kept // run.shrink)
                    run.record(f"leases-{name}", raft.key, repeat, figures)


class GrpcLoad:
    def __init__(self, run: Run, java: JavaLoad) -> None:
        self._run = run
        self._java = java
        self._topics = (f"grpc-{number}" for number in itertools.count())

    def warm(self, group: Group, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            with frozen.forgiving(self._run):
                half = max(min(left / 2, WARM_UP_ROUND_SECONDS), REWARM_SECONDS) / 2
                self._send_and_pop(group, SMALL_BODY_BYTES, half, half)

    def take_turn(self, group: Group, repeat: int) -> None:
        run = self._run
        self.warm(group, REWARM_SECONDS)
        sent, popped = self._send_and_pop(group, BODY_BYTES, run.seconds * 0.3, run.seconds)
        run.record("grpc-send", group.key, repeat, sent)
        run.record("grpc-pop", group.key, repeat, popped)

    def acknowledge_among(self, group: Group, kept: int) -> Figures:
        topic, messages = self._new_topic(group), kept + LEASE_ACKS // self._run.shrink
        self._run.bench(group, topic=topic, messages=messages, body_bytes=SMALL_BODY_BYTES)
        load = (topic, SMALL_BODY_BYTES, LEASE_ACKS_IN_FLIGHT)
        report, figures = self._order(group, *load, "pop", messages, kept)
        if report["least_leased"] < kept:
            raise Failure(f"at times only {report['least_leased']} leases of {kept} were kept")
        return figures | {"size": kept}

    def _send_and_pop(
        self, group: Group, body_bytes: int, lead_in: float, seconds: float
    ) -> tuple[Figures, Figures]:
        """The consumer gets what the producer sent, so each verifies the other."""
        topic = self._new_topic(group)
        load = (topic, body_bytes, IN_FLIGHT)
        report, sent = self._order(group, *load, "send", lead_in, seconds)
        least = report["acknowledged"]
        wait_for(
            f"the queues to hold the {least} acknowledged messages",
            lambda: sum(group.max_offsets(topic, QUEUES)) >= least,
        )
        stored = sum(group.max_offsets(topic, QUEUES))
        if stored > (most := least + report["unacknowledged"]):
            raise Failure(f"{stored} messages were stored, of {most} sent")
        return sent, self._order(group, *load, "pop", stored, 0)[1]

    def _new_topic(self, group: Group) -> str:
        topic = next(self._topics)
        group.create_topic(topic, QUEUES)
        # Apache's proxy makes no group on first use.
        group.put_group(topic, {})
        return topic

    def _order(self, group: Group, *words: object) -> tuple[loads.Report, Figures]:
        os.sync()
        return self._java.order(group, group.grpc_endpoint(), *words)
