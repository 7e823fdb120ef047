"""Does to the cluster what a scenario cannot do through its client."""

import json
import threading
import time
from collections.abc import Callable, Iterable

from harness import cluster, remoting, tools
from harness.waiting import Failure, wait_for

QUEUES = 4

Report = Callable[[str, str | None], None]
"""Takes a scenario's topic, and the reason if it failed."""


class Stagehand:
    """Serves the scenarios that run at one time. Each is known by its topic."""

    def __init__(self, group: cluster.Cluster, topics: Iterable[str], report: Report) -> None:
        self._group = group
        self._report = report
        self._down: cluster.Server | None = None
        self._lock = threading.Lock()
        # The cue that each unfinished scenario waits for, and the time of each cue given.
        self._awaited: dict[str, list[str]] = {topic: [] for topic in topics}
        self._given: dict[str, int] = {}

    def serve(self, topic: str, request: list[str]) -> str:
        match request:
            case ["server"]:
                return self._group.system.family
            case ["leader-address"]:
                return f"127.0.0.1:{self._group.leader().port}"
            case ["follower-addresses"]:
                followers = set(cluster.BROKER_PORTS) - {self._group.leader().port}
                return ",".join(f"127.0.0.1:{port}" for port in sorted(followers))
            case ["mqadmin-page"]:
                return str(tools.ROOT / "docs" / "mqadmin.md")
            case ["solitude"]:
                return self._solitude(topic)
            case ["cue", *action]:
                return self._cue(topic, action)
            case ["passed"]:
                self._group.require_running(apart_from=self._down)
                self.conclude(topic, None)
            case ["failed", *reason]:
                self.conclude(topic, " ".join(reason)[:600])
            case _:
                self._act(topic, request)
        return "done"

    def conclude(self, topic: str, reason: str | None) -> None:
        """Reports a scenario's outcome, unless it has one already."""
        with self._lock:
            if self._awaited.pop(topic, None) is not None:
                self._report(topic, reason)

    def restore(self) -> None:
        """Spares the next scenario the consequences of one that failed halfway."""
        if self._down:
            self._down.kill()
            self._down.start()

    def _cue(self, topic: str, action: list[str]) -> str:
        """Acts once for all, when every unfinished scenario has asked. Until then each polls."""
        with self._lock:
            self._awaited[topic] = action
            name = action[0]
            if name not in self._given and all(cue == action for cue in self._awaited.values()):
                self._act(topic, action)
                self._given[name] = time.time_ns() // 1_000_000
            return str(self._given.get(name, "waiting"))

    def _solitude(self, topic: str) -> str:
        """Once every unfinished scenario has asked, lets them go on one at a time."""
        with self._lock:
            self._awaited[topic] = ["solitude"]
            all_wait = all(cue == ["solitude"] for cue in self._awaited.values())
            return "done" if all_wait and topic == min(self._awaited) else "waiting"

    def _act(self, topic: str, request: list[str]) -> None:
        match request:
            case ["await-route", name]:
                cluster.await_route(name)
            case ["await-committed", consumer_group, offset]:
                everywhere = [int(offset)] * QUEUES
                wait_for(
                    f"{consumer_group} to commit offset {offset} in every queue",
                    lambda: self._group.group_offsets(consumer_group, topic, QUEUES) == everywhere,
                )
            case ["put-topic", name, queues, *fields]:
                self._group.create_topic(name, int(queues), fields=_pairs(fields))
            case ["put-group", name, *fields]:
                config = {key: json.loads(value) for key, value in _pairs(fields).items()}
                self._group.put_group(name, config)
            case ["pop-mode", consumer_group]:
                mode = {"topic": topic, "consumerGroup": consumer_group, "mode": "POP"}
                port = self._group.leader().port
                remoting.call(port, remoting.SET_REQUEST_MODE, json.dumps(mode).encode())
            case ["reset-offset", consumer_group, millis]:
                fields_of_reset = {"group": consumer_group, "timestamp": millis, "isForce": "true"}
                port = self._group.leader().port
                remoting.call(port, remoting.RESET_OFFSET, topic=topic, **fields_of_reset)
            case ["await-key-everywhere", key, *bodies]:
                wait_for(
                    f"every node to find {bodies} by the key {key}",
                    lambda: self._found_everywhere(topic, key, bodies),
                )
            case ["prepare-failover"]:
                self._group.await_ready_for_failover(topic)
            case ["kill-leader"]:
                self._down = self._group.leader()
                self._down.kill()
            case ["stop-leader"]:
                self._down = self._group.leader()
                self._down.process.terminate()
                self._group.await_successor(self._down)
            case ["end-grace"] if self._down:
                self._group.require_running()
                self._down.process.terminate()
                self._down.await_clean_exit()
            case ["rejoin", queues] if self._down:
                self._group.rejoin(self._down, topic, int(queues))
                self._down = None
            case _:
                raise Failure(f"unexpected request {request}")

    def _found_everywhere(self, topic: str, key: str, bodies: list[str]) -> bool:
        replies = [
            remoting.call(
                broker.port,
                remoting.QUERY_BY_KEY,
                topic=topic,
                key=key,
                maxNum=32,
                beginTimestamp=0,
                endTimestamp=2**63 - 1,
            )
            for broker in self._group.brokers
        ]
        return all(body.encode() in reply.body for reply in replies for body in bodies)


def _pairs(fields: list[str]) -> dict[str, str]:
    return dict(field.split("=", 1) for field in fields)
