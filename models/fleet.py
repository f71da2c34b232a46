"""The answers to `gpurefit status` and `gpurefit node list`."""

from datetime import datetime
from typing import Literal

from models.goal import Action
from models.ledger import Breaker, WaitingRequest
from models.signature import SignedCommand
from models.upgrade import Phase
from models.values import Duration, Record

IN_SERVICE = "in service"
Health = Literal["healthy", "faulty", "not-ready", "unvalidated"]
"""A node is `unvalidated` from a change to its machine until it has passed a validation."""


class NodeRow(Record):
    node: str
    pool: str | None = None
    rack: str | None = None
    state: str
    """The state label, else `in service`, `claimed`, `cordoned` or `NotReady`."""
    health: Health = "healthy"
    faults: list[str] = []
    driver: str | None = None
    gpus: int = 0
    gpus_in_use: float = 0
    owner: str | None = None
    """The ID of the workflow that holds it, or that left it out of service."""
    since: datetime | None = None
    reason: str = ""
    ticket: str | None = None
    rollout: str | None = None
    """The rollout that has yet to take it. Of several, the one that is due first."""
    closed: bool = False
    """Whether a rollout keeps new work off it until then."""


class NodeOut(Record):
    node: str
    state: str
    owner: str | None = None
    since: datetime | None = None
    reason: str = ""
    ticket: str | None = None
    """What a person has acknowledged its quarantine with."""
    faults: list[str] = []


class ChangedWorkload(Record):
    """One that a drain has suspended or surged, and that has yet to be put back."""

    workload: str
    change: Literal["suspended", "surged"]
    node: str
    since: datetime
    overdue: bool = False
    """Whether nothing keeps it so any more. Its Events say whether the cluster refuses to put it back."""


class Drift(Record):
    driver_object: str
    version: str
    nodes: dict[str, str]
    """Those that have another version, with that."""


class BudgetUse(Record):
    max_unavailable: int
    unavailable: int
    max_parallel: int
    claims: int


class RolloutSummary(Record):
    name: str
    action: Action
    version: str
    """The goal. For a driver alone, that is its version."""
    rolling_back: bool = False
    phase: Phase
    reason: str = ""
    counts: dict[str, int]
    """Nodes by progress: done, active, waiting, blocked, skipped, failed."""
    started_at: datetime
    finished_at: datetime | None = None
    time_left: Duration | None = None
    """None after its end, and while that depends on a person."""
    deadline: datetime | None = None
    deadline_missed: bool = False


class Attention(Record):
    """Something that stays as it is until a person acts."""

    kind: Literal[
        "stop",
        "breaker",
        "policy",
        "refused-write",
        "overdue-workload",
        "approval",
        "physical-work",
        "fault",
        "quarantine",
        "paused",
        "refused-rollout",
        "missed-deadline",
        "blocked",
        "incomplete",
        "drain",
    ]
    subject: str
    """Such as `node/gpu-07`, `rollout/q1` or `breaker`."""
    what: str
    since: datetime | None = None
    command: str
    """What to type once the cause is understood, quoted for a shell."""
    alternatives: list[str] = []
    """Other commands that would answer it."""


class Queued(Record):
    """Work that has been asked for and has not begun."""

    kind: Literal["request", "repair", "rollout", "test", "closed", "refused"]
    subject: str
    """Such as `maintenance/gpu-07` or `rollout/q1`."""
    nodes: list[str] = []
    cause: str
    since: datetime | None = None
    due: datetime | None = None
    """When it is to begin, if that is known."""


class RecentFailure(Record):
    at: datetime
    node: str | None = None
    """None for a whole rollout."""
    owner: str
    """The ID of the workflow that failed."""
    outcome: str
    reason: str
    state: str | None = None
    """The node's present state."""


class FleetStatus(Record):
    mode: str
    stopped: str | None
    breaker: Breaker | None = None
    policy_error: str | None
    nodes: int
    budget: BudgetUse
    drivers: dict[str, int]
    """Nodes by driver version."""
    upgrades: list[str]
    """Those that have not ended."""
    out_of_service: list[NodeOut]
    stalled: list[NodeOut] = []
    """The nodes, in service or not, to which the cluster refuses a write."""
    requests: dict[str, WaitingRequest] = {}
    """By workflow ID, the requests for one node that wait for a claim."""
    changed_workloads: list[ChangedWorkload] = []
    drift: list[Drift] = []
    cluster: str = ""
    """The policy's `clusterName`."""
    rollouts: list[RolloutSummary] = []
    """Those that run, hold nodes, or ended in the last 24 hours."""
    attention: list[Attention] = []
    """The gravest first."""
    queued: list[Queued] = []
    failures: list[RecentFailure] = []
    """Those of the last 24 hours, the latest first."""
    commands: list[SignedCommand] = []
    """Those of the last 24 hours, and the `stop` in force. The latest first."""
