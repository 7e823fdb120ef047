"""`keelmq migrate`, there and back, under a stock producer and consumer.

Both groups register with an Apache name server and with keelmq's. The producer asks the first
and the consumer the second, so each kind of name server routes to the other kind of broker.
"""

import json

import wire
from harness import client, remoting
from harness.cluster import Server
from harness.program import Program
from harness.systems import Apache
from harness.waiting import Failure, wait_for
from nodes import Site, address, await_leader, expect
from wire import Broker

OLD, NEW = "broker-old", "broker-new"
TOPIC, GROUP, QUEUES = "orders", "billing", 4
SHARED = {"messageDelayLevel": "1s 1s 1s 1s", "autoCreateSubscriptionGroup": "false"}
# The program keeps a route for a second.
OVERLAP_SECONDS = 3
ENOUGH_MESSAGES = 60


def run(site: Site, apache: Apache, program: Program) -> None:
    names = [site.name_server(apache, "java-names"), site.name_server(site.keelmq, "names")]
    both = ";".join(map(address, names))
    settings = site.broker_settings("old", OLD, both) | SHARED | {"registerNameServerPeriod": 10000}
    for server in names:
        await_answer(server)
    old = site.start(apache, "broker", "old", settings)
    group = site.group_settings("new", NEW, both, nodes=3)
    new = [site.start(site.keelmq, "broker", f"new{n}", it | SHARED) for n, it in enumerate(group)]
    for server in names:
        await_leader(server, old)
        await_leader(server, *new)
    brokers = {OLD: Broker(old.port), NEW: Broker(new[0].port)}
    brokers[OLD].put_topic(TOPIC, QUEUES)
    brokers[OLD].put_topic("archive", 2, perm=4)
    brokers[OLD].put_group(GROUP, retryMaxTimes=5)
    for server in names:
        await_route(server)

    def there_and_back(_request: list[str]) -> str:
        await_traffic(brokers[OLD])
        wait_for("a first offset", lambda: brokers[OLD].group_offset(GROUP, TOPIC, 0) > 0)
        move(site, address(names[0]), brokers, OLD, NEW)
        copied = wire.lenient_json(brokers[NEW].call(wire.ALL_GROUPS).body)
        expect("the copied group", copied["subscriptionGroupTable"][GROUP]["retryMaxTimes"], 5)
        expect("a topic that was closed", permission(brokers[NEW], "archive"), 4)

        brokers[NEW].put_topic("made-meanwhile", 2)
        brokers[NEW].put_group("joined-meanwhile")
        move(site, address(names[1]), brokers, NEW, OLD)
        expect("a topic that moved back", permission(brokers[OLD], "made-meanwhile"), 6)
        expect(
            "a group that did", b"joined-meanwhile" in brokers[OLD].call(wire.ALL_GROUPS).body, True
        )
        # If it were not drained, the program would now miss messages.
        for node in new:
            node.kill()
        return "done"

    home = site.home / "clients"
    home.mkdir()
    command = [*program.command(home), *map(address, names), TOPIC, GROUP, OLD, NEW]
    client.run(command, home, there_and_back, seconds=420)


def await_answer(names: Server) -> None:
    wait_for("a name server", lambda: remoting.call(names.port, remoting.CLUSTER_INFO), 180)


def await_route(names: Server) -> None:
    wait_for("the route", lambda: remoting.call(names.port, remoting.ROUTE, topic=TOPIC))


def permission(broker: Broker, topic: str) -> int:
    topics = wire.lenient_json(broker.call(remoting.ALL_TOPICS).body)["topicConfigTable"]
    return int(topics[topic]["perm"])


def stored(broker: Broker) -> int:
    return sum(broker.bounds(TOPIC, queue).stop for queue in range(QUEUES))


def await_traffic(broker: Broker) -> None:
    before = stored(broker)
    wait_for("messages to flow", lambda: stored(broker) >= before + ENOUGH_MESSAGES)


def move(site: Site, namesrv: str, brokers: dict[str, Broker], source: str, target: str) -> None:
    origin = ("--from", source, "-n", namesrv, "--timeout", 60)
    site.run("migrate", "copy", *origin, "--to", target)
    again = site.run("migrate", "copy", *origin, "--to", target)
    expect("what a second copy creates", [row["created"] for row in again], [0, 0, 0])
    expect("the copy's permission", permission(brokers[target], TOPIC), 4)
    expect("the status before the shift", site.attempt("migrate", "status", *origin).returncode, 1)

    site.run("migrate", "shift", *origin, "--to", target, "--overlap", OVERLAP_SECONDS)
    await_traffic(brokers[target])

    def drained() -> bool:
        status = site.attempt("migrate", "status", *origin, "--json")
        if not status.stdout:
            raise Failure(f"keelmq migrate status: {status.stderr}")
        if status.returncode != 0:
            raise OSError(f"{json.loads(status.stdout)} remain")
        return True

    # Apache RocketMQ takes sends on a closed topic from producers that hold an old route.
    def still() -> bool:
        before = stored(brokers[source])
        await_traffic(brokers[target])
        return drained() and stored(brokers[source]) == before

    wait_for(f"{source} to drain", still)
