"""The figures of one run, in a JSON file that is rewritten after every measurement."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, float]
# A figure's values by repeat. Figures of the same repeat were taken close in time.
Series = dict[int, float]


@dataclass(frozen=True)
class Sample:
    case: str
    system: str
    repeat: int
    figures: Figures


@dataclass
class Results:
    setup: dict[str, Any]
    titles: dict[str, str]
    """Each system's full name, by its key."""
    samples: list[Sample] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, file: Path) -> "Results":
        try:
            saved = json.loads(file.read_text())
            return cls(**saved | {"samples": [Sample(**each) for each in saved["samples"]]})
        except (ValueError, KeyError, TypeError) as fault:
            raise SystemExit(f"error: {file} holds no results of this program: {fault}") from None

    def save(self, file: Path) -> None:
        draft = file.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self), indent=1, default=str) + "\n")
        draft.replace(file)

    def series(self, case: str, system: str, figure: str) -> Series:
        return {
            sample.repeat: sample.figures[figure]
            for sample in self.samples
            if (sample.case, sample.system) == (case, system) and figure in sample.figures
        }
