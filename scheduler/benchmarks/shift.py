"""How far one figure moved between two sets of runs, and how sure that is.

The work is done on costs: logarithms, signed so that more is worse. A ratio is then a difference,
and times and rates are treated alike.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from models.policy.benchmarks import Benchmark, Better
from scheduler.benchmarks.student import critical_t

_TRIM_FROM = 5
_COLD_GAP = 10
# No figure is exact, and runs that print the same number must not divide by zero.
_LEAST_ERROR = 1e-6
# The exponential of anything larger overflows.
_MOST_COST = 700.0


def cost_of(value: float, better: Better) -> float:
    return math.log(value) if better == "lower" else -math.log(value)


def value_of(cost: float, better: Better) -> float:
    return math.exp(min(cost if better == "lower" else -cost, _MOST_COST))


def cost_of_loss(loss: float, better: Better) -> float:
    if better == "lower":
        return math.log1p(loss)
    return -math.log1p(-loss) if loss < 1 else math.inf


def loss_of(cost: float, better: Better) -> float:
    """As a share of the value before: a rate that halves loses 0.5, and a time that doubles loses 1."""
    ratio = value_of(cost, better)
    return ratio - 1 if better == "lower" else 1 - ratio


def percent(share: float) -> str:
    """Two digits where it is small, so that 0.54% does not read as 0.5%."""
    return f"{round(share * 100, 2 if abs(share) < 0.01 else 1):g}%"


class Sample(NamedTuple):
    """One figure's runs on one side of a change."""

    centre: float
    squares: float
    """The sum of squared deviations, with each trimmed run moved to the nearest one that counts."""
    size: int
    """How many runs count."""

    @property
    def error(self) -> float:
        return math.sqrt(self.squares / (self.size - 1) / self.size)


def sample_of(values: Sequence[float], benchmark: Benchmark) -> Sample:
    """From two or more values, oldest first. One stray run does not move the centre of three or more."""
    costs = [cost_of(value, benchmark.better) for value in values]
    costs = sorted(costs[1:] if _starts_cold(costs, benchmark) else costs)
    cut = len(costs) // _TRIM_FROM
    kept = costs[cut : len(costs) - cut]
    pulled_in = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = fmean(pulled_in)
    squares = sum((cost - mean) ** 2 for cost in pulled_in)
    return Sample(fmean(kept) if cut else median(kept), squares, len(kept))


def _starts_cold(costs: Sequence[float], benchmark: Benchmark) -> bool:
    """The first run may fill caches and compile kernels, which says nothing about the noise."""
    first, *rest = costs
    gap = max(_COLD_GAP * (max(rest) - min(rest)), cost_of_loss(benchmark.tolerance, benchmark.better))
    return len(rest) >= 2 and first - max(rest) > gap


class Shift(NamedTuple):
    before: float
    after: float
    error: float
    freedom: int

    @property
    def cost(self) -> float:
        return self.after - self.before

    def margin(self, chance: float) -> float:
        """Noise alone adds more than this to the cost with the given chance."""
        return critical_t(chance, self.freedom) * self.error


def shift_between(before: Sample, after: Sample) -> Shift:
    """The trimmed t of Yuen and Dixon. It pools the noise, as three runs say too little about their own."""
    freedom = before.size + after.size - 2
    variance = (before.squares + after.squares) / freedom
    error = math.sqrt(variance * (1 / before.size + 1 / after.size))
    return Shift(before.centre, after.centre, max(error, _LEAST_ERROR), freedom)
