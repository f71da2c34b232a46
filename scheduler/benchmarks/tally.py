"""Sorts runs into those with a result, those that failed and those that say nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from models.measurement import Run


class Tally(NamedTuple):
    results: list[dict[str, float]]
    failures: list[str]
    problems: list[str]

    def values(self, figure: str) -> list[float]:
        return [result[figure] for result in self.results]


def usual_figures(runs: Sequence[Run]) -> list[str]:
    """Those that at least half of the results have, or all of them if the results agree on none."""
    results = [run.figures for run in runs if run.figures]
    counts = Counter(figure for result in results for figure in result)
    return sorted([figure for figure, count in counts.items() if 2 * count >= len(results)] or counts)


def tally(runs: Sequence[Run], figures: Sequence[str]) -> Tally:
    """A run that lacks one of the figures has no result, since the missing one may be the bad one."""
    found = Tally([], [], [])
    for run in runs:
        if run.failure is not None:
            found.failures.append(run.failure)
        elif run.problem is not None or run.figures is None:
            found.problems.append(run.problem or "nothing was read")
        elif missing := [figure for figure in figures if figure not in run.figures]:
            found.problems.append(f"{missing[0]} is missing")
        else:
            found.results.append(run.figures)
    return found


def by_figure(runs: Iterable[Run]) -> dict[str, list[float]]:
    values: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        for figure, value in (run.figures or {}).items():
            values[figure].append(value)
    return dict(values)
