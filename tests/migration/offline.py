"""`keelmq import`, on stores that Apache RocketMQ makes: after a clean stop, and after a kill."""

import shutil
import signal
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import contents
import wire
from contents import Contents
from harness import remoting
from harness.cluster import Server
from harness.systems import Apache
from harness.waiting import Failure, wait_for
from nodes import Site, address, await_leader, expect
from wire import Broker

Mode = Literal["single", "classic", "raft"]

BROKER_NAME = "broker-a"
OLD_SETTINGS = {
    "mappedFileSizeCommitLog": contents.SEGMENT_BYTES,
    "mappedFileSizeConsumeQueue": 200,
    "maxMessageSize": 64 << 10,
    "messageDelayLevel": contents.DELAY_LEVELS,
    "messageIndexEnable": "true",
    "timerWheelEnable": "true",
    "recallMessageEnable": "true",
    # These have timers and half messages copied forward, as they are after days and minutes.
    "timerRollWindowSlot": 6,
    "transactionCheckInterval": 1000,
    "transactionTimeOut": 4000,
    "transactionCheckMax": 1000,
    "transactionOpBatchInterval": 200,
    "diskMaxUsedSpaceRatio": 95,
}
LIGHT_QUEUES = {"enableLmq": "true", "enableMultiDispatch": "true"}


@dataclass
class Imported:
    """A running keelmq, and what the old broker had and owed when it was stopped."""

    nodes: list[Server]
    leader: Broker
    contents: Contents


def run(site: Site, apache: Apache, dledger: bool, modes: tuple[Mode, Mode]) -> None:
    names = site.name_server(site.keelmq, "old-names")
    if dledger:
        [settings] = site.group_settings("old", BROKER_NAME, address(names), nodes=1)
    else:
        settings = site.broker_settings("old", BROKER_NAME, address(names)) | LIGHT_QUEUES
    store = Path(str(settings["storePathRootDir"]))
    old = site.start(apache, "broker", "old", settings | OLD_SETTINGS)
    filled = Contents(Broker(old.port), apache.family == "APACHE_5", has_light_queues=not dledger)
    await_ready(names, old)
    filled.lay_foundation()
    if filled.is_5:
        filled.pop_without_acknowledging()
    refused = site.attempt("import", "--from", store, "-c", write_settings(site, "early", {}))
    expect("a running source", "held by a running broker" in refused.stderr, True)

    imports: list[Imported] = []
    for stop, mode in zip((signal.SIGTERM, signal.SIGKILL), modes, strict=True):
        if imports:
            # As retention would, but that begins only a minute after the start.
            min((store / ("dledger-n0/data" if dledger else "commitlog")).iterdir()).unlink()
            old.start()
            await_ready(names, old)
        filled.add_round()
        seen = filled.seen_on(filled.broker)
        if imports:
            expect("the expired queue", seen["bounds of expired 0"], (3, 3))
            expect("the start of a trimmed queue", seen["bounds of orders 0"][0] > 0, True)
        old.process.send_signal(stop)
        wait_for("the old broker to exit", lambda: old.process.poll() is not None)

        layout = "DLedger" if dledger else "classic"
        source = (layout, contents.SEGMENT_BYTES, stop == signal.SIGTERM)
        imported = import_into(site, f"{stop.name}-{mode}", mode, store, filled, source)
        compare(imported, seen)
        imports.append(imported)
    for imported in imports:
        settle(imported)


def await_ready(names: Server, old: Server) -> None:
    await_leader(names, old)
    broker = Broker(old.port)
    wait_for("a first send", lambda: broker.send("warm-up", 0, b"!"))


def write_settings(site: Site, name: str, settings: dict[str, object]) -> Path:
    path = site.home / f"{name}.conf"
    settings = settings or site.broker_settings(name, BROKER_NAME, "127.0.0.1:1")
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def stamps(store: Path) -> dict[Path, tuple[int, int]]:
    return {it: (it.stat().st_size, it.stat().st_ctime_ns) for it in (store, *store.rglob("*"))}


def import_into(
    site: Site, name: str, mode: Mode, store: Path, filled: Contents, source: tuple[str, int, bool]
) -> Imported:
    names = site.name_server(site.keelmq, f"{name}-names")
    wait_for("the name server", lambda: remoting.call(names.port, remoting.CLUSTER_INFO))
    if mode == "raft":
        group = site.group_settings(name, BROKER_NAME, address(names), nodes=3)
    else:
        roles: list[dict[str, object]] = [{}]
        if mode == "classic":
            roles = [{"brokerRole": "SYNC_MASTER"}, {"brokerRole": "SLAVE", "brokerId": 1}]
        group = [
            site.broker_settings(f"{name}{number}", BROKER_NAME, address(names)) | role
            for number, role in enumerate(roles)
        ]
    # The old levels are not given, so due times must come from the store.
    group = [it | LIGHT_QUEUES | {"transactionCheckInterval": 1000} for it in group]

    before = stamps(store)
    command = ("import", "--from", store, "-c", write_settings(site, name, group[0]))
    rehearsed = site.run(*command, "--dry-run")
    report = site.run(*command)
    expect("the dry run's report", rehearsed, report)
    expect("the old store", stamps(store), before)
    check_report(report, filled, source)

    nodes = [site.start(site.keelmq, "broker", f"{name}0", group[0])]
    await_leader(names, nodes[0])
    for number, settings in enumerate(group[1:], start=1):
        nodes.append(site.start(site.keelmq, "broker", f"{name}{number}", settings))
        if mode == "raft":
            peer = str(settings["dLegerPeers"]).split(";")[number]
            added = site.attempt("member", "add", peer, "-n", address(names), "--timeout", 60)
            expect(f"adding {peer}: {added.stderr}", added.returncode, 0)
    if mode == "raft":
        nodes.pop(0).kill()
        shutil.rmtree(str(group[0]["storePathRootDir"]))
    leader = Broker(await_leader(names, *nodes).port)
    return Imported(nodes, leader, replace(filled, owed=dict(filled.owed)))


def check_report(report: Any, filled: Contents, source: tuple[str, int, bool]) -> None:
    found = (report["layout"], report["segment_bytes"], report["clean_stop"])
    expect("the source", found, source)
    expect("open transactions", report["transactions"], filled.undecided)
    warned = [text.partition(",")[0] for text in report["warnings"]]
    expect("warnings", warned, ['records of "remade" are in none of its queues'])
    expect("repeated offsets", report["repeated"], 0)
    # How many of those that are due soon still wait depends on the machine's speed.
    for kind, far, soon in (("delayed", filled.far_delays, 2), ("timers", filled.far_timers, 1)):
        if not far <= report[kind] <= far + far * soon:
            raise Failure(f"{report[kind]} {kind} wait, of which {far} are due in hours")


def compare(imported: Imported, old: dict[str, Any]) -> None:
    leader, filled = imported.leader, imported.contents
    last = leader.read("orders", 3)[-1]
    for node in imported.nodes:
        broker = Broker(node.port)
        wait_for("a replica's copy", partial(broker.call, wire.VIEW_BY_ID, offset=last.position))
        new = filled.seen_on(broker)
        for name in old | new:
            expect(f"{name} on {node.home.name}", new.get(name), old.get(name))

    records = leader.read("orders", 0)
    for record in records:
        found = leader.call(
            wire.SEARCH_BY_TIME, topic="orders", queueId=0, timestamp=record.stored_at
        )
        first = next(it for it in records if it.stored_at == record.stored_at)
        expect("the offset at a time", int(found.fields["offset"]), first.offset)
    for record in (it for it in old.values() if isinstance(it, wire.Record)):
        try:
            leader.call(wire.VIEW_BY_ID, offset=record.position)
        except remoting.Refused:
            continue
        raise Failure(f"the old position {record.position} names a message")
    if filled.is_5:
        offset = leader.group_offset(contents.POPPING_GROUP, "popped", 0)
        expect("the offset before messages that were popped", offset, 0)
    sent = leader.send("orders", 0, b"new")
    expect("the next offset", int(sent.fields["queueOffset"]), records[-1].offset + 1)


def settle(imported: Imported) -> None:
    """All that was owed arrives once and not early, and only what is far off still waits."""
    leader, filled = imported.leader, imported.contents
    leader.commit_all_asked_about(filled.undecided)

    def only_far_ones_wait() -> bool:
        figures = wire.lenient_json(leader.call(remoting.RUNTIME_INFO).body)["table"]
        waiting = int(figures["timerCongestNum"]), int(figures["openTransactions"])
        return waiting == (filled.far_delays + filled.far_timers, 0)

    wait_for("the waiting messages", only_far_ones_wait)
    arrived = leader.read("later", 0)
    expect("what waited", sorted(it.body for it in arrived), sorted(filled.owed))
    for record in arrived:
        if record.stored_at + 1 < filled.owed[record.body] * 1000:
            raise Failure(f"{record.body!r} arrived early")
