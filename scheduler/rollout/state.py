"""Where a rollout stands at one moment, and what a worker is to do about it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict, get_args

from models.cluster.operators import DriverObject
from models.measurement import Measurement
from models.upgrade import NodeNote, Phase, UpgradeRecord, UpgradeStatus
from scheduler.rollout.closing import Closing
from scheduler.rollout.order import Start
from scheduler.rollout.soak import DueChecks

Kind = Literal["done", "active", "waiting", "blocked", "skipped", "failed"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class NodesByProgress(TypedDict):
    """Each of an upgrade's nodes is in one of these, with the reason."""

    done: dict[str, str]
    active: dict[str, str]
    """Those that it holds a claim on."""
    waiting: dict[str, str]
    blocked: dict[str, str]
    skipped: dict[str, str]
    failed: dict[str, str]


class Blame(NamedTuple):
    node: str
    measurement: Measurement
    evidence: str


@dataclass
class Rollout:
    record: UpgradeRecord
    """As it should now be stored."""
    nodes: NodesByProgress
    phase: Phase = "running"
    reason: str = ""
    start: list[Start] = field(default_factory=list)
    """What a worker should claim now. Until it has, these nodes are waiting."""
    no_schedule: frozenset[str] = frozenset()
    """Waiting nodes that a split gang must not return to."""
    retarget: list[tuple[DriverObject, str]] = field(default_factory=list)
    """Versions to write into the operators' objects. No node starts before."""
    wake_at: datetime | None = None
    """When the passing of time alone changes the answer."""
    soak_due: DueChecks | None = None
    """The queries to ask Prometheus now."""
    since: dict[str, datetime] = field(default_factory=dict)
    """When each claimed or stalled node became so."""
    unfit: dict[str, str] = field(default_factory=dict)
    """The blocked nodes that would stay so even if they had no work."""
    unread: list[str] = field(default_factory=list)
    """Nodes to ask for their versions. None starts before."""
    declined: list[str] = field(default_factory=list)
    """Nodes that were kept empty for it, and that it does not take now."""
    trials: list[tuple[str, ...]] = field(default_factory=list)
    """Of a test: the nodes that are to run together next."""
    blamed: list[Blame] = field(default_factory=list)
    """Of a test: the nodes that are to get the fault `Slow`. It does not end before."""
    remarks: list[str] = field(default_factory=list)
    closing: Closing = field(default_factory=Closing)
    undecided: set[str] = field(default_factory=set)
    """Of a test: those of the skipped nodes that were measured, and are neither good nor slow."""
    open_ended: bool = False
    """Whether it waits for another system, of which nobody knows when it will act."""

    @property
    def starting(self) -> set[str]:
        return {name for start in self.start for name in start.nodes}

    def postpone_starts(self, keep: int, until: datetime, reason: str) -> None:
        """Keeps the first starts, and lets the nodes of the others wait."""
        if later := self.start[keep:]:
            del self.start[keep:]
            self.nodes["waiting"].update((name, reason) for start in later for name in start.nodes)
            self.wake_at = min(until, self.wake_at or until)

    def note_claims(self) -> None:
        """For the worker that has just stored the claims of `start`."""
        for name in self.starting:
            del self.nodes["waiting"][name]
            self.nodes["active"][name] = "claimed"

    def brief_status(self) -> UpgradeStatus:
        """For the ledger and for workflow histories: each list's first nodes by name. Counts stay whole."""
        return self.status(most=10)

    def status(self, most: int | None = None) -> UpgradeStatus:
        def notes(kind: Kind) -> list[NodeNote]:
            reasons = self.nodes[kind]
            return [
                NodeNote(node=node, reason=reasons[node], since=self.since.get(node))
                for node in sorted(reasons)[:most]
            ]

        return UpgradeStatus(
            name=self.record.spec.name,
            version=self.record.spec.goal,
            phase=self.phase,
            reason=self.reason,
            started_at=self.record.began_at,
            counts={kind: len(self.nodes[kind]) for kind in KINDS},
            active=notes("active"),
            waiting=notes("waiting"),
            blocked=notes("blocked"),
            skipped=notes("skipped"),
            failed=notes("failed"),
        )
