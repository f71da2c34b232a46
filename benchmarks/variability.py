"""Injects slowdowns into real GPUs' repeated runs, and counts what is caught and what is a false alarm."""

import argparse
import math
import random
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks.variability_runs import FEWEST_RUNS, Gpu, borrowed, halves, read_gpus, stretches
from models.measurement import Measurement, Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.comparison import baseline_wanted, compare
from scheduler.benchmarks.fleet_loss import fleet_loss
from scheduler.benchmarks.shift import percent

DEFAULTS = Benchmark.model_validate(
    {"job": {"template": {"spec": {"containers": [{"name": "benchmark"}]}}}, "better": "lower"}
)
AT = datetime(2027, 1, 4, tzinfo=UTC)
CANARIES = 3
FLEET = 100
# Thresholds are fitted to pause at most 1% of rollouts with three canaries.
FITTED_ALARMS = 0.01 / CANARIES
LOSSES = [each / 100 for each in (0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10, 15, 20, 30, 50, 100, 200, 400)]

Node = list[list[float]]
"""The stretches of one GPU's runs."""
Rule = Callable[[Sequence[float], float], bool]
"""Whether a stretch pauses the rollout, when this loss is injected after the change."""
Judged = list[tuple[Rule, Node]]
"""Each node has its own rule, because a rule is fitted on the half that the node is not in."""


@cache
def policy(most: int) -> Benchmark:
    """The defaults, cut down to the runs that a GPU has."""
    return DEFAULTS.model_copy(update={"runs": min(DEFAULTS.runs, most), "max_runs": most})


def measure(times: Sequence[float], loss: float) -> Measurement:
    """Takes runs in order as the engine does, so no run is on both sides."""
    benchmark = policy(len(times) // 2)
    left = iter(times)
    before: list[Run] = []
    after: list[Run] = []
    while baseline_wanted(benchmark, before):
        before.append(Run(figures={"time": next(left)}))
    while (comparison := compare(benchmark, before, after)).verdict == "doubtful":
        after.append(Run(figures={"time": next(left) * (1 + loss)}))
    return Measurement(benchmark="b", token="t", at=AT, before=before, runs=after, comparison=comparison)


def gpurefit(times: Sequence[float], loss: float) -> bool:
    """An inconclusive result counts as an alarm, because it pauses the rollout too."""
    comparison = measure(times, loss).comparison
    return comparison is None or comparison.verdict != "passed"


def threshold(reference: float | None, most: float, times: Sequence[float], loss: float) -> bool:
    """The median of three runs after, against a reference or else the median of three before."""
    runs = min(DEFAULTS.runs, len(times) // 2)
    return median(times[runs : 2 * runs]) * (1 + loss) > (reference or median(times[:runs])) * (1 + most)


def rate(judged: Judged, loss: float) -> float:
    """Every node weighs the same, however many runs it has."""
    return fmean(fmean(pauses(times, loss) for times in node) for pauses, node in judged)


def fitted(reference: float | None, nodes: Sequence[Node]) -> float:
    """The tightest threshold with few enough false alarms on these nodes."""
    most = 0.005
    while rate([(partial(threshold, reference, most), node) for node in nodes], 0) > FITTED_ALARMS:
        most *= 1.1
    return most


def baselines(one: Sequence[Node], other: Sequence[Node]) -> Iterator[tuple[str, Judged]]:
    """Each half is judged by the fleet's median, and by the thresholds, of the other half."""
    for name, by_fleet in (("Own runs", False), ("The fleet's median", True)):
        fixed: Judged = []
        tuned: Judged = []
        limits = []
        for fit, held in ((one, other), (other, one)):
            reference = median(median(node[0]) for node in fit) if by_fleet else None
            limits.append(fitted(reference, fit))
            fixed += [(partial(threshold, reference, 0.05), node) for node in held]
            tuned += [(partial(threshold, reference, limits[-1]), node) for node in held]
        yield f"{name}, fixed 5%", fixed
        yield f"{name}, fitted: {' and '.join(map(percent, limits))}", tuned


def fleet_alarms(nodes: Sequence[Node], rollouts: int, loss: float) -> float:
    """Without a loss it looks after every node, which is the worst case. With one, only at the end."""
    measured = [[measure(times, loss) for times in node] for node in nodes]
    chance, alarms = random.Random(0), 0
    for _ in range(rollouts):
        done = [chance.choice(node) for node in chance.sample(measured, min(FLEET, len(nodes)))]
        looks = [len(done)] if loss else range(1, len(done) + 1)
        alarms += any(fleet_loss("b", DEFAULTS, done[:look]) for look in looks)
    return alarms / rollouts


def smallest_loss(caught: Callable[[float], float]) -> str:
    at = bisect_left(LOSSES, 0.99, key=caught)
    return percent(LOSSES[at]) if at < len(LOSSES) else "none"


def row(name: str, judged: Judged) -> str:
    """The pauses follow from the alarms, if nodes are independent."""
    alarms = rate(judged, 0)
    return (
        f"| {name} | {alarms:.2%} | {1 - (1 - alarms) ** CANARIES:.2%} | {1 - (1 - alarms) ** FLEET:.1%} "
        f"| {rate(judged, 0.03):.1%} | {smallest_loss(partial(rate, judged))} |"
    )


def report(name: str, gpus: Sequence[Gpu], seed: int, rollouts: int) -> None:
    usable = [gpu for gpu in gpus if len(gpu.times) >= FEWEST_RUNS]
    if len({gpu.server for gpu in usable}) < 2:
        print(f"\n{name}: fewer than two servers have {FEWEST_RUNS} runs of a GPU.")
        return
    one, other = (
        [stretches(gpu, DEFAULTS.max_runs) for gpu in half] for half in halves(usable, random.Random(seed))
    )
    nodes = one + other
    print(
        f"\n{name}: {len(nodes)} GPUs in {sum(map(len, nodes))} trials; {len(gpus) - len(usable)} more have "
        f"too few runs. The median GPU has {median(len(gpu.times) for gpu in usable):g} runs and "
        f"{median(stdev(map(math.log, gpu.times)) for gpu in usable):.2%} of noise.\n\n"
        f"| Method | False alarms a node | False pauses, {CANARIES} canaries "
        f"| False pauses, {FLEET} nodes | 3% caught | Caught 99% of the time |\n|---|---|---|---|---|---|"
    )
    long = [node for node in nodes if len(node[0]) == 2 * DEFAULTS.max_runs]
    resampled = borrowed(usable, DEFAULTS.max_runs, random.Random(seed))
    for label, these in (
        ("all GPUs, with `maxRuns` cut to their runs", nodes),
        (f"the {len(long)} GPUs with enough runs for the defaults", long),
        ("the defaults, on resampled runs", resampled),
    ):
        if these:
            print(row(f"gpurefit, {label}", [(gpurefit, node) for node in these]))
    for label, judged in baselines(one, other):
        print(row(label, judged))
    fleet = partial(fleet_alarms, nodes, rollouts)
    print(
        f"\nOf {rollouts} rollouts of {min(FLEET, len(nodes))} nodes, the test across nodes falsely pauses "
        f"{fleet(0):.1%}. It catches {smallest_loss(fleet)} in 99% of them."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="CSV files with the columns uuid, cabinet, node, ts, perf")
    parser.add_argument("--seed", type=int, default=0, help="picks the halves and the resampled runs")
    parser.add_argument("--rollouts", type=int, default=300, help="how many large rollouts are drawn")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.folder.glob("*.csv"))):
        parser.error(f"{arguments.folder} holds no CSV file")
    print("The runs are real, and every slowdown is injected. A node is one GPU.")
    for path in paths:
        report(path.stem, read_gpus(path), arguments.seed, arguments.rollouts)


if __name__ == "__main__":
    main()
