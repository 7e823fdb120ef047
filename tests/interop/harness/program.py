"""A program of ours, built against one released client."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import tools

CLIENTS = [*(f"java-{version}" for version in tools.JAVA_CLIENTS), "go"]
QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
JVM_OPTIONS = ("-Xmx512m", *QUICK_START)


@dataclass(frozen=True)
class Program:
    name: str
    command: Callable[[Path], list[str]]
    """The command line, given the directory that the program may write to."""

    @classmethod
    def build(cls, name: str, sources: Path, main_class: str) -> "Program":
        """`name` is one of `CLIENTS`; `sources` holds the directories `java` and `go`."""
        if name == "go":
            binary = tools.build_go(sources / "go")
            return cls(name, lambda _home: [str(binary)])
        class_path = tools.build_java(sources / "java", name.removeprefix("java-"))
        return cls(
            name, lambda home: [*tools.java_command(class_path, home, *JVM_OPTIONS), main_class]
        )
