"""Judges one run against what healthy nodes with the same GPUs reach."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from models.measurement import Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.tally import by_figure

# Slow nodes are retested, and each spoils its pairs, so healthy results can be as rare as this.
_HEALTHY_ONE_IN = 5
_HEALTHY_PAIR_ONE_IN = 10


def usual_figures(
    benchmark: Benchmark, runs: Collection[Run], earlier: Collection[Run] = ()
) -> dict[str, float]:
    """By figure, what a healthy node or pair reaches. The `earlier` runs reveal a fleet that has slowed."""
    best = max if benchmark.better == "higher" else min
    usual = _levels(benchmark, runs)
    for figure, level in _levels(benchmark, earlier).items():
        usual[figure] = best(level, usual.get(figure, level))
    for figure in usual:
        # The longest pattern says the most about a figure.
        if patterns := [(len(each), each) for each in benchmark.expected if fnmatchcase(figure, each)]:
            usual[figure] = benchmark.expected[max(patterns)[1]]
    named = {
        name: level
        for name, level in benchmark.expected.items()
        if name in usual or set(name).isdisjoint("*?[")
    }
    return dict(sorted((usual | named).items()))


def shortfall(benchmark: Benchmark, run: Run, usual: Mapping[str, float]) -> str | None:
    """The evidence against a run, which is its failure or its worst figure. None if it passed."""
    if run.failure is not None:
        return run.failure or "the program reported a failure"
    figures = run.figures or {}
    losses = [
        (_loss(benchmark, value, usual[name]), name) for name, value in figures.items() if name in usual
    ]
    loss, name = max(losses, default=(0.0, ""))
    if loss <= benchmark.peer_tolerance:
        return None
    side = "short of" if benchmark.better == "higher" else "over"
    percent = _number(round(loss * 100, 1))
    return f"{name} is {_number(figures[name])}, {percent}% {side} the usual {_number(usual[name])}"


def _loss(benchmark: Benchmark, value: float, level: float) -> float:
    return (level - value if benchmark.better == "higher" else value - level) / level


def _levels(benchmark: Benchmark, runs: Collection[Run]) -> dict[str, float]:
    return {figure: _level(benchmark, each) for figure, each in by_figure(runs).items()}


def _level(benchmark: Benchmark, values: list[float]) -> float:
    """The median of the values that are not slow beside one of the better ones."""
    ranked = sorted(values, reverse=benchmark.better == "higher")
    # The very best may be a freak, so it is trusted only among a few results.
    anchor = ranked[(len(ranked) + 1) // (_HEALTHY_ONE_IN if benchmark.nodes == 1 else _HEALTHY_PAIR_ONE_IN)]
    healthy = [value for value in ranked if _loss(benchmark, value, anchor) <= benchmark.peer_tolerance]
    return healthy[len(healthy) // 2]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"
