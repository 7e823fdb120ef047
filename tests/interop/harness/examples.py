"""The programs in examples/java, checked against the pages in docs/messages that link to them.

A page's `java` blocks must occur in its example, and its `text` block is the example's output.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import client, cluster, tools
from harness.program import JVM_OPTIONS
from harness.waiting import Failure

SOURCES = tools.ROOT / "examples" / "java"
PAGES = tools.ROOT / "docs" / "messages"
SECONDS = 120


@dataclass(frozen=True)
class Example:
    page: str
    main_class: str
    class_path: str
    output: str
    name: str = "example"

    def check(self, home: Path, topic: str) -> None:
        java = tools.java_command(self.class_path, home, *JVM_OPTIONS)
        command = [*java, self.main_class, cluster.NAMESRV, topic]
        lines: list[str] = []
        client.run(command, home, _refuse, SECONDS, lines.append)
        printed = "".join(lines)
        if printed != self.output:
            raise Failure(f"{self.page}.md shows {self.output!r}, but it printed {printed!r}")


def build() -> list[Example]:
    class_path = tools.build_java(SOURCES, tools.JAVA_CLIENTS[-1])
    return [_read(source, class_path) for source in sorted(SOURCES.glob("*.java"))]


def _read(source: Path, class_path: str) -> Example:
    link = f"(../../examples/java/{source.name})"
    pages = [page for page in PAGES.glob("*.md") if link in page.read_text()]
    if len(pages) != 1:
        raise Failure(f"{len(pages)} pages link to {source.name}; one should")
    page = pages[0]
    for snippet in blocks(page, "java"):
        if " ".join(snippet.split()) not in _words(source):
            raise Failure(f"{page.name} quotes code that {source.name} lacks:\n{snippet}")
    outputs = blocks(page, "text")
    if len(outputs) != 1:
        raise Failure(f"{page.name} should show the output of {source.name} in one text block")
    return Example(page.stem, source.stem, class_path, outputs[0])


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def _words(source: Path) -> str:
    return " ".join(source.read_text().split())


def _refuse(request: list[str]) -> str:
    raise Failure(f"an example has no runner to ask for {request}")
