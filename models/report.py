"""What `upgrade report` and `node history` answer."""

from datetime import datetime
from typing import Literal

from models.gpu import PastIncident
from models.history import HistoryEntry, Outcome
from models.measurement import BenchmarkResult
from models.operation import Operation
from models.plan import JobHit
from models.signature import SignedCommand
from models.upgrade import Phase, Planned
from models.values import Duration, Record

NodeOutcome = (
    Outcome
    | Literal["reverted", "active", "waiting", "blocked", "not-taken", "unknown", "good", "slow", "undecided"]
)
"""`reverted` is by `upgrade rollback`, whereas `rolled-back` follows a node's own failure.

The last three are a test's verdicts.
"""


class Try(Record):
    """One time that the upgrade held the node."""

    outcome: NodeOutcome
    reason: str = ""
    started_at: datetime
    finished_at: datetime | None = None


class NodeReport(Record):
    node: str
    outcome: NodeOutcome
    reason: str = ""
    version_before: str | None = None
    version_after: str | None = None
    """Only a validated version is given, so a quarantined node has none."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    out_of_service: Duration | None = None
    """The time under the upgrade's claims. Time spent in quarantine is not counted."""
    tries: list[Try] = []
    parked: Duration | None = None
    """The further time for which it stayed held or quarantined, so far."""


class Report(Record):
    name: str
    version: str
    rolling_back: bool = False
    phase: Phase
    reason: str = ""
    made_at: datetime
    started_at: datetime
    finished_at: datetime | None = None
    duration: Duration
    deadline: datetime | None = None
    counts: dict[str, int] = {}
    """Nodes by outcome."""
    nodes: list[NodeReport] = []
    jobs_ahead: list[JobHit] = []
    """While it runs: the jobs on the nodes that it has yet to empty."""
    racks: dict[str, list[str]] = {}
    warnings: list[str] = []
    benchmarks: list[BenchmarkResult] = []
    jobs_hit: list[JobHit] = []
    """The jobs that its drains have interrupted, each once."""
    jobs_recorded: bool = True
    """False if `jobs_hit` may lack some: release 0.1.0 ran it, or NodeOperations were pruned or not read."""
    gpu_hours_lost: float = 0
    """The sum for those jobs."""
    planned: Planned | None = None
    """What the plan foresaw at its start. Release 0.1.0 did not keep that."""
    deadline_missed: bool = False
    commands: list[SignedCommand] = []
    cluster: str = ""
    idle_gpu_hours: float = 0
    """Of the free GPUs on the nodes that it closed to new work."""
    most_idle_gpus: float = 0


class NodeHistory(Record):
    node: str
    deleted: bool = False
    history: list[HistoryEntry]
    """Its last claims, oldest first."""
    output: dict[str, dict[str, str]]
    """By claim and task, what the failed tasks printed."""
    incidents: list[PastIncident]
    operations: list[Operation] = []
    """Each time that a node of this name was out of service, oldest first."""
    evidence: str | None = None
    """The ConfigMap with the latest that is still kept."""
    warnings: list[str] = []
