"""A rollout's record: which commands it has had, and how far it has come."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import Field

from models.measurement import BenchmarkResult
from models.signature import SignedCommand
from models.soak import SoakCheck
from models.spec import Canary as Canary
from models.spec import UpgradeSpec as UpgradeSpec
from models.values import Duration, Record

Command = Literal["pause", "resume", "promote", "abort", "retry", "rollback", "approve", "release"]
Phase = Literal[
    "awaiting-approval",
    "scheduled",
    "canary",
    "soaking",
    "running",
    "paused",
    "aborting",
    "completed",
    "incomplete",
    "aborted",
    "rolled-back",
    "released",
]
_LATEST_COMMANDS = 11
FINAL_PHASES = ("completed", "incomplete", "aborted", "rolled-back", "released")
UNKNOWN_START = datetime(2000, 1, 1, tzinfo=UTC)
"""The `first_start` of a record that was rebuilt."""


class NodeNote(Record):
    node: str
    reason: str
    since: datetime | None = Field(default=None, exclude_if=lambda since: since is None)
    """When the node was claimed, or when the cluster first refused a write to it."""


class UpgradeStatus(Record):
    name: str
    version: str
    """The goal. For a driver alone, that is its version."""
    phase: Phase
    reason: str = ""
    started_at: datetime
    finished_at: datetime | None = None
    counts: dict[str, int] = {}
    """Nodes by progress: done, active, waiting, blocked, skipped, failed."""
    active: list[NodeNote] = []
    waiting: list[NodeNote] = []
    blocked: list[NodeNote] = []
    skipped: list[NodeNote] = []
    failed: list[NodeNote] = []
    benchmarks: list[BenchmarkResult] = Field(default=[], exclude_if=lambda results: not results)
    """Only the command line fills this in, from the nodes, and the fields below."""
    time_left: Duration | None = Field(default=None, exclude_if=lambda left: left is None)
    deadline: datetime | None = Field(default=None, exclude_if=lambda deadline: deadline is None)
    deadline_missed: bool = Field(default=False, exclude_if=lambda missed: not missed)

    @property
    def finished(self) -> bool:
        return self.phase in FINAL_PHASES


class Target(Record):
    """What an upgrade knows of an operator's driver object."""

    before: str
    """The version that it named when the upgrade first looked."""
    reached: str | None = None
    """The wanted version, once the object has been seen to name it, at `generation`."""
    generation: int = 0


def attempt_at(began: datetime) -> str:
    """Names an attempt. The names sort by time."""
    return f"{began:%Y%m%dT%H%M%S.%f}"


class Source(Record):
    """The NodeRollout object that a rollout follows."""

    uid: str
    generation: int = 0
    """The last that was obeyed. A worker whose cache shows an older one must not act on it."""


class Planned(Record):
    """What the plan foresaw when the rollout began."""

    finish: datetime
    nodes: int
    """Those that it was to take."""
    blocked: int
    jobs: int
    gpu_hours: float


class Idle(Record):
    """The free GPUs on the nodes that a rollout has closed to new work."""

    gpus: float
    since: datetime
    gpu_hours: float
    """Until `since`."""
    most: float

    def gpu_hours_at(self, time: datetime) -> float:
        return self.gpu_hours + self.gpus * max((time - self.since) / timedelta(hours=1), 0)


class UpgradeRecord(Record):
    """The ledger's entry for an upgrade.

    A worker of release 0.1.0 drops the keys that it does not know, so each newer one has a safe default.
    """

    spec: UpgradeSpec
    started_at: datetime
    """When it was started, or reopened after its end by `retry` or `rollback`."""
    first_start: datetime | None = None
    """When a person first started it, if that was before `started_at`."""
    last_start: datetime | None = None
    """When a person last started it, if that was before `started_at`."""
    attempt: str = ""
    """Marks the nodes' history entries. A new value makes failed nodes eligible again."""
    adopted: list[str] = []
    """Tokens of the claims that were under way when this attempt began. Their outcomes count as its own."""
    steered_at: datetime | None = None
    """When, by Temporal's clock, the last commands were given. No older ones are applied, nor those again."""
    paused: str | None = None
    """Why, if it is."""
    paused_itself: bool = False
    paused_at: datetime | None = None
    aborted: bool = False
    promoted: bool = False
    rolling_back: bool = False
    take_quarantined: bool = False
    """Whether to take the nodes that earlier attempts of this upgrade quarantined."""
    failures: list[str] = []
    """UIDs of the nodes that failed in this attempt. They count even after they are deleted."""
    failures_accepted: int = 0
    """How many nodes had failed when a person last resumed."""
    stalled_since: datetime | None = None
    """Since when only skipped and blocked nodes have been left."""
    targets: dict[str, Target] = {}
    """By kind and name."""
    soak_checks: dict[str, SoakCheck] | None = None
    """By the name of the query."""
    result: UpgradeStatus | None = None
    asking: str | None = None
    """While it waits for approval, a name for the set of nodes that it asks about."""
    approved: str | None = None
    """A short digest of each node that a person has approved."""
    needs_room: list[str] | None = None
    """The nodes of a drain that is due and does not fit the budget yet. Other rollouts leave room."""
    given_up: str | None = None
    """Why a drain returns its nodes without having held them all."""
    holds_nodes: bool | None = None
    """Whether it is a drain that has ended with nodes that are still to be released."""
    irreversible: list[str] | None = None
    """The steps that a rollback leaves as they are."""
    source: Source | None = None
    concerns: list[str] | None = None
    """A short name for each measured result that it has paused for. None pauses it twice."""
    commands: list[SignedCommand] | None = None
    """Its start, and the latest commands since."""
    planned: Planned | None = None
    idle: Idle | None = None

    @property
    def in_canary(self) -> bool:
        return bool(self.spec.canary) and not (self.promoted or self.rolling_back)

    @property
    def asked_at(self) -> datetime:
        """This orders upgrades: `retry` and `rollback` do not make an old one the latest."""
        return self.last_start or self.started_at

    @property
    def began_at(self) -> datetime:
        """The start that every view shows. An upgrade that is started again goes on from its last run."""
        goes_on = self.spec.action == "upgrade" and self.first_start != UNKNOWN_START
        return (goes_on and self.first_start) or self.asked_at

    @property
    def due_at(self) -> datetime:
        return max(self.asked_at, self.spec.start_at or self.asked_at)

    def with_pause(self, reason: str, now: datetime, *, itself: bool) -> "UpgradeRecord":
        since = self.paused_at if self.paused else now
        return self.model_copy(update={"paused": reason, "paused_itself": itself, "paused_at": since})

    def with_command(self, command: SignedCommand) -> "UpgradeRecord":
        given = [*(self.commands or ()), command]
        return self.model_copy(update={"commands": given[:1] + given[1:][-_LATEST_COMMANDS:]})

    @property
    def deadline(self) -> datetime | None:
        spec = self.spec
        if isinstance(spec.deadline, timedelta):
            return max(self.started_at, spec.start_at or self.started_at) + spec.deadline
        return spec.start_at if spec.action == "drain" and spec.start_at else spec.deadline

    def missed_deadline(self, now: datetime) -> bool:
        """A test's deadline is only how long it waits for busy nodes, and the way back has none."""
        if self.deadline is None or self.rolling_back or self.spec.action == "test":
            return False
        return ((self.result and self.result.finished_at) or now) > self.deadline
