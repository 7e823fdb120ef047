"""Drives the Python client. driving/driver.py describes the conversation."""

import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qs, urlencode

import rocketmq  # type: ignore[import-not-found]
from rocketmq.grpc_protocol import FilterType  # type: ignore[import-not-found]

Fields = dict[str, object]

RESOLUTIONS = {
    "commit": rocketmq.TransactionResolution.COMMIT,
    "rollback": rocketmq.TransactionResolution.ROLLBACK,
    "unknown": rocketmq.TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
}
RESULTS = {"success": rocketmq.ConsumeResult.SUCCESS, "failure": rocketmq.ConsumeResult.FAILURE}

clients: dict[str, Any] = {}
transactions: dict[str, Any] = {}
received: dict[str, Any] = {}
questions: dict[str, Future[str]] = {}
refs = map(str, itertools.count())
output = threading.Lock()


class Call:
    def __init__(self, line: str) -> None:
        self.fields = parse_qs(line)

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, [""])[0]

    @property
    def client(self) -> Any:
        return clients[self["client"]]


def say(fields: Fields) -> None:
    with output:
        print(f"@{urlencode(fields, doseq=True)}", flush=True)


def describe(message: Any, ref: str = "") -> str:
    if message.corrupted:
        raise ValueError(f"{message.message_id} does not match its digest")
    fields = {
        "ref": ref,
        "id": message.message_id,
        "topic": message.topic,
        "body": message.body.hex(),
        "tag": message.tag or "",
        "key": list(message.keys),
        "property": [f"{name}={value}" for name, value in message.properties.items()],
        "group": message.message_group or "",
        "due": message.delivery_timestamp or 0,
        "attempt": message.delivery_attempt or 0,
    }
    return urlencode(fields, doseq=True)


def ask(call: Call, message: Any) -> str:
    ref = next(refs)
    answer = questions[ref] = Future[str]()
    say({"question": ref, "client": call["client"], "message": describe(message)})
    return answer.result()


def configuration(call: Call) -> Any:
    credentials = rocketmq.Credentials(call["accessKey"], call["secret"])
    options = {"request_timeout": int(call["timeout"])} if call["timeout"] else {}
    return rocketmq.ClientConfiguration(call["endpoints"], credentials, **options)


def subscription(call: Call) -> dict[str, Any]:
    kind = FilterType.SQL if call["sql"] else FilterType.TAG
    return {call["topic"]: rocketmq.FilterExpression(call["filter"], kind)}


def start(call: Call, client: Any) -> None:
    client.startup()
    clients[call["client"]] = client


def producer(call: Call) -> None:
    checker = SimpleNamespace(check=lambda message: RESOLUTIONS[ask(call, message)])
    start(call, rocketmq.Producer(configuration(call), [call["topic"]], checker))


def simple(call: Call) -> None:
    arguments = call["group"], subscription(call), int(call["await"])
    start(call, rocketmq.SimpleConsumer(configuration(call), *arguments))


def push(call: Call) -> None:
    listener = SimpleNamespace(consume=lambda message: RESULTS[ask(call, message)])
    arguments = call["group"], listener, subscription(call)
    start(call, rocketmq.PushConsumer(configuration(call), *arguments))


def send(call: Call) -> Fields:
    message = rocketmq.Message()
    message.topic = call["topic"]
    message.body = bytes.fromhex(call["body"])
    if call["tag"]:
        message.tag = call["tag"]
    for key in call.fields.get("key", []):
        # Each assignment adds one.
        message.keys = key
    for pair in call.fields.get("property", []):
        message.add_property(*pair.split("=", 1))
    if call["group"]:
        message.message_group = call["group"]
    if call["due"]:
        message.delivery_timestamp = int(call["due"]) // 1000
    transaction = call.client.begin_transaction() if call["transactional"] else None
    receipt = call.client.send(message, transaction)
    if transaction:
        transactions[receipt.message_id] = transaction
    return {"id": receipt.message_id, "handle": receipt.recall_handle or ""}


def receive(call: Call) -> Fields:
    batch = call.client.receive(int(call["count"]), int(call["invisible"]))
    named = {next(refs): message for message in batch}
    received.update(named)
    return {"message": [describe(message, ref) for ref, message in named.items()]}


OPERATIONS: dict[str, Callable[[Call], object]] = {
    "producer": producer,
    "simple": simple,
    "push": push,
    "send": send,
    "commit": lambda call: transactions[call["id"]].commit(),
    "rollback": lambda call: transactions[call["id"]].rollback(),
    "recall": lambda call: {"id": call.client.recall_message(call["topic"], call["handle"])},
    "receive": receive,
    "ack": lambda call: call.client.ack(received[call["ref"]]),
    "change": lambda call: call.client.change_invisible_duration(
        received[call["ref"]], int(call["invisible"])
    ),
    "answer": lambda call: questions.pop(call["question"]).set_result(call["verdict"]),
    "close": lambda call: call.client.shutdown(),
}


def serve(call: Call) -> None:
    try:
        result = OPERATIONS[call["op"]](call)
        say({"call": call["call"], **(result if isinstance(result, dict) else {})})
    except Exception as error:
        traceback.print_exc()
        say({"call": call["call"], "error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    for line in sys.stdin:
        threading.Thread(target=serve, args=(Call(line.strip()),)).start()
    # The client's threads would keep the process alive.
    os._exit(0)
