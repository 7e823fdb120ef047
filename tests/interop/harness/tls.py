"""Certificates for an act, made as docs/security.md says. The Java scenario knows their names."""

import subprocess
from pathlib import Path

NAMES = {"node": "DNS:keelmq-node", "server": "IP:127.0.0.1", "client": "DNS:application"}


def settings(directory: Path) -> dict[str, str]:
    """Nodes need TLS. Clients may go without, as the harness does, but with it need a certificate."""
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
    return paths | {"tls.server.need.client.auth": "require"}


def _make(directory: Path, name: str, *options: str) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
