"""What is put into an Apache RocketMQ broker, and all that a client can then see of it."""

import struct
import time
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import wire
from harness import remoting
from harness.waiting import wait_for
from wire import Broker, Record

GROUP, POPPING_GROUP = "billing", "poppers"
LIGHT_QUEUE = "%LMQ%device-1"
RETRIES, DEAD_LETTERS = f"%RETRY%{GROUP}", f"%DLQ%{GROUP}"
DECISIONS = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
# Those that wait go to `later`, so that the others stand still while they are compared.
QUEUES = {"orders": 4, "expired": 1, "remade": 2, "shrunk": 3, "popped": 1, RETRIES: 1}
SEGMENT_BYTES = 256 << 10
SOON_SECONDS = 12
DELAY_LEVELS = f"1s {SOON_SECONDS}s 2h"
TOPIC_KEYS = ("readQueueNums", "writeQueueNums", "perm", "topicFilterType", "order")
GROUP_KEYS = ("consumeEnable", "consumeBroadcastEnable", "retryMaxTimes", "retryQueueNums")


@dataclass
class Contents:
    broker: Broker
    is_5: bool
    has_light_queues: bool
    # What `later` must get, each with the time before which it must not.
    owed: dict[bytes, float] = field(default_factory=dict)
    far_delays: int = 0
    far_timers: int = 0
    undecided: int = 0
    rounds: int = 0

    def lay_foundation(self) -> None:
        """Fills several files of the log, of which the first may be deleted."""
        broker = self.broker
        for topic, queues in (QUEUES | {"later": 1}).items():
            broker.put_topic(topic, queues)
        broker.put_group(GROUP, retryMaxTimes=5, consumeBroadcastEnable=False)
        broker.put_group(POPPING_GROUP)
        broker.put_group("inspector")
        for number in range(3):
            broker.send("expired", 0, b"%d" % number)
        for number in range(48):
            broker.send("orders", number % 4, bytes([number]) * 16_000, self._light(number))

        broker.put_topic("deleted", 1)
        for topic in ("deleted", "remade", "remade"):
            broker.send(topic, 0, b"before the deletion")
        for queue in range(3):
            broker.send("shrunk", queue, b"hidden or not")
        self._await_queues()
        for topic in ("deleted", "remade"):
            broker.call(wire.DELETE_TOPIC, topic=topic)
        broker.put_topic("remade", 2, order="true")
        broker.send("remade", 0, b"after the deletion")
        broker.put_topic("shrunk", 2, perm=4)
        for queue in range(4):
            broker.commit(GROUP, "orders", queue, 8 + queue)
        broker.commit(GROUP, "expired", 0, 3)

    def add_round(self) -> None:
        """Messages of every kind, and last those that are to be waiting at the stop."""
        self.rounds += 1
        broker = self.broker
        for number in range(12):
            keys = {"TAGS": f"tag{number % 3}", "KEYS": f"key{number % 5} all", "wörd": "日本"}
            sent = broker.send(
                "orders", number % 4, b"order %d" % number, keys | self._light(number)
            )
        broker.send("orders", 0, zlib.compress(b"z" * 9000), sysFlag=1)
        broker.send("orders", 1, b"".join(map(batch_item, range(5))), batch="true")

        retried = len(broker.bounds(RETRIES, 0))
        self._await_queues()
        for level in (1, -1):
            place = {"offset": wire.position_of(sent), "delayLevel": level, "maxReconsumeTimes": 5}
            broker.call(wire.SEND_BACK, b"", group=GROUP, originTopic="orders", **place)
        self._transact()
        wait_for("the retry", lambda: len(broker.bounds(RETRIES, 0)) > retried)

        self._owe("at once", 1, {"DELAY": 1})
        self._owe("by level", SOON_SECONDS, {"DELAY": 2})
        broker.send("later", 0, b"far by level", {"DELAY": 3})
        self.far_delays += 1
        if self.is_5:
            self._owe("by timer", SOON_SECONDS, {"TIMER_DELAY_SEC": SOON_SECONDS})
            broker.send("later", 0, b"far by timer", {"TIMER_DELAY_SEC": 7200})
            self.far_timers += 1
            for seconds in (SOON_SECONDS, 7200):
                sent = broker.send("later", 0, b"recalled", {"TIMER_DELAY_SEC": seconds})
                handle = sent.fields["recallHandle"]
                broker.call(wire.RECALL, topic="later", producerGroup="p", recallHandle=handle)
        self._await_queues()

    def pop_without_acknowledging(self) -> None:
        for number in range(3):
            self.broker.send("popped", 0, b"%d" % number)
        self._await_queues()
        times = {"invisibleTime": 3_600_000, "pollTime": 0, "bornTime": int(time.time() * 1000)}
        place = {"queueId": 0, "maxMsgNums": 2, "initMode": 0}
        self.broker.call(
            wire.POP, b"", consumerGroup=POPPING_GROUP, topic="popped", **times | place
        )

    def _light(self, number: int) -> dict[str, str]:
        wanted = self.has_light_queues and number % 2 == 0
        return {"INNER_MULTI_DISPATCH": LIGHT_QUEUE} if wanted else {}

    def _owe(self, name: str, seconds: float, properties: dict[str, object]) -> remoting.Reply:
        body = f"{name}, round {self.rounds}".encode()
        self.owed[body] = time.time() + seconds
        system = wire.PREPARED if "TRAN_MSG" in properties else 0
        return self.broker.send("later", 0, body, properties, sysFlag=system)

    def _transact(self) -> None:
        broker = self.broker
        half: dict[str, object] = {"TRAN_MSG": "true", "PGROUP": wire.PRODUCERS}
        self._decide(self._owe("committed", 0, half), wire.COMMIT)
        doomed = broker.send("later", 0, b"rolled back", half, sysFlag=wire.PREPARED)
        self._decide(doomed, wire.ROLLBACK)
        self._owe("undecided", 0, half)
        self.undecided += 1

    def _decide(self, half: remoting.Reply, verdict: int) -> None:
        """5.x writes decisions down a while later, and a kill before that reopens a rollback."""
        noted = self.broker.bounds(DECISIONS, 0).stop
        self.broker.decide(wire.position_of(half), int(half.fields["queueOffset"]), verdict)
        wait_for("the decision's note", lambda: self.broker.bounds(DECISIONS, 0).stop > noted)

    def _await_queues(self) -> None:
        """Queues are filled in the background, in the order of the log."""
        sent = self.broker.send("orders", 3, b"mark")
        offset = int(sent.fields["queueOffset"])
        wait_for("the queues", lambda: offset in self.broker.bounds("orders", 3))

    def seen_on(self, broker: Broker) -> dict[str, Any]:
        topics = wire.lenient_json(broker.call(remoting.ALL_TOPICS).body)["topicConfigTable"]
        groups = wire.lenient_json(broker.call(wire.ALL_GROUPS).body)["subscriptionGroupTable"]
        seen: dict[str, Any] = {"the deleted topic": "deleted" in topics}
        seen["the group"] = [groups[GROUP][key] for key in GROUP_KEYS]
        for topic, queues in (QUEUES | {DEAD_LETTERS: 1}).items():
            seen[topic] = [topics[topic][key] for key in TOPIC_KEYS]
            for queue in range(queues):
                bounds = broker.bounds(topic, queue)
                if queue < topics[topic]["readQueueNums"] and topics[topic]["perm"] & 4:
                    records = broker.read(topic, queue)
                    seen |= numbered(f"{topic} {queue}", records)
                    bounds = range(bounds.stop - len(records), bounds.stop)
                seen[f"bounds of {topic} {queue}"] = (bounds.start, bounds.stop)
        if self.has_light_queues:
            # Clients take the offset in a light queue from a property, and ignore the record's.
            light = [replace(it, offset=0) for it in broker.read(LIGHT_QUEUE, 0)]
            seen |= numbered(LIGHT_QUEUE, light)
        places = [("expired", 0), *(("orders", queue) for queue in range(4))]
        seen["offsets"] = [broker.group_offset(GROUP, *place) for place in places]

        def indexed() -> list[Record] | None:
            found = broker.find("orders", "key1")
            return found if len(found) == 3 * self.rounds else None

        keyed = wait_for("the key index", indexed)
        seen |= numbered("by key", keyed)
        seen["by unique key"] = broker.find("orders", keyed[0].properties["UNIQ_KEY"], unique=True)
        return seen


def numbered(name: str, records: list[Record]) -> dict[str, Record]:
    return {f"{name}, message {number}": record for number, record in enumerate(records)}


def batch_item(number: int) -> bytes:
    body, listed = b"item %d" % number, wire.listed({"UNIQ_KEY": wire.new_key()}).encode()
    head = struct.pack(">IIIII", 22 + len(body) + len(listed), 0, 0, number, len(body))
    return head + body + struct.pack(">H", len(listed)) + listed
