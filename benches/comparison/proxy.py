"""Apache RocketMQ's proxy, inside the JVM of the preferred leader.

That "local" mode spares it the network hop and the fourth JVM of its "cluster" mode.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from comparison.groups import Contender
from harness import tools
from harness.systems import Apache, Role

# Apache RocketMQ records leases and acks as timers.
POP_SETTINGS = {"timerWheelEnable": "true"}


@dataclass(frozen=True)
class Proxied(Apache):
    def command(self, role: Role, home: Path) -> list[str]:
        command = super().command(role, home)
        if home.name != "n0":
            return command
        config = home / "broker.conf"
        broker = dict(line.split("=", 1) for line in config.read_text().splitlines())
        settings = {
            "proxyMode": "local",
            "brokerConfigPath": str(config),
            "namesrvAddr": broker["namesrvAddr"],
            "localServeAddr": "127.0.0.1",
            "grpcServerPort": int(broker["grpcPort"]),
            "enableGrpcEpoll": True,
            "enablePrintJstack": False,
        }
        file = home / "proxy.json"
        file.write_text(json.dumps(settings))
        # It has no option -c, and ignores what follows "--".
        return [*command[:-1], "org.apache.rocketmq.proxy.ProxyStartup", "-pc", str(file), "--"]


def proxied(dledger: Contender) -> Contender | None:
    """None for a release that has no proxy."""
    plain = dledger.system
    assert isinstance(plain, Apache)
    if plain.family == "APACHE_4":
        return None
    class_path = tools.maven_class_path("proxy", plain.version)
    system = replace(Proxied(**vars(plain)), class_path=f"{class_path}:{plain.class_path}")
    return replace(dledger, system=system, grpc=True).with_settings(POP_SETTINGS)
