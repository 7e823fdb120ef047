"""The rate with a delay between replicas. A relay adds it; the baseline has none."""

import subprocess
from pathlib import Path

from comparison.groups import Contender
from comparison.run import Run
from harness.cluster import RAFT_PORTS
from harness.waiting import Failure

# The first shows what the relay itself costs, as it shares the cores.
ROUND_TRIPS_MILLIS = (0, 2, 4)


def measure(run: Run, raft: Contender, relay_binary: Path) -> None:
    # Nodes listen on their bindAddress, and dial the relay's.
    peers = ";".join(f"n{node}-127.0.0.2:{port}" for node, port in enumerate(RAFT_PORTS))
    relayed = raft.with_settings({"dLegerPeers": peers})
    command = [str(relay_binary), *map(str, RAFT_PORTS)]
    # The relay exits when its input is closed.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as relay:
        assert relay.stdin and relay.stdout
        for repeat in run.repeats:
            with run.attempt(f"loopback, repeat {repeat}"), run.fresh(raft) as group:
                run.record("loopback", raft.key, repeat, run.measure(group, 0.5))
            for millis in ROUND_TRIPS_MILLIS:
                print(f"{millis / 2}ms", file=relay.stdin, flush=True)
                if not relay.stdout.readline():
                    raise Failure("the relay has exited")
                case = f"round-trip-{millis}-ms"
                with run.attempt(f"{case}, repeat {repeat}"), run.fresh(relayed) as group:
                    alone = run.bench(group, in_flight=1, seconds=run.seconds / 16)
                    if (p50 := alone["send"]["latency_ms"]["p50"]) < millis:
                        raise Failure(f"a send took {p50} ms, so replication was not delayed")
                    figures = run.measure(group, 0.5) | {"one_in_flight_p50_ms": p50}
                    run.record(case, raft.key, repeat, figures)
