"""One scenario's topic, the clients that use it, and assertions."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from driving.clients import (
    Connection,
    Delivery,
    Message,
    PushConsumer,
    SimpleConsumer,
    Subscription,
)
from driving.driver import Driver, Refused
from harness.cluster import Cluster
from harness.waiting import Failure, wait_for

QUEUES = 4
PATIENCE_SECONDS = 60
LONG_LEASE_SECONDS = 600

_brief = reprlib.Repr()
_brief.maxlist, _brief.maxstring, _brief.maxother = 30, 80, 500


def equal(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise Failure(f"{what}: expected {_brief.repr(expected)}, got {_brief.repr(actual)}")


def expect(what: str, holds: bool) -> None:
    if not holds:
        raise Failure(f"expected {what}")


def same_messages(what: str, sent: Iterable[Message], deliveries: Iterable[Delivery]) -> None:
    """Each once, in any order."""
    expected = sorted(sent, key=lambda message: message.id)
    actual = sorted((each.message for each in deliveries), key=lambda message: message.id)
    equal(f"{what}: bodies", [each.body for each in expected], [each.body for each in actual])
    for one, other in zip(expected, actual, strict=True):
        for name, value in vars(one).items():
            equal(f"{what}: {name}", value, vars(other)[name])


def refused(what: str, action: Callable[[], object], *signs: str) -> None:
    """The library's error must contain one of `signs`: each has its way to name a status."""
    try:
        action()
    except Refused as error:
        expect(f"one of {signs} for {what}, not {error}", any(sign in str(error) for sign in signs))
    else:
        raise Failure(f"expected {what} to be refused")


def receive(consumer: SimpleConsumer, count: int, invisible: int) -> list[Delivery]:
    """At least `count` messages, which are not acknowledged."""
    deliveries: list[Delivery] = []

    def enough() -> bool:
        deliveries.extend(consumer.receive(invisible))
        return len(deliveries) >= count

    wait_for(f"{count} messages", enough, PATIENCE_SECONDS)
    return deliveries


class Inbox:
    """A push consumer that notes each call of its listener."""

    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        accepts: Callable[[Delivery], bool] = lambda _delivery: True,
    ) -> None:
        self.deliveries: list[Delivery] = []

        def listen(delivery: Delivery) -> bool:
            self.deliveries.append(delivery)
            return accepts(delivery)

        PushConsumer(connection, subscription, listen)

    def wait(self, count: int) -> None:
        try:
            wait_for(f"{count} pushes", lambda: len(self.deliveries) >= count, PATIENCE_SECONDS)
        except Failure as failure:
            bodies = [each.message.body for each in self.deliveries]
            raise Failure(f"{failure}, and got {_brief.repr(bodies)}") from None


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    connection: Connection
    remoting: Driver
    topic: str

    @property
    def client(self) -> str:
        return self.connection.driver.name

    @property
    def group(self) -> str:
        return f"{self.topic}-group"

    @property
    def subscription(self) -> Subscription:
        return Subscription(self.group, self.topic)

    def ends(self) -> list[int]:
        return self.cluster.max_offsets(self.topic, QUEUES)

    def await_settled(self, group: str) -> None:
        """A group's offset is that of its first message which is neither acknowledged nor dead."""

        def settled() -> bool:
            return self.cluster.group_offsets(group, self.topic, QUEUES) == self.ends()

        wait_for(f"{group} to settle every message", settled, PATIENCE_SECONDS)


class Audience:
    """A simple and a push consumer of the stage's topic, in a group each."""

    def __init__(self, stage: Stage, filter: str = "*", sql: bool = False, fifo: bool = False):
        self._stage = stage
        self._groups = simple, push = f"{stage.topic}-simple", f"{stage.topic}-push"
        if fifo:
            for group in self._groups:
                stage.cluster.put_group(group, {"consumeMessageOrderly": True})
        self._inbox = Inbox(stage.connection, Subscription(push, stage.topic, filter, sql))
        self._simple = SimpleConsumer(
            stage.connection, Subscription(simple, stage.topic, filter, sql)
        )

    def gets(self, sent: Sequence[Message]) -> list[list[Delivery]]:
        """Both must get and acknowledge just these. Returns what each got, in its order."""
        taken: list[Delivery] = []
        while len(taken) < len(sent):
            for delivery in receive(self._simple, 1, LONG_LEASE_SECONDS):
                self._simple.ack(delivery)
                taken.append(delivery)
        self._inbox.wait(len(sent))
        heard = [taken, self._inbox.deliveries]
        for group, deliveries in zip(self._groups, heard, strict=True):
            same_messages(group, sent, deliveries)
            equal(f"{group}: attempts", {1}, {each.attempt for each in deliveries})
            self._stage.await_settled(group)
        self._simple.close()
        return heard
