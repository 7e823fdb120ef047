"""Certificates for an act, made as docs/security.md says. The Java scenario knows their names."""

import subprocess
from pathlib import Path

from harness.systems import System

NAMES = {"node": "DNS:keelmq-node", "server": "IP:127.0.0.1", "client": "DNS:application"}


def encrypt(system: System, _topics: list[str], home: Path) -> System:
    """Nodes need TLS. A client may go without, as the harness does, or show a certificate."""
    directory = home / "tls"
    directory.mkdir()
    _make(directory, "ca")
    for name, alternative in NAMES.items():
        _make(
            directory,
            name,
            *("-CA", "ca.pem", "-CAkey", "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", f"subjectAltName={alternative}"),
        )
    files = {
        "tls.server.certPath": "server.pem",
        "tls.server.keyPath": "server.key",
        "tls.server.trustCertPath": "ca.pem",
        "peerTlsCertPath": "node.pem",
        "peerTlsKeyPath": "node.key",
        "peerTlsTrustCertPath": "ca.pem",
    }
    paths = {key: str(directory / name) for key, name in files.items()}
    return system.with_settings(paths | {"tls.server.need.client.auth": "require"})


def _make(directory: Path, name: str, *options: str) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
