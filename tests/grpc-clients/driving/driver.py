"""Talks to a driver: a process that makes one library's clients do as they are told.

Every line is encoded like a URL's query, and the driver starts its own with `@`. A call has a
number in `call` and an operation in `op`; clients.py has the operations and their fields. Calls
run side by side, and each gets a reply with its number and its results or `error`.

When a library calls a listener or a transaction checker, the driver sends a `question` with the
`client` and the `message`. The operation `answer` gives the verdict.

The Python client probes a public address, so call `sandbox.leave_host_network` first.
"""

import itertools
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlencode

from harness import client
from harness.program import Program
from harness.waiting import Failure

CALL_SECONDS = 90


class Refused(Failure):
    """The library reported an error."""


class Form:
    def __init__(self, encoded: str) -> None:
        self._fields = parse_qs(encoded)

    def __getitem__(self, name: str) -> str:
        return self._fields.get(name, [""])[0]

    def all(self, name: str) -> list[str]:
        return self._fields.get(name, [])


class Driver:
    def __init__(self, program: Program, home: Path) -> None:
        self.name = program.name
        self.judges: dict[str, Callable[[Form], str]] = {}
        """By client: what answers its questions."""
        self._numbers = map(str, itertools.count())
        self._replies: dict[str, Future[Form]] = {}
        self._writing = threading.Lock()
        self._ended = False
        home.mkdir(parents=True, exist_ok=True)
        self._log = (home / "output.log").open("a", buffering=1)
        self._process = subprocess.Popen(
            program.command(home),
            cwd=home,
            env=client.environment(home),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def new_name(self) -> str:
        return f"client-{next(self._numbers)}"

    def call(self, op: str, **fields: object) -> Form:
        """Fields that are empty, false or zero are left out. A list repeats its field."""
        number, reply = next(self._numbers), Future[Form]()
        given = {name: value for name, value in fields.items() if value}
        line = urlencode({"call": number, "op": op, **given}, doseq=True)
        with self._writing:
            if self._ended:
                raise Failure(f"the {self.name} driver has exited")
            self._replies[number] = reply
            with suppress(BrokenPipeError):
                print(line, file=self._process.stdin, flush=True)
        try:
            results = reply.result(CALL_SECONDS)
        except TimeoutError:
            raise Failure(f"{op} did not return within {CALL_SECONDS} s") from None
        if errors := results.all("error"):
            raise Refused(f"{op}: {' '.join(': '.join(errors).split())}")
        return results

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._log.close()

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if not line.startswith("@"):
                self._log.write(line)
            elif (form := Form(line[1:].strip()))["question"]:
                threading.Thread(target=self._answer, args=(form,), daemon=True).start()
            else:
                self._replies.pop(form["call"]).set_result(form)
        with self._writing:
            self._ended = True
        for reply in self._replies.values():
            reply.set_exception(Failure(f"the {self.name} driver has exited"))

    def _answer(self, question: Form) -> None:
        verdict = self.judges[question["client"]](Form(question["message"]))
        # Whoever waits for this client learns of the driver's end in their own way.
        with suppress(Failure):
            self.call("answer", question=question["question"], verdict=verdict)


@contextmanager
def running(program: Program, home: Path) -> Iterator[Driver]:
    driver = Driver(program, home)
    try:
        yield driver
    finally:
        driver.stop()
