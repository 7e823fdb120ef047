"""How each system's name server and broker are started."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from harness import remoting, tools

Role = Literal["namesrv", "broker"]


class System(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str:
        """What a scenario is told, so that it can expect each deliberate difference."""

    @property
    def replicated(self) -> bool:
        """A group of three nodes, or else a single broker."""

    @property
    def classic(self) -> bool:
        """Whether the three are a SYNC_MASTER and its slaves."""

    @property
    def repairs_queues(self) -> bool:
        """Whether a killed leader, once back, can be relied on to serve what its successor does."""

    def command(self, role: Role, home: Path) -> list[str]:
        """The command line, up to `-c FILE`."""

    def broker_settings(self) -> dict[str, str]:
        """Keys beyond those that describe the group."""

    def with_settings(self, settings: Mapping[str, str]) -> "System": ...

    def could_lead(self, port: int, topic: str) -> bool:
        """Whether a follower would know `topic` if it were elected now."""


@dataclass(frozen=True)
class Keelmq:
    """keelmq with its default settings, apart from `settings` and the limits on disk use."""

    binary: Path
    settings: tuple[tuple[str, str], ...] = ()
    name: str = "keelmq"
    family: str = "KEELMQ"
    replicated: bool = True
    classic: bool = False
    repairs_queues: bool = True

    def command(self, role: Role, home: Path) -> list[str]:
        return [str(self.binary.resolve()), role]

    def broker_settings(self) -> dict[str, str]:
        # A nearly full disk must neither refuse sends nor delete messages.
        any_disk = {"diskSpaceWarningLevelRatio": "100", "cleanFileForciblyEnable": "false"}
        return any_disk | dict(self.settings)

    def with_setting(self, key: str, value: str) -> "Keelmq":
        return Keelmq(self.binary, (*self.settings, (key, value)), f"{self.name}, {key}={value}")

    def with_settings(self, settings: Mapping[str, str]) -> "Keelmq":
        return replace(self, settings=(*self.settings, *settings.items()))

    def could_lead(self, port: int, topic: str) -> bool:
        # Topics are in the Raft log, so whoever wins an election has them.
        return True


@dataclass(frozen=True)
class Apache:
    """Apache RocketMQ in DLedger mode, sized so that three brokers share a small machine."""

    version: str
    class_path: str
    settings: tuple[tuple[str, str], ...] = ()
    jvm_options: tuple[str, ...] = ()
    replicated: bool = True
    classic: bool = False
    # When the tail of its log is discarded, a restarted leader's queues may still point there.
    repairs_queues: bool = False

    @classmethod
    def fetch(cls, version: str) -> "Apache":
        return cls(version, tools.maven_class_path("server", version))

    @property
    def name(self) -> str:
        if not self.replicated:
            return f"one RocketMQ {self.version} broker"
        return f"DLedger {self.version}"

    @property
    def family(self) -> str:
        return f"APACHE_{self.version.split('.')[0]}"

    def command(self, role: Role, home: Path) -> list[str]:
        # 4.x insists on this file; 5.x is pointed at it.
        logback = home / "conf" / f"logback_{role}.xml"
        logback.parent.mkdir(exist_ok=True)
        logback.write_text(LOGBACK)
        heap = "1g" if role == "broker" else "256m"
        java = tools.java_command(
            self.class_path,
            home,
            f"-Xms{heap}",
            f"-Xmx{heap}",
            *self.jvm_options,
            "-XX:MaxDirectMemorySize=1g",
            "--add-opens=java.base/java.nio=ALL-UNNAMED",
            "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
            "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED",
            f"-Drocketmq.home.dir={home}",
            f"-Drmq.logback.configurationFile={logback}",
        )
        return [*java, f"org.apache.rocketmq.{role}.{role.capitalize()}Startup"]

    def broker_settings(self) -> dict[str, str]:
        return {
            "mappedFileSizeCommitLog": str(256 << 20),
            "maxHashSlotNum": "100000",
            "maxIndexNum": "400000",
            # Off unless a scenario needs them, which can only help it in a benchmark.
            "messageIndexEnable": "false",
            "timerWheelEnable": "false",
            # With the defaults, a busy machine sheds sends instead of queueing them.
            "waitTimeMillsInSendQueue": "3000",
            "osPageCacheBusyTimeOutMills": "3000",
            "slaveReadEnable": "true",
            **dict(self.settings),
        }

    def with_settings(self, settings: Mapping[str, str]) -> "Apache":
        return replace(self, settings=(*self.settings, *settings.items()))

    def could_lead(self, port: int, topic: str) -> bool:
        # Followers copy topics by polling the leader, outside Raft.
        return f'"{topic}"'.encode() in remoting.call(port, remoting.ALL_TOPICS).body


LOGBACK = """\
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %c{0} %m%n</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="console"/></root>
</configuration>
"""
