"""Requests that must fail, and reach the application as errors that name the cause."""

import time
from dataclasses import replace
from functools import partial

from driving.clients import Connection, Message, Producer, SimpleConsumer, Subscription
from scenarios.stage import (
    LONG_LEASE_SECONDS,
    QUEUES,
    Inbox,
    Stage,
    equal,
    receive,
    refused,
    same_messages,
)

YEAR_SECONDS = 365 * 86_400
# All that Python says when it is refused a route. The status is in its log.
NO_ROUTE = "failed to fetch topic"


def _send(connection: Connection, topic: str, message: Message) -> None:
    Producer(connection, topic).send(message)


def _receive(connection: Connection, subscription: Subscription) -> None:
    SimpleConsumer(connection, subscription).receive(LONG_LEASE_SECONDS)


def _route_signs(stage: Stage, *signs: str) -> tuple[str, ...]:
    return (*signs, NO_ROUTE) if stage.client == "python" else signs


def bad_requests(stage: Stage) -> None:
    producer = Producer(stage.connection, stage.topic)
    reserved = Message(b"!", properties={"UNIQ_KEY": "mine"})
    refused("a reserved property", lambda: producer.send(reserved), "UNIQ_KEY")
    distant = Message(b"!", due=int(time.time()) + YEAR_SECONDS)
    refused("a year's delay", lambda: producer.send(distant), "40012", "ILLEGAL_DELIVERY_TIME")
    equal("messages in the topic", 0, sum(stage.ends()))

    broken = replace(stage.subscription, filter="total >", sql=True)
    receive_broken = partial(_receive, stage.connection, broken)
    refused("a broken filter", receive_broken, "40010", "ILLEGAL_FILTER_EXPRESSION")

    typed = f"{stage.topic}-fifo"
    stage.cluster.create_topic(typed, QUEUES, fields={"attributes": "+message.type=FIFO"})
    typed_producer = Producer(stage.connection, typed)
    typed_producer.send(Message(b"!", group="account"))
    refused(
        "a normal message to a FIFO topic",
        lambda: typed_producer.send(Message(b"!")),
        *("not match", "40014", "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"),
    )

    send_nowhere = partial(_send, stage.connection, f"{stage.topic}-absent", Message(b"!"))
    refused("an unknown topic", send_nowhere, *_route_signs(stage, "40402", "TOPIC_NOT_FOUND"))


def signed(stage: Stage) -> None:
    """harness/access.py gives the scenario an account for its topic and its group."""
    keys = replace(stage.connection, access_key=stage.topic, secret=f"{stage.topic}-秘密")
    producer = Producer(keys, stage.topic, lambda _half: "commit")
    consumer = SimpleConsumer(keys, stage.subscription)
    sent = producer.send(Message(b"received"))
    deliveries = receive(consumer, 1, LONG_LEASE_SECONDS)
    same_messages("received", [sent], deliveries)
    consumer.change_invisible(deliveries[0], LONG_LEASE_SECONDS)
    consumer.ack(deliveries[0])
    inbox = Inbox(keys, stage.subscription)
    checked = producer.send(Message(b"checked and pushed"), transactional=True)
    inbox.wait(1)
    same_messages("pushed", [checked], inbox.deliveries)
    stage.await_settled(stage.group)

    unauthorized = _route_signs(stage, "40100", "UNAUTHORIZED")
    forged = replace(keys, secret="a wrong secret")
    for what, connection in (("a wrong secret", forged), ("no keys", stage.connection)):
        refused(f"a send with {what}", partial(_send, connection, stage.topic, sent), *unauthorized)
        attempt = partial(_receive, connection, stage.subscription)
        refused(f"a receive with {what}", attempt, *unauthorized)
    foreign = replace(stage.subscription, group="another-group")
    refused("another's group", partial(_receive, keys, foreign), "40300", "FORBIDDEN")
    equal("messages in the topic", 2, sum(stage.ends()))
