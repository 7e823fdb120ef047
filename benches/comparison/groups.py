"""The systems under comparison, each at its best settings, as groups of real processes."""

import json
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import remoting
from harness.cluster import Cluster
from harness.systems import Apache, Keelmq, System
from harness.waiting import wait_for

KEELMQ_KEYS = ("raft", "classic")
APACHE_KEYS = ("dledger", "apache-classic", "controller")

SYNC_PAIR = {"flushDiskType": "SYNC_FLUSH", "inSyncReplicas": "2"}
APACHE_TUNING = {
    "enableBatchPush": "true",
    "haTransferBatchSize": str(1 << 20),
    # Otherwise a pull far behind the log's end gets a quarter as much, even from the page cache.
    "maxTransferCountOnMessageInDisk": "32",
    "maxTransferBytesOnMessageInDisk": str(256 << 10),
    "slaveReadEnable": "false",
}

# A thawed process sees the clock jump, and must not take its peers for dead.
HOUR_SECONDS, HOUR_MILLIS = "3600", "3600000"
PATIENT_CONNECTIONS = dict.fromkeys(
    ("serverChannelMaxIdleTimeSeconds", "clientChannelMaxIdleTimeSeconds"), HOUR_SECONDS
)
PATIENT_BROKER = PATIENT_CONNECTIONS | dict.fromkeys(
    ("haHousekeepingInterval", "haMaxTimeSlaveNotCatchup", "controllerHeartBeatTimeoutMills"),
    HOUR_MILLIS,
)
PATIENT_NAMESRV = PATIENT_CONNECTIONS | {"scanNotActiveBrokerInterval": HOUR_MILLIS}


@dataclass(frozen=True)
class Contender:
    key: str
    title: str
    system: System
    nodes: int = 3
    grpc: bool = False

    def with_settings(self, settings: Mapping[str, str]) -> "Contender":
        return replace(self, system=self.system.with_settings(settings))


def keelmq_contenders(keelmq: Keelmq) -> list[Contender]:
    pair = replace(keelmq, classic=True).with_settings(SYNC_PAIR)
    return [
        Contender("raft", "keelmq Raft", keelmq),
        Contender("classic", "keelmq classic", pair, 2),
    ]


def apache_contenders(apache: Apache) -> list[Contender]:
    # The compilers' CPU time is read from their threads, which must therefore stay.
    steady = ("-XX:-UseDynamicNumberOfCompilerThreads",)
    apache = replace(apache, jvm_options=steady).with_settings(APACHE_TUNING)
    # From 5.0 on, a SYNC_MASTER waits for no slave unless inSyncReplicas says so.
    pair = replace(apache, classic=True).with_settings(SYNC_PAIR | {"totalReplicas": "2"})
    majority = {"totalReplicas": "3", "minInSyncReplicas": "2", "enableDLegerCommitLog": "false"}
    controlled = apache.with_settings(SYNC_PAIR | majority | {"enableControllerMode": "true"})
    contenders = [
        Contender("dledger", f"DLedger {apache.version}", apache),
        Contender("apache-classic", f"RocketMQ {apache.version} classic", pair, 2),
        Contender("controller", f"RocketMQ {apache.version} controller", controlled),
    ]
    return contenders[:2] if apache.family == "APACHE_4" else contenders


class Group(Cluster):
    def __init__(
        self, contender: Contender, home: Path, slot: int = 0, beside: "Group | None" = None
    ) -> None:
        super().__init__(contender.system, home, slot, contender.nodes, beside, contender.grpc)
        self.key = contender.key
        self._controller = f"127.0.0.1:{self.namesrv_port + 2}"

    @contextmanager
    def running(self) -> Iterator["Group"]:
        try:
            self.start()
            # DLedger would lose a topic that was made on a leader about to hand over.
            if (
                self.key == "dledger"
                and self.system.broker_settings().get("preferredLeaderId") == "n0"
            ):
                wait_for("n0 to take the lead", lambda: self.leader() is self.brokers[0])
            self.warm_up()
            yield self
        finally:
            self.stop()

    def pids(self) -> list[int]:
        return [broker.process.pid for broker in self.brokers]

    def grpc_endpoint(self) -> str:
        return f"127.0.0.1:{self.leader().grpc_port}"

    def freeze(self) -> None:
        for server in self._servers:
            server.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        for server in self._servers:
            server.process.send_signal(signal.SIGCONT)

    def runtime_figure(self, name: str) -> int:
        """The largest value among the nodes of a keelmq group."""
        replies = (remoting.call(broker.port, remoting.RUNTIME_INFO) for broker in self.brokers)
        return max(int(json.loads(reply.body)["table"][name]) for reply in replies)

    def evict_stores(self) -> None:
        """Drops these nodes' files, and no others, from the page cache. Unwritten pages stay."""
        for broker in self.brokers:
            for file in (broker.home / "store").rglob("*"):
                try:
                    with file.open("rb") as opened:
                        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                except (FileNotFoundError, IsADirectoryError):
                    continue

    def _namesrv_settings(self, home: Path) -> dict[str, object]:
        settings = super()._namesrv_settings(home)
        if self.key in APACHE_KEYS:
            settings |= PATIENT_NAMESRV
        if self.key == "controller":
            settings |= {
                "enableControllerInNamesrv": "true",
                "controllerDLegerGroup": "controller",
                "controllerDLegerPeers": f"n0-{self._controller}",
                "controllerDLegerSelfId": "n0",
                "controllerStorePath": home / "store" / "controller",
                "mappedFileSize": 16 << 20,
            }
        return settings

    def _broker_settings(self, index: int, home: Path) -> dict[str, object]:
        settings = super()._broker_settings(index, home)
        if self.key in APACHE_KEYS:
            settings |= {"brokerIP2": "127.0.0.1", "haListenPort": self._ports[index] + 1}
        if self.key == "controller":
            settings["controllerAddr"] = self._controller
        return settings
