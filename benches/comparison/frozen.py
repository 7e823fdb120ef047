"""An Apache group that is started and warmed once, and is frozen outside its turns."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from comparison.groups import PATIENT_BROKER, Contender, Group
from comparison.run import Run
from harness.waiting import Failure, wait_for


@dataclass(frozen=True)
class Frozen:
    run: Run
    group: Group
    leader_port: int
    """Only this node's JVM is warm as a leader."""

    @contextmanager
    def turn(self) -> Iterator[Group]:
        run, group = self.run, self.group
        run.require_space(run.seconds)
        os.sync()
        group.thaw()
        try:
            # Overdue timers fire now, and may start an election.
            time.sleep(1)
            group.await_whole_group()
            wait_for(
                "the warm leader to lead and take sends",
                lambda: group.leader().port == self.leader_port and group.send_one("warm-up"),
            )
            before = len(run.results.samples)
            yield group
            if group.leader().port != self.leader_port:
                del run.results.samples[before:]
                raise Failure("the leader changed during this turn, so its figures are left out")
        finally:
            group.freeze()


@contextmanager
def warmed(run: Run, peer: Contender, slot: int, warm: Callable[[Group], None]) -> Iterator[Frozen]:
    run.note(f"starting {peer.title}")
    peer = peer.with_settings(PATIENT_BROKER | {"preferredLeaderId": "n0"})
    with Group(peer, run.home(peer.key), slot).running() as group:
        run.note(f"warming {peer.title}")
        warm(group)
        frozen = Frozen(run, group, group.leader().port)
        group.freeze()
        yield frozen


@contextmanager
def forgiving(run: Run) -> Iterator[None]:
    """A cold JVM may acknowledge nothing for seconds, which is no reason to leave it out."""
    try:
        yield
    except Failure as fault:
        run.note(f"while warming: {fault}")
