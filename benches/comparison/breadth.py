"""The rate as queues, connections and broker groups multiply."""

from comparison.groups import Contender
from comparison.run import Run
from harness.waiting import Failure

SIZES = {"usual": 1000, "tenfold": 10_000}
QUEUES_PER_TOPIC = 10
SHARE = 0.6
# By default, long enough for a checkpoint of the tenfold queues and for every held pull's renewal.
QUEUES_SHARE, CONNECTIONS_SHARE = 3, 2


def queues(run: Run, raft: Contender) -> None:
    for repeat in run.repeats:
        for name, size in SIZES.items():
            topics = max(size // run.shrink // QUEUES_PER_TOPIC, 1)
            with run.attempt(f"queues-{name}, repeat {repeat}"), run.fresh(raft) as group:
                figures = run.measure(group, QUEUES_SHARE, topics=topics, queues=QUEUES_PER_TOPIC)
                figures["size"] = topics * QUEUES_PER_TOPIC
                run.record(f"queues-{name}", raft.key, repeat, figures)


def connections(run: Run, raft: Contender) -> None:
    for repeat in run.repeats:
        for name, size in SIZES.items():
            held = min(size // run.shrink, run.most_connections)
            with run.attempt(f"connections-{name}, repeat {repeat}"), run.fresh(raft) as group:
                figures = run.measure(group, CONNECTIONS_SHARE, held_pulls=held) | {"size": held}
                if figures["descriptors"] < held:
                    raise Failure(f"no node had {held} connections open")
                run.record(f"connections-{name}", raft.key, repeat, figures)


def groups(run: Run, raft: Contender) -> None:
    """The same sends in flight, over one group and then two under one name server."""
    for repeat in run.repeats:
        with run.attempt(f"one-group, repeat {repeat}"), run.fresh(raft) as group:
            run.record("one-group", raft.key, repeat, {"rate": run.measure(group, SHARE)["rate"]})
        with (
            run.attempt(f"two-groups, repeat {repeat}"),
            run.fresh(raft) as first,
            run.fresh(raft, beside=first) as second,
        ):
            rate = run.measure(first, SHARE)["rate"]
            logs = [group.runtime_figure("commitLogMaxOffset") for group in (first, second)]
            figures = {"rate": rate, "smaller_share": min(logs) / sum(logs)}
            if figures["smaller_share"] < 0.1:
                raise Failure(f"the groups did not share the load: their logs hold {logs} bytes")
            run.record("two-groups", raft.key, repeat, figures)
