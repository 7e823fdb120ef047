"""Each type of message and each kind of filter, through both kinds of consumer."""

import random
import time
from collections import Counter
from dataclasses import replace

from driving.clients import Delivery, Message, Producer, Resolution, SimpleConsumer
from harness.waiting import wait_for
from scenarios.stage import (
    LONG_LEASE_SECONDS,
    PATIENCE_SECONDS,
    QUEUES,
    Audience,
    Stage,
    equal,
    expect,
    receive,
    refused,
    same_messages,
)

RICH = Message(
    bytes(range(256)),
    tag="größe",
    keys=frozenset({"order-17", "鍵"}),
    properties={"note": 'é "界" \\ 😀', "sum": "a=b & c"},
)
# Time for a recall to arrive, however busy the machine is.
RECALL_SECONDS = 12


def numbered(count: int) -> list[Message]:
    return [Message(f"message-{number}".encode()) for number in range(count)]


def normal(stage: Stage) -> None:
    producer = Producer(stage.connection, stage.topic)
    large = Message(random.Random(1).randbytes(1 << 20))
    # More than one batch.
    sent = [producer.send(message) for message in (RICH, large, *numbered(40))]
    producer.close()
    Audience(stage).gets(sent)


def every_node(stage: Stage) -> None:
    """Any one node will do as the access point."""
    for node in stage.cluster.brokers:
        connection = replace(stage.connection, endpoints=f"127.0.0.1:{node.grpc_port}")
        producer = Producer(connection, stage.topic)
        consumer = SimpleConsumer(connection, stage.subscription)
        sent = producer.send(Message(node.home.name.encode()))
        deliveries = receive(consumer, 1, LONG_LEASE_SECONDS)
        same_messages(f"through {node.home.name}", [sent], deliveries)
        consumer.ack(deliveries[0])
        stage.await_settled(stage.group)
        producer.close()
        consumer.close()


def fifo(stage: Stage) -> None:
    audience = Audience(stage, fifo=True)
    # Order must not depend on the producer.
    producers = [Producer(stage.connection, stage.topic) for _ in range(2)]
    groups = [f"account-{number}" for number in range(5)]
    sent = [
        producers[turn % 2].send(replace(message, group=groups[turn % len(groups)]))
        for turn, message in enumerate(numbered(30))
    ]
    for deliveries in audience.gets(sent):
        for group in groups:
            expected = [each.body for each in sent if each.group == group]
            actual = [each.message.body for each in deliveries if each.message.group == group]
            equal(f"the order in {group}", expected, actual)


def delayed(stage: Stage) -> None:
    audience = Audience(stage)
    producer = Producer(stage.connection, stage.topic)
    due = int(time.time()) + 5
    for (delivery,) in audience.gets([producer.send(replace(RICH, due=due))]):
        expect(f"no delivery before {due}, as at {delivery.at}", delivery.at >= due)


def recall(stage: Stage) -> None:
    audience = Audience(stage)
    producer = Producer(stage.connection, stage.topic)
    due = int(time.time()) + RECALL_SECONDS
    recalled = producer.send(Message(b"recalled", due=due))
    equal("the recalled id", recalled.id, producer.recall(recalled))
    kept = producer.send(Message(b"kept", due=due + 1))
    audience.gets([kept])
    equal("messages in the topic", 1, sum(stage.ends()))
    refused("a recall after delivery", lambda: producer.recall(kept), "delivered")


def transactions(stage: Stage) -> None:
    """The checker never decides, so the producer's own calls must."""
    audience = Audience(stage)
    checks: Counter[str] = Counter()

    def check(half: Delivery) -> Resolution:
        checks[half.message.id] += 1
        return "unknown"

    producer = Producer(stage.connection, stage.topic, check)
    committed, dropped, undecided = (
        producer.send(replace(RICH, body=body), transactional=True)
        for body in (b"committed", b"dropped", b"undecided")
    )
    equal("messages in the topic before any decision", 0, sum(stage.ends()))
    producer.rollback(dropped)
    producer.commit(committed)
    audience.gets([committed])
    await_no_more_checks(checks, dropped, undecided)
    equal("messages in the topic", 1, sum(stage.ends()))
    producer.rollback(undecided)


def check_back(stage: Stage) -> None:
    audience = Audience(stage)
    asked: list[Delivery] = []
    checks: Counter[str] = Counter()
    verdicts: dict[bytes, Resolution] = {b"committed": "commit", b"dropped": "rollback"}

    def check(half: Delivery) -> Resolution:
        asked.append(half)
        checks[half.message.id] += 1
        is_first = checks[half.message.id] == 1
        return "unknown" if is_first else verdicts.get(half.message.body, "unknown")

    producer = Producer(stage.connection, stage.topic, check)
    committed, dropped, undecided = (
        producer.send(replace(RICH, body=body), transactional=True)
        for body in (b"committed", b"dropped", b"undecided")
    )
    audience.gets([committed])
    wait_for("the check that rolls back", lambda: checks[dropped.id] > 1, PATIENCE_SECONDS)
    await_no_more_checks(checks, dropped, undecided)
    equal("messages in the topic", 1, sum(stage.ends()))
    latest = {half.message.id: half for half in asked.copy()}
    same_messages("checks", [committed, dropped, undecided], latest.values())
    producer.rollback(undecided)


def await_no_more_checks(checks: Counter[str], decided: Message, undecided: Message) -> None:
    """Open transactions are checked at one rate, so a closed one falls behind."""
    lead = checks[undecided.id] - checks[decided.id]
    wait_for(
        "the checks of a decided transaction to end",
        lambda: checks[undecided.id] - checks[decided.id] >= lead + 3,
        PATIENCE_SECONDS,
    )


def tag_filter(stage: Stage) -> None:
    wanted = [Message(b"paid", tag="Aa"), Message(b"sent", tag="sent")]
    # "BB" has the hash code of "Aa".
    others = [Message(b"collision", tag="BB"), Message(b"untagged")]
    _filter(stage, Audience(stage, "Aa || sent"), wanted, others)


def sql_filter(stage: Stage) -> None:
    wanted = [Message(b"large", tag="paid", properties={"total": "120"})]
    others = [
        Message(b"small", tag="paid", properties={"total": "99"}),
        Message(b"unpaid", tag="new", properties={"total": "120"}),
        Message(b"bare"),
    ]
    _filter(stage, Audience(stage, "TAGS = 'paid' AND total > 100", sql=True), wanted, others)


def _filter(stage: Stage, audience: Audience, wanted: list[Message], others: list[Message]) -> None:
    producer = Producer(stage.connection, stage.topic)
    for message in others * QUEUES:
        producer.send(message)
    audience.gets([producer.send(message) for message in wanted * QUEUES])
