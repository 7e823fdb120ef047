"""Draws throughput.svg and latency.svg beside a file of results: python -m comparison.plots FILE"""

import statistics
import sys
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from comparison.results import Results, Series

# Blues for keelmq and warm colours for RocketMQ; the markers tell them apart without colour.
STYLES = {
    "raft": ("#0b5cad", "o"),
    "classic": ("#56b4e9", "s"),
    "dledger": ("#c8500a", "^"),
    "apache-classic": ("#e69f00", "v"),
    "controller": ("#8c6d5a", "D"),
}
RATES = {"stock": "Stock Java producer", "bench": "keelmq bench", "backlog": "Reading a backlog"}
LATENCIES = {
    "single": ("", "Send, one in flight"),
    "latency": ("consume_", "Send to consume"),
    "stock": ("", "Stock producer, 1,024 in flight"),
}
PERCENTILES = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9"}


def summary(series: Series) -> tuple[float, float, float]:
    """The median, and how far the values reach below and above it."""
    median = statistics.median(series.values())
    return median, median - min(series.values()), max(series.values()) - median


def draw_rates(axes: Axes, results: Results, case: str, systems: list[str]) -> None:
    for row, system in enumerate(systems):
        if series := results.series(case, system, "rate"):
            median, below, above = summary(series)
            axes.barh(row, median, xerr=[[below], [above]], color=STYLES[system][0], capsize=2)
            end = (median + above, row)
            axes.annotate(f"{median:,.0f}", end, (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(systems)), [results.titles[system] for system in systems])
    axes.set_ylim(len(systems) - 0.5, -0.5)
    axes.margins(x=0.35)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(title=RATES[case], xlabel="Messages a second")


def draw_latencies(axes: Axes, results: Results, case: str, systems: list[str]) -> None:
    prefix, title = LATENCIES[case]
    for system in systems:
        points = [results.series(case, system, f"{prefix}{name}_ms") for name in PERCENTILES]
        if all(points):
            medians, below, above = zip(*map(summary, points), strict=True)
            colour, marker = STYLES[system]
            axes.errorbar(
                # Side by side, so that the whiskers do not hide each other.
                [place + (systems.index(system) - 2) * 0.04 for place in range(len(points))],
                medians,
                [below, above],
                color=colour,
                marker=marker,
                markersize=4,
                elinewidth=0.7,
                label=results.titles[system],
            )
    if case == "latency":
        # A system that falls behind does not reach the rate that was offered.
        reached = (results.series(case, system, "rate") for system in systems)
        offered = max(summary(series)[0] for series in reached if series)
        title += f", {round(offered, -2):,.0f} a second"
    axes.set(title=title, yscale="log", ylabel="Milliseconds")
    axes.set_xticks(range(len(PERCENTILES)), list(PERCENTILES.values()))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="y", color="#e4e4e4")


def draw(results: Results, directory: Path) -> None:
    taken = {sample.case for sample in results.samples}
    systems = [system for system in STYLES if system in results.titles]
    if cases := [case for case in RATES if case in taken]:
        figure = Figure((2 + 2.7 * len(cases), 2.6), layout="constrained")
        panels = figure.subplots(1, len(cases), sharey=True, squeeze=False)[0]
        for axes, case in zip(panels, cases, strict=True):
            draw_rates(axes, results, case, systems)
        save(figure, directory / "throughput.svg")
    if cases := [case for case in LATENCIES if case in taken]:
        figure = Figure((10, 3.5), layout="constrained")
        panels = figure.subplots(1, len(cases), squeeze=False)[0]
        for axes, case in zip(panels, cases, strict=True):
            draw_latencies(axes, results, case, systems)
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
        save(figure, directory / "latency.svg")


def save(figure: Figure, file: Path) -> None:
    figure.savefig(file, metadata={"Date": None})
    print(f"Drew {file}")


if __name__ == "__main__":
    # Text stays text, and the same results give the same bytes.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "keelmq", "font.size": 9})
    matplotlib.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    draw(Results.load(Path(sys.argv[1])), Path(sys.argv[1]).parent)
