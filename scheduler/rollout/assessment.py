"""One look at a running upgrade: its phase, whether it must pause or end, and what to start."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypedDict, get_args

from models.cluster.node import Node
from models.cluster.operators import DriverObject
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Index, Snapshot
from models.upgrade import NodeNote, Phase, UpgradeRecord, UpgradeStatus
from models.values import share_of
from scheduler.claims.budget import Budget
from scheduler.claims.holding import faults_against_upgrade
from scheduler.common.text import some
from scheduler.fleet.gates import rollouts_halted, version_refusal
from scheduler.fleet.node_state import is_quarantined
from scheduler.operators.preflight import helm_reminders
from scheduler.rollout.canary import canary_stage
from scheduler.rollout.driver_objects import VersionChanges, version_changes
from scheduler.rollout.order import Start, choose
from scheduler.rollout.progress import node_progress, superseded

Kind = Literal["done", "active", "waiting", "blocked", "skipped", "failed"]
KINDS: tuple[Kind, ...] = get_args(Kind)
NEXT_IN_LINE = "next in line"
_OVERRULED_OR_PARKED: Index[Node, None] = Index(
    Node, lambda node: bool(node.state or node.incident) or None, lambda _: None
)


class NodesByProgress(TypedDict):
    """Each of an upgrade's nodes is in one of these, with the reason."""

    done: dict[str, str]
    active: dict[str, str]
    """Those that it holds a claim on."""
    waiting: dict[str, str]
    blocked: dict[str, str]
    skipped: dict[str, str]
    failed: dict[str, str]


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
    since: dict[str, datetime] = field(default_factory=dict)
    """When each claimed or stalled node became so."""
    unfit: dict[str, str] = field(default_factory=dict)
    """The blocked nodes that would stay so even if they had no work."""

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
            version=self.record.spec.version,
            phase=self.phase,
            reason=self.reason,
            started_at=self.record.started_at,
            counts={kind: len(self.nodes[kind]) for kind in KINDS},
            active=notes("active"),
            waiting=notes("waiting"),
            blocked=notes("blocked"),
            skipped=notes("skipped"),
            failed=notes("failed"),
        )


def assess(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
) -> Rollout:
    return _Assessment(snapshot, policy, ledger, record, now).run()


class _Assessment:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
    ) -> None:
        self.snapshot, self.policy, self.ledger, self.now = snapshot, policy, ledger, now
        self.record = record.model_copy()
        nodes = self.nodes = NodesByProgress(
            done={}, active={}, waiting={}, blocked={}, skipped={}, failed={}
        )
        for name, (kind, reason) in node_progress(snapshot, policy, ledger, record).items():
            nodes["waiting" if kind == "pending" else kind][name] = reason
        # No watcher takes such a node for its fault, so its claim would be withdrawn again and again.
        for name in snapshot.find(_OVERRULED_OR_PARKED, True).keys() & nodes["waiting"].keys():
            if faults := faults_against_upgrade(snapshot, policy, snapshot.nodes[name], now):
                del nodes["waiting"][name]
                nodes["skipped"][name] = f"it has a fault: {faults[0]}"
        since = {name: claim.since for name, claim in ledger.claims.items() if name in nodes["active"]}
        since |= {name: stall.since for name, stall in ledger.stalls.items()}
        self.rollout = Rollout(self.record, nodes, since=since, unfit=dict(nodes["blocked"]))
        self.versions = (
            VersionChanges(record.targets)
            if record.result
            else version_changes(snapshot, policy, record, ledger)
        )
        self.record.targets = self.versions.targets
        for name in self.versions.stranded.keys() & nodes["waiting"].keys():
            del nodes["waiting"][name]
            nodes["failed"][name] = self.versions.stranded[name]
        if not record.result:
            failed = (snapshot.nodes[name].uid for name in nodes["failed"])
            self.record.failures = sorted({*record.failures, *failed})

    def run(self) -> Rollout:
        record, nodes = self.record, self.nodes
        left = nodes["waiting"] or nodes["active"] or nodes["blocked"] or nodes["skipped"]
        if record.result:
            self._hold(record.result.phase, record.result.reason)
        elif record.aborted:
            self._abort()
        elif not left and self.versions.reached:
            self._conclude()
        elif reason := record.paused or rollouts_halted(self.policy, self.ledger):
            self._hold("paused", reason)
        elif reason := self.versions.refusal or self._version_struck() or self._too_many_failures():
            self._pause(reason)
        elif self.versions.awaited:
            self._await_target(self.versions.awaited)
        elif self.versions.changes and not nodes["waiting"] and (nodes["done"] or record.rolling_back):
            self._retarget()
        elif record.in_canary and nodes["waiting"]:
            self._canary()
        else:
            self._proceed()
        return self.rollout

    def _abort(self) -> None:
        active, stalls = self.nodes["active"].keys(), self.ledger.stalls
        if active - stalls.keys():
            self._hold("aborting", "waiting for the nodes in progress")
            return
        left = [
            f"{title} still names {target.reached}"
            for title, target in self.record.targets.items()
            if target.reached not in (None, target.before)
        ]
        if active:
            left.append(f"{some(active)} will be released once the cluster accepts the write")
        self._finish("aborted", "; ".join(["aborted by a person", *left]))

    def _version_struck(self) -> str | None:
        if self.record.rolling_back or not (self.nodes["waiting"] or self.versions.changes):
            return None
        refusal = version_refusal(self.policy, self.record.spec.version)
        return refusal and f"{refusal}; allow it and resume, or roll back, or abort"

    def _too_many_failures(self) -> str | None:
        record, nodes = self.record, self.nodes
        new = len(record.failures) - record.failures_accepted
        # A node that was cordoned early has yet to start.
        early = any(
            claim.evict_after for name, claim in self.ledger.claims.items() if name in nodes["active"]
        )
        if new <= 0 or not (nodes["waiting"] or early):
            return None
        example = "{} {}".format(*max(nodes["failed"].items())) if nodes["failed"] else "since deleted"
        if record.in_canary:
            return f"the canary failed: {example}"
        allowed = share_of(self.policy.upgrade.max_failures, sum(len(nodes[kind]) for kind in KINDS))
        return f"{new} failed, and the failure budget is {allowed}: {example}" if new > allowed else None

    def _canary(self) -> None:
        nodes = self.nodes
        stage = canary_stage(
            self.snapshot, self.policy, self.ledger, self.record, nodes["done"], nodes["active"]
        )
        if stage.places:
            self.rollout.phase = "canary"
            self._proceed(at_most=stage.places)
        elif stage.soaked_at is None:
            self._hold("canary", "waiting for the canary")
        elif stage.sickness:
            self._pause(stage.sickness)
        elif self.now < stage.soaked_at:
            self._hold("soaking", f"the canary soaks until {stage.soaked_at:%Y-%m-%d %H:%M:%S} UTC")
            self.rollout.wake_at = stage.soaked_at
        else:
            self.record.promoted = True
            self._proceed()

    def _proceed(self, at_most: int | None = None) -> None:
        nodes, rollout = self.nodes, self.rollout
        choice = choose(
            self.snapshot, self.policy, self.ledger, self.record, nodes["waiting"], self.now, at_most=at_most
        )
        if choice.start and self.versions.changes:
            # Not sooner: from then on, nodes that we have not chosen may get the new version too.
            self._retarget()
            return
        rollout.no_schedule = choice.no_schedule
        rollout.start, rollout.wake_at = choice.start, choice.wake_at
        nodes["waiting"] = {**choice.waiting, **dict.fromkeys(rollout.starting, NEXT_IN_LINE)}
        nodes["blocked"].update(choice.blocked)
        if nodes["active"] or nodes["waiting"]:
            self.record.stalled_since = None
        if nodes["active"] or choice.start:
            return
        if reason := self._quarantines_fill_budget():
            self._pause(reason)
        elif nodes["waiting"]:
            rollout.reason = nodes["waiting"][min(nodes["waiting"])]
        else:
            self._wait_for_stragglers()

    def _retarget(self) -> None:
        target, version = self.versions.changes[0]
        active = (self.snapshot.nodes.get(name) for name in self.nodes["active"])
        if any(node and node.changed for node in active):
            self._await_target(f"waiting for the nodes in progress, to set {target.title} to {version}")
        else:
            self.rollout.retarget = self.versions.changes
            self._await_target(f"setting {target.title} to {version}")

    def _await_target(self, reason: str) -> None:
        self.rollout.phase, self.rollout.reason = "canary" if self.record.in_canary else "running", reason
        self.nodes["waiting"] = dict.fromkeys(self.nodes["waiting"], reason)

    def _quarantines_fill_budget(self) -> str | None:
        left = self.nodes["waiting"] | self.nodes["blocked"]
        if self.ledger.claims or not left:
            return None
        budget = Budget(self.snapshot, self.policy, self.ledger, self.record.spec)
        quarantined = sorted(name for name in budget.unavailable if is_quarantined(self.snapshot.nodes[name]))
        if not quarantined or not all(budget.refusal([name], "upgrade") for name in left):
            return None
        return f"quarantined nodes fill the budget ({', '.join(quarantined[:5])}); release or retry them"

    def _wait_for_stragglers(self) -> None:
        settings = self.policy.upgrade
        patience = settings.wait_for_blocked if self.nodes["blocked"] else settings.wait_for_skipped
        self.record.stalled_since = self.record.stalled_since or self.now
        ends_at = self.record.stalled_since + patience
        if self.nodes["blocked"] and self.record.deadline:
            # The work that blocks a node may yet end by itself.
            ends_at = max(ends_at, self.record.deadline)
        if self.now >= ends_at:
            self._conclude()
            return
        example = "{}: {}".format(*min((self.nodes["blocked"] or self.nodes["skipped"]).items()))
        self.rollout.reason = f"waiting until {ends_at:%Y-%m-%d %H:%M:%S} UTC for {example}"
        self.rollout.wake_at = min(ends_at, self.rollout.wake_at or ends_at)

    def _conclude(self) -> None:
        kinds: tuple[Kind, ...] = ("done", "failed", "blocked", "skipped")
        tally = ", ".join(f"{len(self.nodes[kind])} {kind}" for kind in kinds if self.nodes[kind])
        if later := superseded(self.snapshot, self.policy, self.ledger, self.record):
            tally += f"; left with a later driver: {some(later)}"
        if self.nodes["failed"] or self.nodes["blocked"]:
            self._finish("incomplete", tally)
        else:
            self._finish("rolled-back" if self.record.rolling_back else "completed", tally)

    def _finish(self, phase: Phase, reason: str) -> None:
        reminders = helm_reminders(self.snapshot, self.policy, self.record.targets)
        self._hold(phase, "; ".join(filter(None, [reason, *reminders])))
        self.record.result = self.rollout.brief_status()
        self.record.result.finished_at = self.now
        self.record.failures, self.record.adopted = [], []

    def _pause(self, reason: str) -> None:
        self.record = self.rollout.record = self.record.with_pause(reason, self.now, itself=True)
        self._hold("paused", reason)

    def _hold(self, phase: Phase, reason: str) -> None:
        self.rollout.phase, self.rollout.reason = phase, reason
        self.nodes["waiting"] = dict.fromkeys(self.nodes["waiting"], reason if phase == "canary" else phase)
