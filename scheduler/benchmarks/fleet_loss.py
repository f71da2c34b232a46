"""Finds a loss that is too small to show on one node, but shows across many."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import median

from models.measurement import Measurement
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.concern import FLEET_LOSS, Concern
from scheduler.benchmarks.shift import cost_of, cost_of_loss, loss_of, percent
from scheduler.benchmarks.tally import by_figure

# The chance of ever raising a concern in one rollout, if the loss is just what the policy allows.
_FALSE_ALARM = 0.005
# Fewer nodes than this are no fleet, and say too little about how nodes differ.
_FEWEST = 5
# The test is keenest for losses of up to about twice the spread between nodes.
_PRIOR_PRECISION = 0.25
# No node counts for more than this many typical ones. For normal noise that is 2.7 deviations.
_CLIP = 4


def fleet_loss(name: str, benchmark: Benchmark, measurements: Collection[Measurement]) -> Concern | None:
    """May be asked as often as one likes. Each figure is judged over all nodes, and the worst is named."""
    better = benchmark.better
    costs: defaultdict[str, list[float]] = defaultdict(list)
    for measurement in _distinct(name, measurements):
        after = by_figure(measurement.runs)
        for figure, before in by_figure(measurement.before).items():
            if figure in after:
                costs[figure].append(cost_of(median(after[figure]), better) - cost_of(median(before), better))

    tolerance = cost_of_loss(benchmark.fleet_tolerance, better)
    lost = [
        (typical, figure)
        for figure, each in costs.items()
        if len(each) >= _FEWEST
        and (typical := median(each)) > tolerance
        and _evidence([cost - tolerance for cost in each]) >= math.log(len(costs) / _FALSE_ALARM)
    ]
    if not lost:
        return None
    typical, figure = max(lost)
    return Concern(
        f"{FLEET_LOSS}{name}",
        f"{figure} of {name} {'fell' if better == 'higher' else 'rose'} {percent(loss_of(typical, better))} "
        f"at the median of {len(costs[figure])} {'nodes' if benchmark.nodes == 1 else 'teams'}, "
        f"and the fleet's tolerance is {percent(benchmark.fleet_tolerance)}",
    )


def _distinct(name: str, measurements: Collection[Measurement]) -> Iterator[Measurement]:
    """The members of a team carry copies of the same runs."""
    seen = set()
    for measurement in measurements:
        if measurement.benchmark != name:
            continue
        if measurement.team:
            key = (frozenset(measurement.team), measurement.at)
            if key in seen:
                continue
            seen.add(key)
        yield measurement


def _evidence(excesses: Sequence[float]) -> float:
    """The logarithm of a likelihood ratio for a mean above zero, whatever the spread.

    This is the sequential t-test with a normal mixture over effect sizes. If the mean is zero, the ratio
    is a martingale, so the chance that it ever reaches 1/p is at most p, however often one looks.
    """
    bound = _CLIP * median(abs(each) for each in excesses)
    clipped = [min(max(each, -bound), bound) for each in excesses]
    total, squares = math.fsum(clipped), math.fsum(each * each for each in clipped)
    if total <= 0:
        return -math.inf
    weight = len(clipped) + _PRIOR_PRECISION
    explained = total * total / (weight * squares)
    return (math.log(_PRIOR_PRECISION / weight) - len(clipped) * math.log1p(-explained)) / 2
