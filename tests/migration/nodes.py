"""The processes of one case, and keelmq's commands."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import remoting
from harness.cluster import Server
from harness.systems import Keelmq, Role, System
from harness.waiting import Failure, wait_for

Settings = Mapping[str, object]

# Room for a broker's VIP and replication ports, which lie beside its own.
PORT_STEP = 10


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: found {str(found)[:600]}, wanted {str(wanted)[:600]}")


@dataclass
class Site:
    """Cases run side by side, each in a directory and a range of ports of its own."""

    keelmq: Keelmq
    home: Path
    next_port: int
    servers: list[Server] = field(default_factory=list)

    def port(self) -> int:
        self.next_port += PORT_STEP
        return self.next_port

    def start(self, system: System, role: Role, name: str, settings: Settings) -> Server:
        if role == "broker":
            settings = {**system.broker_settings(), **settings}
        port = int(str(settings.get("listenPort") or self.port()))
        server = Server(system, role, self.home / name, port, settings)
        self.servers.append(server)
        return server

    def name_server(self, system: System, name: str) -> Server:
        return self.start(system, "namesrv", name, {"kvConfigPath": self.home / name / "kv.json"})

    def broker_settings(self, name: str, broker_name: str, namesrv: str) -> dict[str, object]:
        port = self.port()
        return {
            "listenPort": port,
            "haListenPort": port + 1,
            "brokerName": broker_name,
            "brokerIP1": "127.0.0.1",
            "brokerIP2": "127.0.0.1",
            "namesrvAddr": namesrv,
            "storePathRootDir": self.home / f"{name}-store",
            "storePathCommitLog": self.home / f"{name}-store" / "commitlog",
        }

    def group_settings(
        self, name: str, broker_name: str, namesrv: str, nodes: int
    ) -> list[dict[str, object]]:
        peers = ";".join(f"n{number}-127.0.0.1:{self.port()}" for number in range(nodes))
        shared = {"enableDLegerCommitLog": "true", "dLegerGroup": broker_name, "dLegerPeers": peers}
        return [
            self.broker_settings(f"{name}{number}", broker_name, namesrv)
            | shared
            | {"dLegerSelfId": f"n{number}"}
            for number in range(nodes)
        ]

    def attempt(self, *words: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.keelmq.binary.resolve()), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)

    def run(self, *words: object) -> Any:
        done = self.attempt(*words, "--json")
        if done.returncode != 0:
            raise Failure(f"keelmq {words[0]} exited with {done.returncode}: {done.stderr}")
        return json.loads(done.stdout)

    def kill_all(self) -> None:
        for server in self.servers:
            server.kill()


def address(server: Server) -> str:
    return f"127.0.0.1:{server.port}"


def await_leader(namesrv: Server, *candidates: Server) -> Server:
    def leader() -> Server | None:
        for server in (namesrv, *candidates):
            if (status := server.process.poll()) is not None:
                raise Failure(f"{server.home.name} exited with status {status}")
        info = remoting.call(namesrv.port, remoting.CLUSTER_INFO).body.replace(b'"', b"").decode()
        leads = (it for it in candidates for mark in "{," if f"{mark}0:{address(it)}" in info)
        return next(leads, None)

    return wait_for(f"{candidates[0].home.name} to register as leader", leader, seconds=180)
