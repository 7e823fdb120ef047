"""Producers and consumers that live in a driver. All times are in seconds."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from driving.driver import Driver, Form
from harness.cluster import Cluster

Resolution = Literal["commit", "rollback", "unknown"]

# The shortest long poll that RocketMQ's proxy takes.
AWAIT_SECONDS = 5
BATCH = 32


@dataclass(frozen=True)
class Message:
    """Two are equal if they have what a producer gave them in common, and their id."""

    body: bytes
    tag: str = ""
    keys: frozenset[str] = frozenset()
    properties: Mapping[str, str] = field(default_factory=dict)
    group: str = ""
    due: int = 0
    topic: str = ""
    id: str = ""

    def fields(self) -> dict[str, object]:
        return {
            "topic": self.topic,
            "body": self.body.hex(),
            "tag": self.tag,
            "key": sorted(self.keys),
            "property": [f"{name}={value}" for name, value in self.properties.items()],
            "group": self.group,
            "due": self.due * 1000,
        }


@dataclass(frozen=True)
class Delivery:
    message: Message
    attempt: int
    ref: str
    at: float = field(default_factory=time.time)

    @classmethod
    def parse(cls, form: Form) -> "Delivery":
        message = Message(
            bytes.fromhex(form["body"]),
            form["tag"],
            frozenset(form.all("key")),
            dict(pair.split("=", 1) for pair in form.all("property")),
            form["group"],
            int(form["due"] or 0) // 1000,
            form["topic"],
            form["id"],
        )
        return cls(message, int(form["attempt"] or 0), form["ref"])

    @classmethod
    def all_in(cls, reply: Form) -> list["Delivery"]:
        return [cls.parse(Form(message)) for message in reply.all("message")]


@dataclass(frozen=True)
class Connection:
    """What is left out keeps the library's default, as TLS always does."""

    driver: Driver
    endpoints: str
    access_key: str = ""
    secret: str = ""
    timeout: int = 0


def endpoints(client: str, group: Cluster) -> str:
    """Every node, as docs/grpc.md advises. Node.js takes only one, and is given a follower."""
    leader = group.leader()
    nodes = sorted(group.brokers, key=lambda node: node is leader)
    # Go would give a list of IP addresses as its TLS server name.
    host = "localhost" if client == "go" else "127.0.0.1"
    return ";".join(f"{host}:{node.grpc_port}" for node in nodes[: 1 if client == "node" else 3])


@dataclass(frozen=True)
class Subscription:
    group: str
    topic: str
    filter: str = "*"
    sql: bool = False


class Client:
    def __init__(
        self,
        kind: str,
        connection: Connection,
        fields: Mapping[str, object],
        judge: Callable[[Delivery], str] | None = None,
    ) -> None:
        self._driver = connection.driver
        self._name = self._driver.new_name()
        if judge:
            self._driver.judges[self._name] = lambda form: judge(Delivery.parse(form))
        self._call(
            kind,
            endpoints=connection.endpoints,
            accessKey=connection.access_key,
            secret=connection.secret,
            timeout=connection.timeout,
            **fields,
        )

    def close(self) -> None:
        self._call("close")

    def _call(self, op: str, **fields: object) -> Form:
        return self._driver.call(op, client=self._name, **fields)


class Producer(Client):
    def __init__(
        self,
        connection: Connection,
        topic: str,
        checker: Callable[[Delivery], Resolution] = lambda _half: "unknown",
    ) -> None:
        super().__init__("producer", connection, {"topic": topic}, checker)
        self._topic = topic
        self._handles: dict[str, str] = {}

    def send(self, message: Message, transactional: bool = False) -> Message:
        """Returns the message as a consumer should get it."""
        message = replace(message, topic=self._topic)
        receipt = self._call("send", transactional=transactional, **message.fields())
        if receipt["handle"]:
            self._handles[receipt["id"]] = receipt["handle"]
        return replace(message, id=receipt["id"])

    def commit(self, half: Message) -> None:
        self._call("commit", id=half.id)

    def rollback(self, half: Message) -> None:
        self._call("rollback", id=half.id)

    def recall(self, delayed: Message) -> str:
        return self._call("recall", topic=self._topic, handle=self._handles.get(delayed.id))["id"]


class SimpleConsumer(Client):
    def __init__(self, connection: Connection, subscription: Subscription) -> None:
        super().__init__("simple", connection, {**vars(subscription), "await": AWAIT_SECONDS})

    def receive(self, invisible: int) -> list[Delivery]:
        return Delivery.all_in(self._call("receive", count=BATCH, invisible=invisible))

    def ack(self, delivery: Delivery) -> None:
        self._call("ack", ref=delivery.ref)

    def change_invisible(self, delivery: Delivery, invisible: int) -> None:
        self._call("change", ref=delivery.ref, invisible=invisible)


class PushConsumer(Client):
    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        listener: Callable[[Delivery], bool],
    ) -> None:
        def judge(delivery: Delivery) -> str:
            return "success" if listener(delivery) else "failure"

        super().__init__("push", connection, vars(subscription), judge)
