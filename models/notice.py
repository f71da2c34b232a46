"""What the owner of a workload is told about its nodes."""

from datetime import datetime
from typing import Literal

from models.lenient import if_readable
from models.times import Time
from models.values import Record

Stage = Literal["scheduled", "called-off", "stopped", "held"]
"""`held` says that it cannot start, because gpurefit holds every node that it may run on."""
StopMethod = Literal["evicted", "deleted", "suspended", "ended"]
MOST_NODES = 20


class Maintenance(Record):
    """A drain that one node has ahead of it, or is in."""

    kind: Literal["rollout", "request", "repair"]
    why: str
    """Completes "drained for ...". Any tenant may read it."""
    rollout: str | None = None
    at: datetime | None = None
    """When its work is expected to be stopped, if that can be told."""
    remark: str = ""
    """For tenants: why no time can be told, or when the rollout starts or ends."""
    waits_for: str = ""
    """For operators. It may name any tenant's pods."""
    tentative: bool = False
    """It may yet turn out that the node needs no drain, so nobody is told who has not been told before."""


class WorkloadNotice(Record):
    stage: Stage
    namespace: str
    kind: str
    name: str
    owner: str
    """By `scheduling.ownerLabels`, else the namespace."""
    why: str
    nodes: list[str]
    """The first few."""
    node_count: int
    message: str
    rollout: str | None = None
    at: Time | None = None
    """When it is expected to be stopped, or was."""
    method: StopMethod | None = None

    @property
    def workload(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Told(Record):
    """A notice as its Event stores it. Every worker goes by this, so they need not know of each other."""

    notice: WorkloadNotice
    opened: Time
    """When it was first given, or given again after it was over."""
    written: Time
    """When the Event was last written, which is also what it expires by."""
    announced: Time
    """When it was last news for the webhooks."""
    promised: Time | None = None
    """The time that the webhooks were given then."""
    count: int = 1
    """How often it has been news."""
    over: bool = False
    """It has come to pass, or no longer holds."""


def read_told(annotation: str | None) -> Told | None:
    return if_readable(Told.model_validate_json, annotation)
