"""What becomes of a message that is not acknowledged at once."""

import time
from collections import Counter
from dataclasses import replace

from driving.clients import Delivery, Message, Producer, SimpleConsumer, Subscription
from harness.cluster import await_route
from scenarios.kinds import RICH, numbered
from scenarios.stage import (
    LONG_LEASE_SECONDS,
    Inbox,
    Stage,
    equal,
    expect,
    receive,
    refused,
    same_messages,
)

# Time to act on a message, however busy the machine is.
LEASE_SECONDS = 10
ATTEMPTS = 3
FIRST_RETRY_SECONDS = 1


def expiry(stage: Stage) -> None:
    producer = Producer(stage.connection, stage.topic)
    first, second = (SimpleConsumer(stage.connection, stage.subscription) for _ in range(2))
    sent = [producer.send(message) for message in numbered(8)]
    asked = time.time()
    forgotten, *others = receive(first, len(sent), LEASE_SECONDS)
    for delivery in others:
        first.ack(delivery)

    again = receive(second, 1, LONG_LEASE_SECONDS)
    same_messages("after the leases' end", [forgotten.message], again)
    equal("the attempt", 2, again[0].attempt)
    expect("the lease to run its time", again[0].at >= asked + LEASE_SECONDS)
    refused(
        "a change with the first handle",
        lambda: first.change_invisible(forgotten, 1),
        *("40013", "INVALID_RECEIPT_HANDLE"),
    )
    second.ack(again[0])
    stage.await_settled(stage.group)


def change_invisible(stage: Stage) -> None:
    producer = Producer(stage.connection, stage.topic)
    consumer = SimpleConsumer(stage.connection, stage.subscription)
    sent = [producer.send(message) for message in numbered(2)]
    extended, control = receive(consumer, len(sent), LEASE_SECONDS)
    consumer.change_invisible(extended, LONG_LEASE_SECONDS)
    expired = receive(consumer, 1, LONG_LEASE_SECONDS)
    same_messages("after the first leases' end", [control.message], expired)

    changed = time.time()
    consumer.change_invisible(expired[0], 2)
    shortened = receive(consumer, 1, LONG_LEASE_SECONDS)
    same_messages("after the shortened lease", [control.message], shortened)
    equal("the attempt", 3, shortened[0].attempt)
    expect("the shortened lease to run its time", shortened[0].at >= changed + 2)
    consumer.ack(extended)
    consumer.ack(shortened[0])
    stage.await_settled(stage.group)


def retry(stage: Stage) -> None:
    inbox = Inbox(stage.connection, stage.subscription, lambda delivery: delivery.attempt > 1)
    sent = Producer(stage.connection, stage.topic).send(RICH)
    inbox.wait(2)
    stage.await_settled(stage.group)
    same_messages("deliveries", [sent, sent], inbox.deliveries)
    first, second = inbox.deliveries
    equal("attempts", (1, 2), (first.attempt, second.attempt))
    pause = second.at - first.at
    expect(f"a pause before the retry, not {pause:.3f} s", pause >= FIRST_RETRY_SECONDS)


def dead_letters(stage: Stage) -> None:
    stage.cluster.put_group(stage.group, {"retryMaxTimes": ATTEMPTS - 1})
    inbox = Inbox(stage.connection, stage.subscription, lambda _delivery: False)
    sent = Producer(stage.connection, stage.topic).send(RICH)
    stage.await_settled(stage.group)
    equal("attempts", [1, 2, 3], [delivery.attempt for delivery in inbox.deliveries])
    _check_dead_letter(stage, sent)


def fifo_retry(stage: Stage) -> None:
    """A failing message holds back the next, until it succeeds or becomes a dead letter."""
    config = {"consumeMessageOrderly": True, "retryMaxTimes": ATTEMPTS - 1}
    stage.cluster.put_group(stage.group, config)
    tries: Counter[bytes] = Counter()

    def accepts(delivery: Delivery) -> bool:
        body = delivery.message.body
        # Python does not count its own retries in the message.
        tries[body] += 1
        return body == b"last" or (body == b"shaky" and tries[body] > 1)

    inbox = Inbox(stage.connection, stage.subscription, accepts)
    producer = Producer(stage.connection, stage.topic)
    _, poison, _ = (
        producer.send(Message(body, group="account")) for body in (b"shaky", b"poison", b"last")
    )
    stage.await_settled(stage.group)
    expected = [b"shaky"] * 2 + [b"poison"] * ATTEMPTS + [b"last"]
    equal("deliveries", expected, [delivery.message.body for delivery in inbox.deliveries])
    _check_dead_letter(stage, poison)


def _check_dead_letter(stage: Stage, sent: Message) -> None:
    topic = f"%DLQ%{stage.group}"
    await_route(topic, stage.cluster.namesrv_port)
    reader = SimpleConsumer(stage.connection, Subscription(f"{stage.topic}-reader", topic))
    letters = receive(reader, 1, LONG_LEASE_SECONDS)
    same_messages("dead letters", [replace(sent, topic=topic)], letters)
