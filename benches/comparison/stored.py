"""What depends on the size of the log: starting, sending, and replaying it from the disk.

Sends lengthen a log, so the small one is filled anew for each repeat. The large one is filled
once, and is frozen while the small one has its turn.
"""

import math
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from comparison import disk, gauges, loads
from comparison.groups import Contender, Group
from comparison.results import Figures
from comparison.run import GIB, Run
from harness.waiting import Failure, wait_for

PARTS = ("restart", "log", "cold")
USUAL_BYTES, TENFOLD_BYTES = GIB, 10 * GIB
BATCH = 32
# A little more than a message of 1 KiB takes in the log.
RECORD_BYTES = 1300
# Sent between a clean restart and the kill: just short of the next checkpoint.
UNCLEAN_BYTES = 240 << 20
START_SECONDS = 120


def measure(run: Run, raft: Contender) -> None:
    run.require_space(raft.nodes * (USUAL_BYTES + TENFOLD_BYTES) / GIB / run.shrink + run.seconds)
    sized = "restart" in run.parts or "log" in run.parts
    with Group(raft, run.home("tenfold"), slot=1).running() as large:
        run.note("filling the large log")
        fill(run, large, TENFOLD_BYTES // run.shrink)
        for repeat in run.repeats:
            if sized:
                large.freeze()
                with run.attempt(f"the usual log, repeat {repeat}"), run.fresh(raft) as small:
                    fill(run, small, USUAL_BYTES // run.shrink)
                    turn(run, small, "usual", repeat)
                large.thaw()
                wait_for("a send after the thaw", lambda: large.send_one("warm-up"))
                turn(run, large, "tenfold", repeat)
            if "cold" in run.parts:
                with run.attempt(f"cold, repeat {repeat}"):
                    replay_cold(run, large, repeat)


def stored_bytes(group: Group) -> int:
    return group.runtime_figure("commitLogMaxOffset")


def fill(run: Run, group: Group, size: int) -> None:
    while (lacking := size - stored_bytes(group)) > 0:
        messages = math.ceil(lacking / RECORD_BYTES / BATCH) * BATCH
        run.bench(group, topic="old", batch=BATCH, in_flight=256, messages=messages, no_verify=True)


def turn(run: Run, group: Group, size: str, repeat: int) -> None:
    # Also for the rate: both sizes are then measured in new processes, with nothing cached.
    stop_cleanly(group)
    clean = start(run, group)
    if "restart" in run.parts:
        run.record(f"start-clean-{size}", group.key, repeat, clean)
        kill_under_load(run, group)
        run.record(f"start-killed-{size}", group.key, repeat, start(run, group))
    if "log" in run.parts:
        gib = stored_bytes(group) / GIB
        run.record(f"log-{size}", group.key, repeat, run.measure(group, 0.5) | {"log_gib": gib})


def stop_cleanly(group: Group) -> None:
    for broker in group.brokers:
        broker.process.terminate()
    for broker in group.brokers:
        broker.await_clean_exit()


def kill_under_load(run: Run, group: Group) -> None:
    enough = stored_bytes(group) + UNCLEAN_BYTES // run.shrink
    command = loads.bench_command(run.load_binary, group, seconds=START_SECONDS)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as load:
        try:
            wait_for("the log to grow", lambda: stored_bytes(group) >= enough)
            for broker in group.brokers:
                broker.process.kill()
        finally:
            load.kill()
    for broker in group.brokers:
        broker.process.wait()


def evict(run: Run, group: Group) -> None:
    os.sync()
    group.evict_stores()
    disk.await_steady(run)


def start(run: Run, group: Group) -> Figures:
    """From starting all nodes to the acknowledgement of a send that the name server routed."""

    def acknowledged() -> bool:
        group.require_running()
        with suppress(OSError):
            return group.send_one("warm-up") is not None
        return False

    evict(run, group)
    started = time.monotonic()
    for broker in group.brokers:
        broker.start()
    while not acknowledged():
        if time.monotonic() - started > START_SECONDS:
            raise Failure(f"no send was acknowledged within {START_SECONDS} s of the start")
        time.sleep(0.01)
    seconds = time.monotonic() - started
    read_mib = max(map(gauges.bytes_read_from_disk, group.pids())) / (1 << 20)
    group.await_whole_group()
    return {"seconds": seconds, "log_gib": stored_bytes(group) / GIB, "read_mib": read_mib}


def replay_cold(run: Run, group: Group, repeat: int) -> None:
    """Sends at a fixed rate: alone, while a consumer reads the log from its start, and alone."""

    def send() -> Figures:
        return run.measure(group, 0.6, rate=run.fixed_rate, no_verify=True)

    evict(run, group)
    before = send()

    os.sync()
    term = group.runtime_figure("term")
    read_before = sum(map(gauges.bytes_read_from_disk, group.pids()))
    replayed, spent = 0, 0.0
    with ThreadPoolExecutor(1) as pool:
        sends = pool.submit(send)
        # A log that is read to its end before the sends are over is read again.
        while not sends.done():
            group.evict_stores()
            report = run.bench(
                group, topic="old", producers=0, consumers=1, seconds=run.seconds * 0.6 + 2
            )
            replayed += report["consume"]["bytes"]
            spent += report["window"]["seconds"]
    from_disk = sum(map(gauges.bytes_read_from_disk, group.pids())) - read_before
    if not replayed or from_disk < replayed * 0.9:
        raise Failure(f"{replayed} bytes were replayed, but {from_disk} were read from the disk")
    figures = {
        "elections": group.runtime_figure("term") - term,
        "replay_mb_per_s": replayed / spent / 1e6,
        "disk_read_mb_per_s": from_disk / spent / 1e6,
    }
    run.record("cold-replay", group.key, repeat, sends.result() | figures)
    # The disk may still have been busy with earlier deletions, which would flatter the ratio.
    quieter = min(before, send(), key=lambda figures: figures["p99_ms"])
    run.record("undisturbed", group.key, repeat, quieter)
