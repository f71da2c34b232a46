"""What `upgrade plan` and `node explain` answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from models.gpu import GpuNote
from models.incident import Action
from models.measurement import BenchmarkResult
from models.notice import Maintenance
from models.upgrade import NodeNote, Phase, UpgradeSpec
from models.values import Duration, Record


class JobHit(Record):
    """A job or service that a drain would interrupt."""

    job: str
    """`namespace/name` of the gang, else of the pods' controller, else of the pod."""
    kind: str
    """The gang system, or the controller's kind."""
    owner: str
    """Whom to tell: by `scheduling.ownerLabels`, else the namespace."""
    effect: Literal["stops", "shrinks"]
    """`shrinks` where the rest of it keeps running."""
    nodes: list[str]
    pods: int
    gpus: float
    gpu_hours: float
    """The work lost if it has no checkpoint: GPUs times the hours since its pods started."""
    notes: list[str] = []
    blocks: str | None = Field(default=None, exclude_if=lambda blocks: blocks is None)
    """Why its node cannot be drained until its owner acts."""


def costliest_first(job: JobHit) -> tuple[float, float, str, str]:
    """A key to sort by."""
    return -job.gpu_hours, -job.gpus, job.job, job.kind


class Wave(Record):
    """Nodes that are claimed at one moment. It lasts until the last of them is back."""

    nodes: list[str]
    start: datetime
    duration: Duration
    canary: bool = False
    jobs: list[str] = []
    """Each is the `job` of an entry in the plan's `jobs`."""
    evict_after: dict[str, datetime] = {}
    """For the nodes that are only cordoned at the start: until when their work may run on."""


class BackendNote(Record):
    """A driver back end, for those of the selected nodes that share one driver object."""

    name: str
    driver_object: str | None = None
    nodes: int
    reboots: bool
    rolls_back_one_node: bool
    limits: list[str] = []


class ClosingNote(Record):
    """The nodes that a deadline would close to new work now, and what that idles."""

    nodes: list[str]
    idle_gpus: float
    max_idle_gpus: int
    max_idle_gpu_hours: float
    """If that many stood idle until the plan's end."""


class Plan(Record):
    """An upgrade as it would go from now on, if no job ended or started and no node failed."""

    name: str
    version: str
    """The goal. For a driver alone, that is its version."""
    made_at: datetime
    finish: datetime
    duration: Duration
    deadline: datetime | None = None
    max_unavailable: int
    """The most nodes that this upgrade may have out of service at once."""
    phase: Phase | None = None
    """Set for an upgrade that is under way, whose remainder this is."""
    rolling_back: bool = False
    node_duration: Duration | None = None
    """What a node is taken to need: the policy's figure, or the median of those upgraded so far."""
    waves: list[Wave] = []
    done: list[str] = []
    """Nodes already at the version."""
    skipped: list[NodeNote] = []
    """Nodes that no wave will take, though nothing blocks them."""
    active: list[str] = []
    """Those of the skipped that the upgrade is working on now."""
    failed: list[str] = []
    """Those of the skipped that have failed in it."""
    blocked: list[NodeNote] = []
    jobs: list[JobHit] = []
    """Each job once, however many waves touch it."""
    gpu_hours_at_risk: float = 0
    racks: dict[str, list[str]] = {}
    """The selected nodes by rack. Those in none are under the empty name."""
    backends: list[BackendNote] = []
    present: dict[str, dict[str, int]] = {}
    """For the driver and each step that it changes, how many of its nodes have which version now."""
    start_at: datetime | None = None
    id: str | None = None
    """If it needs approval, the name of this goal on these nodes, for `rollout approve --plan`."""
    warnings: list[str] = []
    blocked_jobs: list[JobHit] = []
    """The jobs on the blocked nodes. Those that block them come first."""
    cluster: str = ""
    """The policy's `clusterName`."""
    spec: UpgradeSpec | None = None
    policy_digest: str = ""
    """It changes with any setting, so that a signed plan can be checked against a later one."""
    policy: dict[str, Any] = {}
    """The settings that shape a plan, where they differ from the defaults."""
    closing: ClosingNote | None = None


class Fault(Record):
    action: Action
    reason: str = ""


class BlockerNote(Record):
    reason: str
    pod: str | None = None
    lasting: bool = False
    """Waiting will not clear it."""
    until: datetime | None = None


class GangNote(Record):
    gang: str
    system: str
    nodes: list[str]
    members: int
    survives: bool
    """Whether it keeps running without this node."""


class LatestResult(BenchmarkResult):
    at: datetime
    rollout: str | None = None


class NodeExplanation(Record):
    node: str
    state: str
    """The state label, else `in service`, `cordoned` or `NotReady`."""
    owner: str | None = None
    reason: str = ""
    vendor: str | None = None
    gpus: int = 0
    shares: int | None = None
    """How many the node offers, if its GPUs are divided or shared."""
    gpus_in_use: float = 0
    gpu_holders: list[str] = []
    operands: list[str] = []
    evictions: list[str] = []
    """The pods that a drain would remove."""
    pinned: list[str] = []
    """Pods not yet bound that can run only here."""
    blockers: list[BlockerNote] = []
    gangs: list[GangNote] = []
    jobs: list[JobHit] = []
    gpu_hours_at_risk: float = 0
    no_room: str | None = None
    """Why its GPU work would not fit elsewhere, if it would not."""
    faults: list[Fault] = []
    warnings: list[str] = []
    devices: list[GpuNote] = []
    """Its physical GPUs, as far as they are known."""
    quarantined_at: datetime | None = None
    ticket: str | None = None
    maintenance: list[Maintenance] = []
    """The rollouts and requests that will take it, the soonest first."""
    benchmarks: list[LatestResult] = []
    """Its latest result of each benchmark."""
