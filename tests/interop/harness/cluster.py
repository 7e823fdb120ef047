"""A name server and a three-node group as real processes on loopback.

Both systems get the same configuration files, apart from `System.broker_settings`.
The ports are fixed, so call `sandbox.leave_host_network` first. Clusters that run at the
same time each need a `slot` of their own, which shifts every port.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import remoting
from harness.systems import Role, System
from harness.waiting import Failure, wait_for

# All below the ephemeral range, where an outgoing connection could take a dead node's port.
NAMESRV_PORT = 9876
BROKER_PORTS = (30911, 30921, 30931)
RAFT_PORTS = (20911, 20921, 20931)
PORTS_PER_SLOT = 100
GRPC_PORT_OFFSET = 5

NAMESRV = f"127.0.0.1:{NAMESRV_PORT}"
BROKER_NAME = "broker-a"

# Apache RocketMQ leaves broker ids unquoted, so its cluster info is not JSON.
MEMBER = re.compile(rb'"?(\d+)"?:"127\.0\.0\.1:(\d+)"')


class Server:
    """One process, with its configuration, data and log under `home`."""

    def __init__(
        self, system: System, role: Role, home: Path, port: int, settings: Mapping[str, object]
    ) -> None:
        self.port = port
        self.grpc_port = port + GRPC_PORT_OFFSET
        self.home = home
        home.mkdir(parents=True)
        config = home / f"{role}.conf"
        settings = {"listenPort": port, "bindAddress": "127.0.0.1", **settings}
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._command = [*system.command(role, home), "-c", str(config)]
        self.start()

    def start(self) -> None:
        with (self.home / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def await_clean_exit(self) -> None:
        wait_for(f"{self.home.name} to exit", lambda: self.process.poll() is not None)
        if self.process.returncode != 0:
            raise Failure(f"{self.home.name} exited with status {self.process.returncode}")


class Cluster:
    def __init__(
        self,
        system: System,
        home: Path,
        slot: int = 0,
        nodes: int = 3,
        beside: "Cluster | None" = None,
        grpc: bool = False,
    ) -> None:
        """A group `beside` another uses that one's name server, and has a name of its own."""
        shift = slot * PORTS_PER_SLOT
        self.system = system
        self.brokers: list[Server] = []
        self.namesrv_port: int = beside.namesrv_port if beside else NAMESRV_PORT + shift
        self.namesrv = f"127.0.0.1:{self.namesrv_port}"
        self.raft_ports = [port + shift for port in RAFT_PORTS]
        self._name = f"broker-{slot}" if beside else BROKER_NAME
        self._has_namesrv = beside is None
        self._servers: list[Server] = []
        self._home = home
        self._grpc = grpc
        self._ports = [port + shift for port in BROKER_PORTS[: nodes if system.replicated else 1]]

    def start(self) -> None:
        if self._has_namesrv:
            home = self._home / "namesrv"
            settings = self._namesrv_settings(home)
            self._servers.append(Server(self.system, "namesrv", home, self.namesrv_port, settings))
        wait_for("the name server", self._namesrv_answers)
        for index, port in enumerate(self._ports):
            home = self._home / f"n{index}"
            broker = Server(self.system, "broker", home, port, self._broker_settings(index, home))
            self._servers.append(broker)
            self.brokers.append(broker)
        self.await_whole_group()

    def stop(self) -> None:
        """Kills every process and deletes the data. Configurations and logs stay."""
        for server in self._servers:
            server.kill()
        for server in self._servers:
            shutil.rmtree(server.home / "store", ignore_errors=True)

    def await_whole_group(self) -> None:
        def whole() -> bool:
            self.require_running()
            members = self._members()
            return 0 in members and set(members.values()) == set(self._ports)

        wait_for("a leader and its followers to register", whole, seconds=240)

    def await_successor(self, stopping: Server) -> None:
        def handed_over() -> bool:
            members = self._members()
            return 0 in members and stopping.port not in members.values()

        wait_for(f"{stopping.home.name} to hand over and leave the routes", handed_over)

    def require_running(self, apart_from: Server | None = None) -> None:
        for server in self._servers:
            if server is not apart_from and (status := server.process.poll()) is not None:
                raise Failure(f"{server.home.name} exited with status {status}")

    def leader(self) -> Server:
        port = wait_for("a leader", lambda: self._members().get(0))
        return self.brokers[self._ports.index(port)]

    def create_topic(
        self, topic: str, queues: int, ordered: bool = False, fields: Mapping[str, str] = {}
    ) -> None:
        header: dict[str, str | int] = {
            "topic": topic,
            "defaultTopic": "TBW102",
            "readQueueNums": queues,
            "writeQueueNums": queues,
            "perm": 6,
            "topicFilterType": "SINGLE_TAG",
            "topicSysFlag": 0,
            "order": str(ordered).lower(),
            **fields,
        }
        remoting.call(self.leader().port, remoting.CREATE_TOPIC, **header)
        await_route(topic, self.namesrv_port)

    def put_group(self, name: str, config: Mapping[str, object]) -> None:
        body = json.dumps({"groupName": name, **config}).encode()
        remoting.call(self.leader().port, remoting.PUT_GROUP, body)

    def warm_up(self) -> None:
        """A JVM broker's first send can outlast Go's fixed 3 s, whose retry then makes a copy."""
        self.create_topic("warm-up", 1)
        wait_for("a first send", lambda: self.send_one("warm-up"))

    def send_one(self, topic: str) -> remoting.Reply | None:
        """Sends to the leader, if the name server knows one."""
        header: dict[str, str | int] = {
            "producerGroup": "warm-up",
            "topic": topic,
            "defaultTopic": "TBW102",
            "defaultTopicQueueNums": 1,
            **dict.fromkeys(("queueId", "sysFlag", "bornTimestamp", "flag"), 0),
        }
        port = self._members().get(0)
        return remoting.call(port, remoting.SEND, b"!", **header) if port else None

    def await_ready_for_failover(self, topic: str) -> None:
        self.await_whole_group()
        wait_for(
            f"the followers to learn of {topic}",
            lambda: all(self.system.could_lead(port, topic) for port in self._ports),
        )

    def max_offsets(self, topic: str, queues: int) -> list[int]:
        port = self.leader().port
        replies = (
            remoting.call(port, remoting.MAX_OFFSET, topic=topic, queueId=queue)
            for queue in range(queues)
        )
        return [int(reply.fields["offset"]) for reply in replies]

    def group_offsets(self, consumer_group: str, topic: str, queues: int) -> list[int]:
        port = self.leader().port
        fields = {"consumerGroup": consumer_group, "topic": topic}
        replies = (
            remoting.call(port, remoting.QUERY_GROUP_OFFSET, queueId=queue, **fields)
            for queue in range(queues)
        )
        return [int(reply.fields["offset"]) for reply in replies]

    def rejoin(self, broker: Server, topic: str, queues: int) -> None:
        """Restarts a killed node and waits until it is a follower that serves `topic` exactly."""
        broker.start()
        self.await_whole_group()
        if not self.system.repairs_queues:
            return
        ends = self.max_offsets(topic, queues)

        def contents(node: Server) -> list[bytes]:
            return [read_queue(node.port, topic, queue, end) for queue, end in enumerate(ends)]

        wait_for(
            f"{broker.home.name} to serve the leader's records",
            lambda: contents(broker) == contents(self.leader()),
        )

    def _namesrv_answers(self) -> remoting.Reply:
        self.require_running()
        return remoting.call(self.namesrv_port, remoting.CLUSTER_INFO)

    def _members(self) -> dict[int, int]:
        """Ports by broker id. Unlike a route, cluster info shows only a real leader as id 0."""
        info = remoting.call(self.namesrv_port, remoting.CLUSTER_INFO).body
        members = ((int(broker_id), int(port)) for broker_id, port in MEMBER.findall(info))
        return {broker_id: port for broker_id, port in members if port in self._ports}

    def _namesrv_settings(self, home: Path) -> dict[str, object]:
        shared = self.system.broker_settings().items()
        tls = {key: value for key, value in shared if key.startswith(("tls.", "peerTls"))}
        return {"kvConfigPath": home / "store" / "kvConfig.json", **tls}

    def _broker_settings(self, index: int, home: Path) -> dict[str, object]:
        peers = (f"n{peer}-127.0.0.1:{port}" for peer, port in enumerate(self.raft_ports))
        role = {"brokerRole": "SLAVE" if index else "SYNC_MASTER", "brokerId": index}
        return {
            **(role if self.system.classic else {}),
            **({"grpcPort": self._ports[index] + GRPC_PORT_OFFSET} if self._grpc else {}),
            "brokerClusterName": "DefaultCluster",
            "brokerName": self._name,
            "brokerIP1": "127.0.0.1",
            "namesrvAddr": self.namesrv,
            "storePathRootDir": home / "store",
            "storePathCommitLog": home / "store" / "commitlog",
            "enableDLegerCommitLog": str(
                self.system.replicated and not self.system.classic
            ).lower(),
            "dLegerGroup": self._name,
            "dLegerPeers": ";".join(peers),
            "dLegerSelfId": f"n{index}",
            **self.system.broker_settings(),
        }


@contextmanager
def running(system: System, home: Path, slot: int = 0, grpc: bool = False) -> Iterator[Cluster]:
    cluster = Cluster(system, home, slot, grpc=grpc)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def await_route(topic: str, namesrv_port: int = NAMESRV_PORT) -> None:
    wait_for(
        f"a route to {topic}", lambda: remoting.call(namesrv_port, remoting.ROUTE, topic=topic)
    )


def read_queue(port: int, topic: str, queue: int, end: int) -> bytes:
    """The records below offset `end`, as one node serves them."""
    records = bytearray()
    offset = 0
    while offset < end:
        reply = remoting.call(
            port,
            remoting.PULL,
            consumerGroup="replica-check",
            topic=topic,
            queueId=queue,
            queueOffset=offset,
            maxMsgNums=min(32, end - offset),
            sysFlag=4,  # The subscription is in this request.
            subscription="*",
            expressionType="TAG",
            subVersion=0,
            commitOffset=0,
            suspendTimeoutMillis=0,
        )
        records += reply.body
        following = int(reply.fields["nextBeginOffset"])
        if following <= offset:
            raise Failure(f"port {port} answered a pull at {offset} with next offset {following}")
        offset = following
    return bytes(records)
