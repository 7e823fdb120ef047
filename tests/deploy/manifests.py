"""Reads the files in config/deploy, and works out what each would start."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

FILES = Path(__file__).resolve().parents[2] / "config" / "deploy"
NAMESPACE = "shop"


@dataclass(frozen=True)
class Node:
    host_name: str
    command: list[str]
    variables: dict[str, str]
    volume: str
    """The directory that outlasts the process."""
    probes: list[tuple[int, str]]
    """The port and path of each."""
    name_server: str
    """Where a client finds this node's name server."""
    published: dict[int, int] = field(default_factory=dict)
    """Ports of the client's loopback, and the node's ports that they lead to."""
    files: dict[str, str] = field(default_factory=dict)


def pairs(text: str, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in text.splitlines() if line[:1].isalpha())
    return {key: value for key, _, value in lines}


def assignments(text: str) -> dict[str, str]:
    return pairs("\n".join(shlex.split(text)), "=")


def image() -> tuple[list[str], dict[str, str]]:
    """The image's command and variables."""
    last = pairs((FILES / "Dockerfile").read_text(), " ")
    return json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]), assignments(last["ENV"])


def systemd() -> list[Node]:
    unit = pairs((FILES / "keelmq@.service").read_text().replace("%i", "broker"), "=")
    sample = (FILES / "broker.conf").read_text()
    settings = pairs(sample, "=")
    command = shlex.split(unit["ExecStart"])
    shared, _, own = sample.partition("# Different on each.")
    return [
        Node(
            host_name=f"{name}.example",
            command=command,
            variables=assignments(unit["Environment"]),
            volume=f"/var/lib/{unit['StateDirectory']}",
            probes=[(int(settings["httpPort"]), "/readyz")],
            name_server=f"{name}.example:{settings['embeddedNamesrvPort']}",
            files={command[-1]: shared + own.replace("mq-0", name)},
        )
        for name in ("mq-0", "mq-1", "mq-2")
    ]


def compose() -> list[Node]:
    text = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (FILES / "compose.yaml").read_text())
    command, variables = image()
    nodes = []
    for name, service in yaml.safe_load(text)["services"].items():
        mappings = [port.removeprefix("127.0.0.1:").split(":") for port in service["ports"]]
        outer = {inner: outer for outer, inner in mappings}
        names_port = outer[service["environment"]["KEELMQ_EMBEDDED_NAMESRV_PORT"]]
        probe = urlsplit(service["healthcheck"]["test"][-1])
        node = Node(
            host_name=name,
            command=command,
            variables=variables | service["environment"],
            volume=service["volumes"][0].split(":")[1],
            probes=[(probe.port, probe.path)],
            name_server=f"127.0.0.1:{names_port}",
            published={int(outer): int(inner) for outer, inner in mappings},
        )
        nodes.append(node)
    return nodes


def service_variables(service: Any) -> dict[str, str]:
    """What the kubelet tells every pod about a Service. The address leads nowhere."""
    name, ip = service["metadata"]["name"].upper().replace("-", "_"), "127.0.0.99"
    first = service["spec"]["ports"][0]["port"]
    variables = {"SERVICE_HOST": ip, "SERVICE_PORT": first, "PORT": f"tcp://{ip}:{first}"}
    for port in service["spec"]["ports"]:
        number = port["port"]
        variables |= {
            f"SERVICE_PORT_{port['name'].upper()}": number,
            f"PORT_{number}_TCP": f"tcp://{ip}:{number}",
            f"PORT_{number}_TCP_PROTO": "tcp",
            f"PORT_{number}_TCP_PORT": number,
            f"PORT_{number}_TCP_ADDR": ip,
        }
    return {f"{name}_{suffix}": str(value) for suffix, value in variables.items()}


def pod_variables(container: Any, pod: str) -> dict[str, str]:
    fields = {"metadata.name": pod, "metadata.namespace": NAMESPACE}
    variables: dict[str, str] = {}
    for item in container["env"]:
        value = item.get("value") or fields[item["valueFrom"]["fieldRef"]["fieldPath"]]
        variables[item["name"]] = re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], value)
    return variables


def kubernetes() -> list[Node]:
    objects = list(yaml.safe_load_all((FILES / "kubernetes.yaml").read_text()))
    services = {it["metadata"]["name"]: it for it in objects if it["kind"] == "Service"}
    [pods] = [it for it in objects if it["kind"] == "StatefulSet"]
    headless = services.pop(pods["spec"]["serviceName"])["metadata"]["name"]
    [front] = services.values()
    [container] = pods["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [container[kind]["httpGet"] for kind in ("livenessProbe", "readinessProbe")]
    command, variables = image()
    nodes = []
    for number in range(pods["spec"]["replicas"]):
        pod = f"{pods['metadata']['name']}-{number}"
        host_name = f"{pod}.{headless}.{NAMESPACE}.svc.cluster.local"
        node = Node(
            host_name=host_name,
            command=command,
            variables=variables | service_variables(front) | pod_variables(container, pod),
            volume=container["volumeMounts"][0]["mountPath"],
            probes=[(ports[probe["port"]], probe["path"]) for probe in probes],
            name_server=f"{host_name}:{front['spec']['ports'][0]['port']}",
        )
        nodes.append(node)
    return nodes
