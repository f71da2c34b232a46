"""Benchmarks' results, as a table with a bar for each, and as a plot of every run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cli.views.tables import Table
from models.measurement import BenchmarkResult

_HALF_BAR = 8
# Noise must not fill the plot and look like a finding.
_NARROWEST = 0.05
_MOST_PLOTTED = 200
_TESTS_VERDICTS = ("good", "slow", "undecided", "open")
_TONES = {"regressed": "bad", "slow": "bad", "passed": "good", "good": "good"}


@dataclass(frozen=True)
class PlotRow:
    label: str
    tone: str
    before: list[float]
    """Where its runs stand, in percent of the width."""
    after: list[float]
    text: str


@dataclass(frozen=True)
class Plot:
    title: str
    legend: str
    ticks: list[tuple[float, str]]
    rows: list[PlotRow]


def results_table(results: Sequence[BenchmarkResult], *, bars: bool = True) -> Table:
    scale = max([_NARROWEST, *(abs(each.loss or 0) for each in results)])
    header = [
        "Node",
        "Benchmark",
        *(("Usual", "Result") if _is_test(results) else ("Before", "After")),
        "Change",
    ]
    rows = [
        [
            each.node + (f" with {', '.join(each.partners)}" if each.partners else ""),
            " ".join(filter(None, [each.benchmark, each.figure])),
            *(_figure(each.before), _figure(each.after), _change(each)),
            *([_bar(each.loss, scale)] if bars else []),
            verdict_in_words(each),
        ]
        for each in results
    ]
    tally = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(each.verdict for each in results).items()
    )
    return Table(f"Benchmarks: {tally}", [*header, *(["   Worse|Better"] if bars else []), "Verdict"], rows)


def verdict_in_words(result: BenchmarkResult) -> str:
    return result.verdict + (f": {result.reason}" if result.reason and result.verdict != "passed" else "")


def plots(results: Sequence[BenchmarkResult]) -> list[Plot]:
    """One for each benchmark. A run is drawn against the node's figure before, or the usual one in a test."""
    drawn = [each for each in results if each.before]
    return [
        _plot(name, [each for each in drawn if each.benchmark == name])
        for name in sorted({each.benchmark for each in drawn})
    ]


def _plot(name: str, results: list[BenchmarkResult]) -> Plot:
    shown = results[:_MOST_PLOTTED]

    def shares(result: BenchmarkResult, runs: list[float]) -> list[float]:
        return [run / (result.before or run) - 1 for run in runs]

    scale = max(
        [_NARROWEST, *(abs(x) for each in shown for x in shares(each, each.runs_before + each.runs_after))]
    )

    def left(share: float) -> float:
        return round(50 + 45 * share / scale, 2)

    rows = [
        PlotRow(
            each.node,
            _TONES.get(each.verdict, "busy"),
            [*map(left, shares(each, each.runs_before))],
            [*map(left, shares(each, each.runs_after))],
            f"{_change(each)} {each.verdict}".removeprefix("- "),
        )
        for each in shown
    ]
    legend = (
        "each dot is a run, against the usual figure"
        if _is_test(shown)
        else "a ring is a run before, and a dot a run after"
    )
    more = f"; the worst {len(shown)} of {len(results)} nodes" if len(shown) < len(results) else ""
    ticks = [(left(scale * part), f"{scale * part:+.1%}" if part else "0") for part in (-1, -0.5, 0, 0.5, 1)]
    return Plot(name, legend + _direction(shown) + more, ticks, rows)


def _direction(results: Sequence[BenchmarkResult]) -> str:
    """A benchmark may measure a rate or a time."""
    for each in results:
        if each.loss and each.before and each.after:
            return f"; {'left' if (each.loss > 0) == (each.after < each.before) else 'right'} is worse"
    return ""


def _is_test(results: Sequence[BenchmarkResult]) -> bool:
    return any(each.verdict in _TESTS_VERDICTS for each in results)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:.4g}"


def _change(result: BenchmarkResult) -> str:
    return f"{result.after / result.before - 1:+z.1%}" if result.before and result.after else "-"


def _bar(loss: float | None, scale: float) -> str:
    blocks = "#" * round(abs(loss or 0) / scale * _HALF_BAR)
    worse, better = (blocks, "") if loss and loss > 0 else ("", blocks)
    return f"{worse:.>{_HALF_BAR}}|{better:.<{_HALF_BAR}}"
