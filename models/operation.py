"""The record of one time that a node was out of service."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import AwareDatetime, Field, TypeAdapter

from models.gpu import Culprit
from models.lenient import if_readable
from models.plan import JobHit
from models.signature import SignedCommand
from models.values import Record

Ending = Literal["returned", "taken-over", "deleted"]


class OperationStep(Record):
    state: str
    """The node's state label."""
    at: AwareDatetime
    """When it began. It lasts until the next one begins."""
    of: str = ""
    """What was installed or measured."""


class JobInterrupted(JobHit):
    """`nodes` lists only the first few."""

    at: AwareDatetime
    running_since: AwareDatetime
    """When the oldest of its pods that were hit had started."""


class Measured(Record):
    benchmark: str
    before: dict[str, float] = {}
    """The median of each figure."""
    after: dict[str, float] = {}
    verdict: str = ""
    reason: str = ""


class Outage(Record):
    """The part of an operation that the fleet report needs, which reads a year of them."""

    id: str
    node: str
    node_uid: str = ""
    node_created_at: AwareDatetime | None = None
    pool: str = ""
    gpus: int = 0
    cause: str
    """upgrade, rollback, reboot, drain, test, hold, repair, new-node or maintenance."""
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    outcome: str | None = None
    """That of the work. A quarantine stays the outcome after a person has released the node."""
    ending: Ending | None = None
    """`taken-over` if it stayed out of service, for the next operation."""
    tokens: list[str] = Field(default_factory=list)
    """Those of its claims, which the node's history shows too."""
    faults: list[str] = Field(default_factory=list)
    culprits: list[Culprit] = Field(default_factory=list)
    jobs: list[JobInterrupted] = Field(default_factory=list)


class Operation(Outage):
    """The `spec` of a NodeOperation."""

    rollout: str | None = None
    goal: str | None = None
    commands: list[SignedCommand] = []
    """Who asked for it and why, and what people said while it lasted."""
    steps: list[OperationStep] = []
    before: dict[str, str] = {}
    """The versions of the driver, and of the steps that it was to change."""
    after: dict[str, str] = {}
    """Only those that were validated."""
    message: str = ""
    concluded_at: AwareDatetime | None = None
    """When the work had its outcome."""
    benchmarks: list[Measured] = []

    def timed_steps(self, now: datetime) -> list[tuple[OperationStep, timedelta]]:
        ends = [*(step.at for step in self.steps[1:]), self.finished_at or now]
        return [(step, max(end - step.at, timedelta())) for step, end in zip(self.steps, ends, strict=False)]

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


_JOURNAL = TypeAdapter(list[Operation])


def read_journal(annotation: str | None) -> list[Operation]:
    """The operations that a node still carries, oldest first. Only the last can be unfinished."""
    return [each for each in if_readable(_JOURNAL.validate_json, annotation) or () if each.steps]


def write_journal(operations: Sequence[Operation]) -> str | None:
    return _JOURNAL.dump_json([*operations], exclude_defaults=True).decode() if operations else None
