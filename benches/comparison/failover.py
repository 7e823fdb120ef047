"""From kill -9 of the leader to the acknowledgement of a stock producer's next send."""

from comparison import loads
from comparison.groups import Contender, Group
from comparison.run import Run
from harness import client
from harness.cluster import Server
from harness.waiting import Failure

# How often the client reads routes, in milliseconds. By default it does so every 30 s.
PARTS = {"failover": 20, "default-client": None}
SYSTEMS = ("raft", "dledger")
TOPIC = "failover"


def measure(run: Run, part: str, contender: Contender, class_path: str) -> None:
    with run.fresh(contender) as group:
        group.create_topic(TOPIC, loads.QUEUES)
        for repeat in run.repeats:
            victim, seconds = gap(run, group, class_path, PARTS[part])
            run.record(part, contender.key, repeat, {"seconds": seconds})
            if repeat != run.repeats[-1]:
                group.rejoin(victim, TOPIC, loads.QUEUES)


def gap(run: Run, group: Group, class_path: str, poll_millis: int | None) -> tuple[Server, float]:
    group.await_ready_for_failover(TOPIC)
    victims: list[Server] = []
    gaps: list[float] = []

    def serve(request: list[str]) -> str:
        match request:
            case ["leader-pid"]:
                victims.append(group.leader())
                return str(victims[0].process.pid)
            case ["gap", seconds]:
                gaps.append(float(seconds))
                return "done"
        raise Failure(f"unexpected request {request}")

    home = run.home("client")
    options = [] if poll_millis is None else [f"-DpollMillis={poll_millis}"]
    java = loads.java_command(class_path, home, *options)
    client.run([*java, "Gap", group.namesrv, TOPIC, str(loads.BODY_BYTES)], home, serve, 300)
    victims[0].process.wait()
    return victims[0], gaps[0]
