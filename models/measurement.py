"""What benchmarks have measured on a node, as it is kept on the node."""

from collections.abc import Sequence
from typing import Literal

from pydantic import TypeAdapter

from models.lenient import if_readable
from models.times import Time
from models.values import Record

MOST_FIGURES = 16
Stage = Literal["before", "after", "test"]


class Run(Record):
    """The result of one Job. Exactly one of the three is set."""

    figures: dict[str, float] | None = None
    """By name. Each is positive and finite. A diagnostic that passed may have none."""
    failure: str | None = None
    """The program ran to its end, and says that the hardware failed."""
    problem: str | None = None
    """Why there is no result: it was skipped, unreadable, truncated or timed out."""


class Comparison(Record):
    """A node's runs after a change, judged against its runs before."""

    verdict: Literal["passed", "regressed", "doubtful", "inconclusive"]
    """`doubtful` asks for another run, and is never the last word."""
    reason: str = ""
    figure: str | None = None
    """The figure that decided, which the next three are of."""
    before: float | None = None
    after: float | None = None
    loss: float | None = None
    """0.05 if it is 5% worse than before, and below zero if it is better."""


class Measurement(Record):
    """One benchmark under one claim."""

    benchmark: str
    definition: str = ""
    """A digest of the Job and its reader. Figures of two definitions cannot be compared."""
    token: str
    upgrade: str | None = None
    attempt: str | None = None
    at: Time
    """When the claim was granted."""
    team: list[str] = []
    """The nodes that ran it together, this one among them. Empty for a benchmark of one node."""
    before: list[Run] = []
    """Empty in a test, which changes nothing."""
    runs: list[Run] = []
    """After the change, or in a test."""
    ready_for: Stage | None = None
    """The stage for which it waits with its team."""
    finished: Stage | None = None
    comparison: Comparison | None = None
    blamed: bool = False
    """Whether a test has given the node the fault `Slow` for it."""


class BenchmarkResult(Record):
    """One node's latest result of one benchmark, as people are shown it."""

    node: str
    benchmark: str
    verdict: str
    """Of a change: passed, regressed, inconclusive, unmeasured. Of a test: good, slow, undecided, open."""
    reason: str = ""
    figure: str | None = None
    before: float | None = None
    """In a test, the usual figure of its like."""
    after: float | None = None
    loss: float | None = None
    runs_before: list[float] = []
    runs_after: list[float] = []
    partners: list[str] = []


_MEASUREMENTS = TypeAdapter(tuple[Measurement, ...])


def read_measurements(annotation: str | None) -> tuple[Measurement, ...]:
    """Oldest first. A damaged annotation reads as a node that has not been measured."""
    return if_readable(_MEASUREMENTS.validate_json, annotation) or ()


def write_measurements(measurements: Sequence[Measurement]) -> str:
    return _MEASUREMENTS.dump_json(tuple(measurements), exclude_defaults=True).decode()
