"""An act is one cluster, with its settings, and the scenarios that run against it."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import access, client, cluster, sandbox, tls, tools
from harness.examples import Example
from harness.program import Program
from harness.stagehand import QUEUES, Stagehand
from harness.systems import System
from harness.waiting import Failure

PROGRAM_SECONDS = 300
EXAMPLES_AT_ONCE = 3


@dataclass(frozen=True)
class Act:
    settings: Mapping[str, str] = field(default_factory=dict)
    together: bool = True
    """All at once, in one process for each client. Otherwise in turn, in a process each."""
    creates_topics: bool = True
    prepare: Callable[[System, list[str], Path], System] = lambda system, _topics, _home: system
    """Adapts the system to the scenarios' topics, with a directory for its files."""


# The scenarios know these times and limits.
EVERY_KIND = {
    "messageDelayLevel": "1s 2s 1s 2s 3s 6s",
    "timerMaxDelaySec": "3600",
    "recallMessageEnable": "true",
    "transactionTimeOut": "1000",
    "transactionCheckInterval": "1000",
    "enablePropertyFilter": "true",
    "enableLmq": "true",
    "enableMultiDispatch": "true",
    "traceTopicEnable": "true",
}

ACTS = {
    "basics": Act(),
    # Each of these stops a node, or sets something for a whole JVM.
    "solo": Act(together=False),
    "standby": Act({"standbyRoutes": "true"}, together=False, creates_topics=False),
    # Go's scenario needs two queues, and its sends ask for four whatever the producer's option.
    "standby-go": Act(
        {"standbyRoutes": "true", "defaultTopicQueueNums": "2"},
        together=False,
        creates_topics=False,
    ),
    "kinds": Act(EVERY_KIND),
    # SQL filters and recall are off by default.
    "restricted": Act({"rejectTransactionMessage": "true"}),
    "tls": Act(prepare=tls.encrypt),
    access.ACT: Act(EVERY_KIND | {"messageDelayLevel": "1s"}, prepare=access.protect),
    # The tools must read messages even where groups are not created on first use.
    "mqadmin": Act({"traceTopicEnable": "true", "autoCreateSubscriptionGroup": "false"}),
    # One kill serves all, so a transaction stays open for as long as the slowest takes to be ready.
    "failover": Act(EVERY_KIND | {"transactionCheckMax": "1000"}),
}


@dataclass(frozen=True)
class Scenario:
    act: str
    name: str
    program: Program | Example

    @property
    def topic(self) -> str:
        return f"{topic_prefix(self.program)}-{self.name}"


def topic_prefix(program: Program | Example) -> str:
    return program.name.replace(".", "_")


def perform(system: System, name: str, scenarios: list[Scenario]) -> None:
    """Runs scenarios of one act on a fresh cluster. If any fails, keeps the logs and raises."""
    act, topics = ACTS[name], [scenario.topic for scenario in scenarios]
    with (
        sandbox.scratch(tools.OUTPUT) as logs,
        cluster.running(
            act.prepare(system.with_settings(act.settings), topics, logs), logs
        ) as group,
    ):
        group.warm_up()
        print(f"{name}: {len(scenarios)} scenarios against {system.name}", flush=True)
        casts = [scenarios] if act.together else [[scenario] for scenario in scenarios]
        failed = sum(Performance(group, cast, logs).run(act) for cast in casts)
        print(f"{len(scenarios) - failed} passed, {failed} failed", flush=True)
        if failed:
            raise Failure(f"{failed} of {name} failed")


class Performance:
    """Scenarios that run at the same time."""

    def __init__(self, group: cluster.Cluster, cast: list[Scenario], logs: Path) -> None:
        self._group = group
        self._cast = {scenario.topic: scenario for scenario in cast}
        self._logs = logs
        self._stagehand = Stagehand(group, self._cast, self._report)
        self._example_turns = threading.Semaphore(EXAMPLES_AT_ONCE)
        # Examples have the clients' short time-outs, so they wait until the first rush is over.
        self._rush = sum(isinstance(scenario.program, Program) for scenario in cast) // 2
        self._calm = threading.Event()
        if self._rush == 0:
            self._calm.set()
        self._started = time.monotonic()
        self._failed = 0
        self._stopping = False

    def run(self, act: Act) -> int:
        """Returns how many failed."""
        self._group.await_whole_group()
        if act.creates_topics:
            for topic in self._cast:
                self._group.create_topic(topic, QUEUES)
        parts: dict[Program | Example, list[Scenario]] = {}
        for scenario in self._cast.values():
            parts.setdefault(scenario.program, []).append(scenario)
        with ThreadPoolExecutor(len(parts)) as pool:
            try:
                list(pool.map(self._run_part, parts.values()))
            finally:
                self._stopping = True
                self._calm.set()
                client.abort()
        self._stagehand.restore()
        return self._failed

    def _run_part(self, part: list[Scenario]) -> None:
        """Runs one process. Whatever it leaves without an outcome has failed."""
        program = part[0].program
        home = self._logs / (part[0].topic if len(part) == 1 else program.name)
        home.mkdir()
        reason = "the client exited before the end of the scenario"
        try:
            if isinstance(program, Example):
                self._calm.wait()
                with self._example_turns:
                    if not self._stopping:
                        program.check(home, part[0].topic)
                        self._stagehand.conclude(part[0].topic, None)
            else:
                prefix = topic_prefix(program)
                names = [scenario.name for scenario in part]
                command = [*program.command(home), cluster.NAMESRV, prefix, *names]
                client.run(command, home, partial(self._serve, prefix), PROGRAM_SECONDS)
        except (Failure, OSError) as error:
            reason = str(error)
        for scenario in part:
            self._stagehand.conclude(scenario.topic, reason)

    def _serve(self, prefix: str, request: list[str]) -> str:
        """A request starts with its scenario's name. One that fails costs only that scenario."""
        topic = f"{prefix}-{request[0]}"
        try:
            return self._stagehand.serve(topic, request[1:])
        except (Failure, OSError) as error:
            self._stagehand.conclude(topic, str(error))
            return "failed"

    def _report(self, topic: str, reason: str | None) -> None:
        scenario = self._cast[topic]
        took = time.monotonic() - self._started
        verdict = "ok" if reason is None else "FAILED"
        line = f"{verdict:6} {scenario.program.name:10} {scenario.name:22} {took:5.1f} s"
        print(line if reason is None else f"{line}  {reason}", flush=True)
        self._failed += reason is not None
        self._rush -= 1
        if self._rush <= 0:
            self._calm.set()
