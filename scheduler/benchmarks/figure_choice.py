"""Chooses the figures that a run keeps, out of all that its reader found."""

import math
from collections import defaultdict
from fnmatch import fnmatchcase

from models.measurement import MOST_FIGURES
from models.policy.benchmarks import Benchmark, Better
from models.values import plain_line
from scheduler.benchmarks.reading import NoResult, Reading
from scheduler.common.text import digest, quoted, some

LONGEST_NAME = 60


def choose_figures(benchmark: Benchmark, reading: Reading) -> dict[str, float]:
    found = reading.figures
    wanted = {reading.usual} if reading.usual and not benchmark.figures else set()
    for pattern in benchmark.figures:
        if not (matches := {name for name in found if fnmatchcase(name, pattern)}):
            there = some([name[:LONGEST_NAME] for name in found], 40) or "none"
            raise NoResult(f"no figure matches {quoted(pattern)}; the output has {there}")
        wanted |= matches
    chosen = {name: value for name, value in found.items() if name in wanted or not wanted}
    for name, value in chosen.items():
        if not 0 < value < math.inf:
            raise NoResult(f"the figure {quoted(name)} is {value:g}, and must be positive and finite")
    return {_safe(name): value for name, value in _folded(chosen, benchmark.better).items()}


def _folded(figures: dict[str, float], better: Better) -> dict[str, float]:
    """While there are too many, the last family `kind/member` gives way to its worst member."""
    families: defaultdict[str, list[str]] = defaultdict(list)
    for name in figures:
        if "/" in name:
            families[name.rpartition("/")[0]].append(name)
    kept, worst = dict(figures), min if better == "higher" else max
    for kind, members in reversed(families.items()):
        if len(kept) > MOST_FIGURES and len(members) > 1:
            kept[f"{kind}/worst"] = worst([kept.pop(name) for name in members])
    if len(kept) > MOST_FIGURES:
        raise NoResult(
            f"there are {len(figures)} figures, and at most {MOST_FIGURES} can be judged; "
            "choose some with `figures` in the policy"
        )
    return kept


def _safe(name: str) -> str:
    """A name that has to change gains a digest, so that two figures never become one."""
    plain = plain_line(name)
    if name and plain == name and len(name) <= LONGEST_NAME:
        return name
    return f"{plain[: LONGEST_NAME - 9]}~{digest(name)[:8]}"
