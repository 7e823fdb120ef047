"""The released gRPC clients, as watchers of a fault. Threads of this process drive them."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from driving import driver
from driving.clients import (
    Connection,
    Delivery,
    Message,
    Producer,
    PushConsumer,
    Subscription,
    endpoints,
)
from harness.cluster import Cluster
from harness.program import Program
from harness.waiting import Failure

MODES = ("sync", "ordered", "consumer")


@dataclass(frozen=True)
class GrpcWatchers:
    programs: list[Program]
    interval_millis: int
    modes: tuple[str, ...] = MODES

    @contextmanager
    def running(self, group: Cluster, home: Path) -> Iterator[None]:
        over, shared = threading.Event(), group.system.broker_settings().get("grpcGroupAddress")
        with ExitStack() as stack:
            for program in self.programs:
                own = stack.enter_context(driver.running(program, home / program.name))
                events = (home / program.name / "events").open("w", buffering=1)
                connection = Connection(own, shared or endpoints(program.name, group))
                for sender in self._start(connection, stack.enter_context(events), over):
                    stack.callback(sender.join)
                stack.callback(over.set)
            yield

    def _start(
        self, connection: Connection, events: TextIO, over: threading.Event
    ) -> list[threading.Thread]:
        writing = threading.Lock()

        def note(mode: str, lane: int, outcome: str) -> None:
            with writing:
                if not over.is_set():
                    events.write(f"{int(time.time() * 1000)} {mode} {lane} {outcome}\n")

        def send(mode: str, producer: Producer, message: Message) -> None:
            while not over.wait(self.interval_millis / 1000):
                try:
                    producer.send(message)
                    note(mode, 0, "ok")
                except Failure:
                    note(mode, 0, "failed")

        def listen(delivery: Delivery) -> bool:
            note("consumer", int(delivery.message.body), "ok")
            return True

        PushConsumer(connection, Subscription(connection.driver.name, "fed"), listen)
        jobs = (
            ("sync", Producer(connection, "plain"), Message(b"gap")),
            ("ordered", Producer(connection, "ordered"), Message(b"gap", group="gap")),
        )
        senders = [threading.Thread(target=send, args=job) for job in jobs]
        for sender in senders:
            sender.start()
        return senders
