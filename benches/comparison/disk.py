"""keelmq's bytes per second beside the disk's own, for three writers that sync every write."""

import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from comparison.groups import Contender
from comparison.results import Figures
from comparison.run import GIB, Run

WRITERS = 3
WRITE_KIB = (64, 256, 1024, 4096, 16384)
# Both loads keep 16 MiB of bodies in flight.
LOADS = {
    "batches": {"batch": 32, "in_flight": 512},
    "large-bodies": {"body_bytes": 16384, "in_flight": 1024},
}
STALL_SECONDS = 0.05
STEADY_SECONDS = 2.5
PATIENCE_SECONDS = 60


def await_steady(run: Run) -> None:
    """A virtual disk may stall every few seconds while its host takes freed memory back."""
    with tempfile.TemporaryFile(dir=run.data) as file:
        began = last_stall = time.monotonic()
        while (now := time.monotonic()) - last_stall < STEADY_SECONDS:
            if now - began > PATIENCE_SECONDS:
                run.note("the disk keeps stalling, which may disturb the next measurement")
                return
            os.pwrite(file.fileno(), b".", 0)
            os.fdatasync(file.fileno())
            time.sleep(0.01)
            if time.monotonic() - now > STALL_SECONDS:
                last_stall = time.monotonic()


def measure(run: Run, raft: Contender) -> None:
    for repeat in run.repeats:
        with run.attempt(f"the disk, repeat {repeat}"):
            run.require_space(WRITERS + 1)
            for kib in WRITE_KIB:
                run.record(f"disk-{kib}-KiB", "disk", repeat, rates(run.data, kib, run.seconds / 8))
        for case, flags in LOADS.items():
            with run.attempt(f"{case}, repeat {repeat}"), run.fresh(raft) as group:
                run.record(case, raft.key, repeat, run.measure(group, 0.6, **flags))


def rates(directory: Path, kib: int, seconds: float) -> Figures:
    """Per writer: into blocks that are allocated but fresh, then over the same blocks again."""
    block = random.randbytes(kib << 10)

    def write(file: int, blocks: int, most: float) -> tuple[int, float]:
        written, start = 0, time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds and written < most:
            os.pwrite(file, block, written % blocks * len(block))
            os.fdatasync(file)
            written += 1
        return written, elapsed

    def mb_per_s(outcomes: list[tuple[int, float]]) -> float:
        slowest = max(elapsed for _, elapsed in outcomes)
        return sum(written for written, _ in outcomes) * len(block) / slowest / WRITERS / 1e6

    with ExitStack() as stack, ThreadPoolExecutor(WRITERS) as pool:
        files = [
            stack.enter_context(tempfile.TemporaryFile(dir=directory)).fileno()
            for _ in range(WRITERS)
        ]
        for file in files:
            os.posix_fallocate(file, 0, GIB)
        os.sync()
        room = GIB // len(block)
        fresh = list(pool.map(lambda file: write(file, room, room), files))
        again = list(pool.map(lambda file, did: write(file, did[0], float("inf")), files, fresh))
    return {"fresh_mb_per_s": mb_per_s(fresh), "rewritten_mb_per_s": mb_per_s(again)}
