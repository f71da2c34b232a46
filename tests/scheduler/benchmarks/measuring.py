"""Benchmarks and runs for the tests of the statistics."""

import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime

from models.measurement import Measurement, Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.comparison import baseline_wanted, compare

AT = datetime(2027, 1, 4, tzinfo=UTC)
FAILED = Run(failure="memory test failed")
LOST = Run(problem="timed out")
PASSED = Run(figures={})


def benchmark(**keys: object) -> Benchmark:
    return Benchmark.model_validate({"job": {"template": {"spec": {"containers": [{"name": "b"}]}}}, **keys})


def runs(*each: float | Run) -> list[Run]:
    return [run if isinstance(run, Run) else Run(figures={"tflops": run}) for run in each]


def noisy(chance: random.Random, level: float, noise: float, figures: int = 1) -> Iterator[Run]:
    while True:
        yield Run(figures={f"f{n}": level * math.exp(chance.gauss(0, noise)) for n in range(figures)})


def measure(policy: Benchmark, old: Iterator[Run], new: Iterator[Run]) -> Measurement:
    """Runs it as often as a rollout would."""
    before: list[Run] = []
    after: list[Run] = []
    while baseline_wanted(policy, before):
        before.append(next(old))
    while (comparison := compare(policy, before, after)).verdict == "doubtful":
        after.append(next(new))
    return Measurement(benchmark="gemm", token="t", at=AT, before=before, runs=after, comparison=comparison)
