"""The results as Markdown tables: the figures of each case, and then the targets."""

import statistics

from comparison.results import Results, Series
from comparison.targets import targets

WARM_COMPILING_PERCENT = 10
# Figures that are not listed here are in the JSON only.
HEADINGS = {
    "size": "Size",
    "log_gib": "Log, GiB",
    "seconds": "Seconds",
    "read_mib": "Read from disk, MiB",
    "rate": "Messages a second",
    "mb_per_s": "MB/s",
    "fresh_mb_per_s": "Fresh blocks, MB/s per writer",
    "rewritten_mb_per_s": "Rewritten blocks, MB/s per writer",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "one_in_flight_p50_ms": "One in flight: p50, ms",
    "consume_p50_ms": "To consumer: p50, ms",
    "consume_p99_ms": "To consumer: p99, ms",
    "replay_mb_per_s": "Replay, MB/s",
    "cpu_us": "CPU, µs a message",
    "load_cpu_us": "The client's",
    "anon_mib": "Memory, MiB",
    "descriptors": "Descriptors",
    "smaller_share": "Smaller group's share",
    "failed": "Failed",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(series: Series) -> str:
    if not series:
        return ""
    values = series.values()
    least, median, most = map(number, (min(values), statistics.median(values), max(values)))
    return median if least == most else f"{median} ({least}-{most})"


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in ruled)


def figure_tables(results: Results) -> list[str]:
    """Cases that have the same figures share a table."""
    shapes: dict[tuple[str, ...], dict[str, dict[str, None]]] = {}
    for sample in results.samples:
        names = tuple(name for name in HEADINGS if name in sample.figures)
        shapes.setdefault(names, {}).setdefault(sample.case, {})[sample.system] = None
    tables = []
    for names, cases in shapes.items():
        rows = [["Case", "System", *(HEADINGS[name] for name in names)]]
        for case, systems in cases.items():
            for system in systems:
                cells = (spread(results.series(case, system, name)) for name in names)
                rows.append([case, results.titles.get(system, system), *cells])
        tables.append(table(rows))
    return tables


def render(results: Results) -> str:
    every = targets(results)
    rows = [["Measure", "Median (least-most)", "Target", ""]]
    for target in every:
        if target.values:
            rule = f"{target.rule} {number(target.bound)}" if target.rule else ""
            rows.append([target.name, spread(target.values), rule, target.verdict()])
    notes = [
        f"Warning: {sample.case}, {sample.system}, repeat {sample.repeat}: {name} = {count:.0f}"
        for sample in results.samples
        for name in ("failed", "leader_changes")
        if (count := sample.figures.get(name))
    ]
    notes += [
        f"Warning: {sample.case}, {sample.system}, repeat {sample.repeat}: "
        f"not warm, as compiling took {percent:.0f}% of the JVMs' CPU"
        for sample in results.samples
        if (percent := sample.figures.get("compiling_percent", 0)) > WARM_COMPILING_PERCENT
    ]
    if (shrink := results.setup["shrink"]) != 1:
        notes.append(f"Warning: sizes were divided by {shrink}")
    if unmeasured := sum(not target.values for target in every):
        notes.append(f"{unmeasured} of {len(every)} measures were not taken in this run.")
    notes += [f"FAILED {error}" for error in results.errors]
    return "\n".join([*figure_tables(results), table(rows), *notes])
