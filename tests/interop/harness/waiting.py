"""Waiting on a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Failure(Exception):
    """A cluster or a client did not do what was expected of it."""


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 90) -> T:
    """Polls until `probe` gives a true value. A server that is down or refuses means not yet."""
    deadline = time.monotonic() + seconds
    cause = ""
    while time.monotonic() < deadline:
        try:
            if found := probe():
                return found
            cause = ""
        except OSError as error:
            cause = f": {error}"
        time.sleep(0.1)
    raise Failure(f"waited {seconds:.0f} s for {what}{cause}")
