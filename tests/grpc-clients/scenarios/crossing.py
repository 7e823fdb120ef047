"""Messages between a gRPC client and the Java remoting client."""

from dataclasses import replace

from driving.clients import Delivery, Message, Producer
from harness.cluster import read_queue
from scenarios.kinds import RICH
from scenarios.stage import Audience, Stage, expect, same_messages

# The remoting client compresses a body of 4 KiB or more.
COMPRESSIBLE = b"keelmq " * 10_000


def from_remoting(stage: Stage) -> None:
    def send(message: Message, compression: str = "") -> Message:
        message = replace(message, topic=stage.topic)
        fields = {"namesrv": stage.cluster.namesrv, "compression": compression, **message.fields()}
        return replace(message, id=stage.remoting.call("send", **fields)["id"])

    sent = [send(RICH)]
    sent += [send(replace(RICH, body=COMPRESSIBLE), each) for each in ("ZLIB", "LZ4", "ZSTD")]
    port = stage.cluster.leader().port
    stored = sum(len(read_queue(port, stage.topic, *place)) for place in enumerate(stage.ends()))
    expect(f"compressed records, not {stored} bytes", stored < len(COMPRESSIBLE))
    Audience(stage).gets(sent)


def to_remoting(stage: Stage) -> None:
    producer = Producer(stage.connection, stage.topic)
    variants = RICH, replace(RICH, body=COMPRESSIBLE), replace(RICH, group="account")
    sent = [producer.send(message) for message in variants]
    sent.append(producer.send(RICH, transactional=True))
    producer.commit(sent[-1])
    reply = stage.remoting.call("read", namesrv=stage.cluster.namesrv, topic=stage.topic)
    same_messages("pulled", sent, Delivery.all_in(reply))
