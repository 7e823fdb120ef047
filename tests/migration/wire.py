"""What a client says to a broker, and the records that it gets back."""

import itertools
import json
import re
import socket
import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness import remoting
from harness.waiting import Failure

UPDATE_OFFSET = 15
SEARCH_BY_TIME = 29
MIN_OFFSET = 31
VIEW_BY_ID = 33
HEARTBEAT = 34
SEND_BACK = 36
END_TRANSACTION = 37
CHECK_TRANSACTION = 39
ALL_GROUPS = 201
DELETE_TOPIC = 215
RECALL = 370
POP = 200050

PRODUCERS = "producers"
PREPARED, COMMIT, ROLLBACK = 4, 8, 12

_keys = itertools.count(1)


@dataclass(frozen=True)
class Record:
    """Equal to another if no more differs than where it lies."""

    topic: str
    queue: int
    offset: int
    flags: tuple[int, int]
    born: tuple[int, bytes]
    stored_at: int
    reconsumed: int
    properties: dict[str, str]
    body: bytes
    position: int = field(compare=False)
    store_port: int = field(compare=False)


def records_in(data: bytes) -> Iterator[Record]:
    """Only with IPv4 hosts and short topics."""
    head = struct.Struct(">I8xIiQQiq8sq4xIi8xI")
    while data:
        size, queue, flag, offset, position, system, born, host, stored, port, again, length = (
            head.unpack_from(data)
        )
        body, rest = data[head.size :][:length], data[head.size + length : size]
        topic, listed = rest[1 : 1 + rest[0]].decode(), rest[3 + rest[0] :].decode()
        pairs = (entry.partition("\x01") for entry in listed.split("\x02") if entry)
        properties = {name: value for name, _, value in pairs}
        yield Record(
            topic, queue, offset, (flag, system), (born, host), stored, again, properties, body,
            position, port,
        )  # fmt: skip
        data = data[size:]


def listed(properties: Mapping[str, object]) -> str:
    return "".join(f"{name}\x01{value}\x02" for name, value in properties.items())


def new_key() -> str:
    return f"{next(_keys):032X}"


def lenient_json(body: bytes) -> Any:
    return json.loads(re.sub(rb"([{,])(\d+):", rb'\1"\2":', body))


@dataclass(frozen=True)
class Broker:
    port: int

    def call(self, code: int, body: bytes = b"", /, **fields: str | int) -> remoting.Reply:
        return remoting.call(self.port, code, body, **fields)

    def put_topic(self, topic: str, queues: int, perm: int = 6, **more: str | int) -> None:
        sizes = {"readQueueNums": queues, "writeQueueNums": queues}
        fixed = {"defaultTopic": "TBW102", "topicFilterType": "SINGLE_TAG", "order": "false"}
        fields = {**sizes, **fixed, "topicSysFlag": 0, **more}
        self.call(remoting.CREATE_TOPIC, topic=topic, perm=perm, **fields)

    def put_group(self, group: str, **settings: object) -> None:
        self.call(remoting.PUT_GROUP, json.dumps({"groupName": group, **settings}).encode())

    def send(
        self,
        topic: str,
        queue: int,
        body: bytes,
        properties: Mapping[str, object] = {},
        **more: str | int,
    ) -> remoting.Reply:
        fields: dict[str, str | int] = {
            "producerGroup": PRODUCERS,
            "defaultTopic": "TBW102",
            "defaultTopicQueueNums": 1,
            "sysFlag": 0,
            "flag": 7,
            "bornTimestamp": time.time_ns() // 1_000_000,
            "properties": listed({"UNIQ_KEY": new_key(), **properties}),
            **more,
        }
        return self.call(remoting.SEND, body, topic=topic, queueId=queue, **fields)

    def decide(self, position: int, offset: int, verdict: int) -> None:
        self.call(
            END_TRANSACTION,
            producerGroup=PRODUCERS,
            tranStateTableOffset=offset,
            commitLogOffset=position,
            commitOrRollback=verdict,
            msgId="",
        )

    def bounds(self, topic: str, queue: int) -> range:
        codes = (MIN_OFFSET, remoting.MAX_OFFSET)
        start, end = (self.call(code, topic=topic, queueId=queue) for code in codes)
        return range(max(0, int(start.fields["offset"])), int(end.fields["offset"]))

    def read(self, topic: str, queue: int) -> list[Record]:
        bounds = self.bounds(topic, queue)
        records: list[Record] = []
        start = bounds.start
        while start + len(records) < bounds.stop:
            try:
                records += records_in(self._pull(topic, queue, start + len(records)))
            except remoting.Refused as refusal:
                # 4.9 may give the start of a queue as an offset whose message has expired.
                if records or "MESSAGE_WAS_REMOVING" not in str(refusal):
                    raise
                start += 1
        return records

    def _pull(self, topic: str, queue: int, offset: int) -> bytes:
        reply = self.call(
            remoting.PULL,
            consumerGroup="inspector",
            topic=topic,
            queueId=queue,
            queueOffset=offset,
            maxMsgNums=1,
            sysFlag=4,  # The subscription is in this request.
            subscription="*",
            expressionType="TAG",
            subVersion=0,
            commitOffset=0,
            suspendTimeoutMillis=0,
        )
        return reply.body

    def commit(self, group: str, topic: str, queue: int, offset: int) -> None:
        fields = {"topic": topic, "consumerGroup": group}
        self.call(UPDATE_OFFSET, queueId=queue, commitOffset=offset, **fields)

    def group_offset(self, group: str, topic: str, queue: int) -> int:
        fields = {"topic": topic, "consumerGroup": group}
        reply = self.call(remoting.QUERY_GROUP_OFFSET, b"", queueId=queue, **fields)
        return int(reply.fields["offset"])

    def find(self, topic: str, key: str, unique: bool = False) -> list[Record]:
        reply = self.call(
            remoting.QUERY_BY_KEY,
            topic=topic,
            key=key,
            maxNum=32,
            beginTimestamp=0,
            endTimestamp=2**62,
            _UNIQUE_KEY_QUERY=str(unique).lower(),
        )
        return sorted(records_in(reply.body), key=lambda it: (it.queue, it.offset))

    def commit_all_asked_about(self, count: int) -> None:
        """Stays connected as a producer until `count` transactions have been checked back."""
        hello = {"clientID": "checked", "producerDataSet": [{"groupName": PRODUCERS}]}
        header = {"code": HEARTBEAT, "language": "JAVA", "version": 401, "opaque": 1, "flag": 0}
        encoded, body = json.dumps(header).encode(), json.dumps(hello).encode()
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            lengths = struct.pack(">II", 4 + len(encoded) + len(body), len(encoded))
            connection.sendall(lengths + encoded + body)
            decided: set[tuple[int, int]] = set()
            with connection.makefile("rb") as stream:
                while len(decided) < count:
                    frame = stream.read(int.from_bytes(stream.read(4), "big"))
                    if not frame:
                        raise Failure("the broker closed the producer's connection")
                    asked = json.loads(frame[4 : 4 + int.from_bytes(frame[1:4], "big")])
                    if asked["code"] == CHECK_TRANSACTION:
                        fields = asked["extFields"]
                        half = int(fields["commitLogOffset"]), int(fields["tranStateTableOffset"])
                        if half not in decided:
                            self.decide(*half, COMMIT)
                            decided.add(half)


def position_of(acknowledgement: remoting.Reply) -> int:
    return int(acknowledgement.fields["msgId"][16:32], 16)
