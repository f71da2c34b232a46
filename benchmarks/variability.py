"""Injects slowdowns into real GPUs' repeated runs, and counts what is caught and what is a false alarm."""

import argparse
import math
import random
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple

from benchmarks.variability_runs import FEWEST_RUNS, Gpu, borrowed, halves, read_gpus, stretches
from models.measurement import Measurement, Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.comparison import baseline_wanted, compare
from scheduler.benchmarks.fleet_loss import fleet_loss
from scheduler.benchmarks.shift import percent

WORKLOADS = ("sgemm", "resnet", "bert", "pagerank")
DEFAULTS = Benchmark.model_validate(
    {"job": {"template": {"spec": {"containers": [{"name": "benchmark"}]}}}, "better": "lower"}
)
AT = datetime(2027, 1, 4, tzinfo=UTC)
CANARIES = 3
FLEET = 100
# Thresholds are fitted to pause at most 1% of rollouts with three canaries.
FITTED_ALARMS = 0.01 / CANARIES
LOSSES = (
    0.005,
    0.0075,
    0.01,
    0.015,
    0.02,
    0.025,
    0.03,
    0.04,
    0.05,
    0.075,
    0.1,
    0.15,
    0.2,
    0.3,
    0.5,
    1,
    2,
    4,
    9,
)

Node = list[list[float]]
"""The stretches of one GPU's runs."""
Rule = Callable[[Sequence[float], float], bool]
"""Whether a stretch pauses the rollout, when this loss is injected after the change."""


class Method(NamedTuple):
    name: str
    pauses: Rule
    tolerance: float | None = None
    """Set for gpurefit, which also tests the fleet."""


@cache
def policy(tolerance: float, most: int) -> Benchmark:
    """The defaults, cut down to the runs that a GPU has."""
    return DEFAULTS.model_copy(
        update={"tolerance": tolerance, "runs": min(DEFAULTS.runs, most), "max_runs": most}
    )


def measure(tolerance: float, times: Sequence[float], loss: float) -> Measurement:
    """Takes runs in order as the engine does, so no run is on both sides."""
    benchmark = policy(tolerance, len(times) // 2)
    left = iter(times)
    before: list[Run] = []
    after: list[Run] = []
    while baseline_wanted(benchmark, before):
        before.append(Run(figures={"time": next(left)}))
    while (comparison := compare(benchmark, before, after)).verdict == "doubtful":
        after.append(Run(figures={"time": next(left) * (1 + loss)}))
    return Measurement(benchmark="b", token="t", at=AT, before=before, runs=after, comparison=comparison)


def gpurefit(tolerance: float, times: Sequence[float], loss: float) -> bool:
    comparison = measure(tolerance, times, loss).comparison
    return comparison is None or comparison.verdict != "passed"


def threshold(most: float, reference: float | None, times: Sequence[float], loss: float) -> bool:
    """The median of three runs after, against a reference or else the median of three before."""
    runs = min(DEFAULTS.runs, len(times) // 2)
    return median(times[runs : 2 * runs]) * (1 + loss) > (reference or median(times[:runs])) * (1 + most)


def rate(pauses: Rule, nodes: Sequence[Node], loss: float) -> float:
    """Every node weighs the same, however many runs it has."""
    return fmean(fmean(pauses(times, loss) for times in node) for node in nodes)


def first(candidates: Iterable[float], good: Callable[[float], bool]) -> float | None:
    return next(filter(good, candidates), None)


def methods(fit: Sequence[Node]) -> list[Method]:
    def fitted(rule: Callable[[float], Rule]) -> float:
        steps = (0.005 * 1.1**step for step in range(100))
        return first(steps, lambda most: rate(rule(most), fit, 0) <= FITTED_ALARMS) or math.inf

    fleet = median(median(node[0]) for node in fit)
    tolerance = fitted(lambda most: partial(gpurefit, most))
    own = fitted(lambda most: partial(threshold, most, None))
    peers = fitted(lambda most: partial(threshold, most, fleet))
    return [
        Method("gpurefit's defaults", partial(gpurefit, DEFAULTS.tolerance), DEFAULTS.tolerance),
        Method(f"gpurefit, tolerance fitted: {percent(tolerance)}", partial(gpurefit, tolerance), tolerance),
        Method("own runs, fixed 5%", partial(threshold, 0.05, None)),
        Method(f"own runs, fitted: {percent(own)}", partial(threshold, own, None)),
        Method("fleet's median, fixed 5%", partial(threshold, 0.05, fleet)),
        Method(f"fleet's median, fitted: {percent(peers)}", partial(threshold, peers, fleet)),
    ]


def draw_rollouts(nodes: Sequence[Node], size: int, count: int) -> list[list[tuple[int, int]]]:
    """Each takes a node at most once, with one of its stretches."""
    chance = random.Random(0)
    picks = (chance.sample(range(len(nodes)), min(size, len(nodes))) for _ in range(count))
    return [[(node, chance.randrange(len(nodes[node]))) for node in each] for each in picks]


def fleet_alarms(tolerance: float, nodes: Sequence[Node], loss: float, count: int) -> list[bool]:
    """Without a loss it looks after every node, which is the worst case. With one, only at the end."""
    measured = [[measure(tolerance, times, loss) for times in node] for node in nodes]
    alarms = []
    for rollout in draw_rollouts(nodes, FLEET, count):
        done = [measured[node][stretch] for node, stretch in rollout]
        looks = [len(done)] if loss else range(1, len(done) + 1)
        alarms.append(any(fleet_loss("b", DEFAULTS, done[:look]) for look in looks))
    return alarms


def shown(loss: float | None) -> str:
    return "none" if loss is None else percent(loss)


def row(method: Method, nodes: Sequence[Node], rollouts: int) -> str:
    false = [[method.pauses(times, 0) for times in node] for node in nodes]
    alarms = fmean(map(fmean, false))
    paused = [any(false[node][at] for node, at in each) for each in draw_rollouts(nodes, FLEET, rollouts)]
    if method.tolerance:
        paused = list(map(max, paused, fleet_alarms(method.tolerance, nodes, 0, rollouts)))
    caught = cache(partial(rate, method.pauses, nodes))
    smallest = (
        shown(first(LOSSES, lambda loss, share=share: caught(loss) >= share)) for share in (0.9, 0.99)
    )
    return (
        f"| {method.name} | {alarms:.2%} | {1 - (1 - alarms) ** CANARIES:.2%} | {fmean(paused):.1%} "
        f"| {caught(0.03):.1%} | {' | '.join(smallest)} |"
    )


def fleet_line(nodes: Sequence[Node], rollouts: int) -> str:
    def share(loss: float) -> float:
        return fmean(fleet_alarms(DEFAULTS.tolerance, nodes, loss, rollouts))

    smallest = first(LOSSES, lambda loss: share(loss) >= 0.99)
    return f"{share(0):.1%} false pauses, and catches {shown(smallest)} in 99% of rollouts"


def report(workload: str, gpus: Sequence[Gpu], seed: int, rollouts: int) -> None:
    chance = random.Random(seed)
    usable = [gpu for gpu in gpus if len(gpu.times) >= FEWEST_RUNS]
    fit, held = halves(usable, chance)
    nodes = [stretches(gpu, DEFAULTS.max_runs) for gpu in held]
    full = borrowed(held, DEFAULTS.max_runs, chance)
    noise = sorted(stdev(map(math.log, gpu.times)) for gpu in held)
    print(
        f"\n{workload}: fitted on {len(fit)} GPUs and reported on {len(held)}, in {sum(map(len, nodes))} "
        f"trials; {len(gpus) - len(usable)} have too few runs. The median GPU has "
        f"{median(len(gpu.times) for gpu in held):g} runs and {median(noise):.2%} of noise, "
        f"and the noisiest {noise[-1]:.2%}.\n"
    )
    print(
        f"| Method | False alarms a node | False pauses, {CANARIES} canaries | False pauses, "
        f"{min(FLEET, len(held))} nodes | 3% caught | Caught 90% of the time | Caught 99% of the time |"
    )
    print("|---|---|---|---|---|---|---|")
    compared = methods([stretches(gpu, DEFAULTS.max_runs) for gpu in fit])
    for method in compared:
        print(row(method, nodes, rollouts))
    if long := [node for node in nodes if len(node[0]) == 2 * DEFAULTS.max_runs]:
        name = f"gpurefit's defaults, on the {len(long)} GPUs with enough runs for them"
        print(row(compared[0]._replace(name=name), long, rollouts))
    print(row(compared[0]._replace(name="gpurefit's defaults, on resampled runs"), full, rollouts))
    print(f"\nThe fleet's test alone: {fleet_line(nodes, rollouts)}.")
    unchanged = [[measure(DEFAULTS.tolerance, times, 0) for times in node] for node in full]
    runs = fmean(len(each.before) + len(each.runs) for node in unchanged for each in node)
    print(f"On resampled runs, a node without a loss takes {runs:.1f} runs in all.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds sgemm-longhorn-agg.csv and the other three")
    parser.add_argument("--seed", type=int, default=0, help="picks the half that is fitted on")
    parser.add_argument("--rollouts", type=int, default=100, help="how many large rollouts are drawn")
    arguments = parser.parse_args()
    print("The runs are real, and every slowdown is injected. A node is one GPU.")
    for workload in WORKLOADS:
        gpus = read_gpus(arguments.folder / f"{workload}-longhorn-agg.csv")
        report(workload, gpus, arguments.seed, arguments.rollouts)


if __name__ == "__main__":
    main()
