"""The few remoting requests that set up a cluster and inspect it."""

import base64
import hmac
import json
import socket
import struct
from dataclasses import dataclass

SEND = 10
PULL = 11
QUERY_BY_KEY = 12
QUERY_GROUP_OFFSET = 14
CREATE_TOPIC = 17
ALL_TOPICS = 21
RUNTIME_INFO = 28
MAX_OFFSET = 30
ROUTE = 105
CLUSTER_INFO = 106
PUT_GROUP = 200
SET_REQUEST_MODE = 401
RESET_OFFSET = 222

# From this version on, a name server answers route requests in standard JSON.
VERSION_4_9_4 = 401

# The admin of the act `access`. Without access control, a server ignores signatures.
ACCESS_KEY = "runner"
SECRET_KEY = "runner-secret"


class Refused(OSError):
    """The server answered with a code other than success."""


@dataclass(frozen=True)
class Reply:
    fields: dict[str, str]
    body: bytes


def call(port: int, code: int, body: bytes = b"", /, **fields: str | int) -> Reply:
    """Sends one request to a loopback port, on a connection of its own."""
    request = {
        "code": code,
        "language": "PYTHON",
        "version": VERSION_4_9_4,
        "opaque": 1,
        "flag": 0,
        "extFields": _signed({key: str(value) for key, value in fields.items()}, body),
    }
    encoded = json.dumps(request).encode()
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        lengths = struct.pack(">II", 4 + len(encoded) + len(body), len(encoded))
        connection.sendall(lengths + encoded + body)
        with connection.makefile("rb") as stream:
            length = int.from_bytes(stream.read(4), "big")
            frame = stream.read(length)
    if length == 0 or len(frame) < length:
        raise ConnectionError(f"port {port} closed before answering request {code}")
    body_start = 4 + int.from_bytes(frame[1:4], "big")
    header = json.loads(frame[4:body_start])
    if header["code"] != 0:
        remark = header.get("remark")
        raise Refused(f"port {port} answered request {code} with {header['code']}, {remark!r}")
    return Reply(header.get("extFields") or {}, frame[body_start:])


def _signed(fields: dict[str, str], body: bytes) -> dict[str, str]:
    fields = fields | {"AccessKey": ACCESS_KEY}
    content = "".join(value for _, value in sorted(fields.items())).encode() + body
    signature = hmac.digest(SECRET_KEY.encode(), content, "sha1")
    return fields | {"Signature": base64.b64encode(signature).decode()}
