"""The answer to `gpurefit status`."""

from datetime import datetime
from typing import Literal

from models.ledger import Breaker, WaitingRequest
from models.values import Record


class NodeOut(Record):
    node: str
    state: str
    owner: str | None = None
    since: datetime | None = None
    reason: str = ""
    ticket: str | None = None
    """What a person has acknowledged its quarantine with."""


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
