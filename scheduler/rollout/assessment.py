"""One look at a running upgrade: its phase, whether it must pause or end, and what to start."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from models.cluster.node import Node
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Index, Snapshot
from models.upgrade import Phase, UpgradeRecord
from scheduler.benchmarks.concern import Concern
from scheduler.claims.budget import Budget
from scheduler.claims.holding import faults_against_upgrade
from scheduler.common.text import counted, some, stamp
from scheduler.fleet.gates import is_urgent, rollouts_halted
from scheduler.fleet.windows import window_refusal
from scheduler.operators.preflight import helm_reminders
from scheduler.rollout import schedule
from scheduler.rollout.all_or_none import held_by, hold_back, reason_to_give_up
from scheduler.rollout.canary import canary_stage
from scheduler.rollout.closing import idle_after
from scheduler.rollout.commands import next_attempt
from scheduler.rollout.driver_objects import VersionChanges, version_changes
from scheduler.rollout.ending import ending, left_by_abort
from scheduler.rollout.order import Choice, choose
from scheduler.rollout.pauses import quarantines_fill_budget, reason_to_pause
from scheduler.rollout.progress import node_progress
from scheduler.rollout.regressions import regressions
from scheduler.rollout.sharing import KEPT, kept_for
from scheduler.rollout.soak import soak_stage
from scheduler.rollout.state import KINDS, NodesByProgress, Rollout
from scheduler.rollout.testing import sort_tested_nodes

NEXT_IN_LINE = "next in line"
_OVERRULED_OR_PARKED: Index[Node, None] = Index(
    Node, lambda node: bool(node.state or node.incident) or None, lambda _: None
)


def assess(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
) -> Rollout:
    rollout = _Assessment(snapshot, policy, ledger, record, now).run()
    if not record.result and (cause := reason_to_give_up(snapshot, rollout)):
        back = next_attempt(policy, record, now, rolling_back=True).model_copy(update={"given_up": cause})
        return _Assessment(snapshot, policy, ledger, back, now).run()
    return rollout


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
        drains = record.spec.action == "drain"
        # No watcher takes such a node for its fault, so its claim would be withdrawn again and again.
        for name in () if drains else snapshot.find(_OVERRULED_OR_PARKED, True).keys() & nodes["waiting"]:
            if faults := faults_against_upgrade(snapshot, policy, snapshot.nodes[name], now):
                del nodes["waiting"][name]
                nodes["skipped"][name] = f"it has a fault: {faults[0]}"
        self.draining = drains and not record.rolling_back
        self.held_back = hold_back(snapshot, ledger, nodes) if self.draining else {}
        since = {name: claim.since for name, claim in ledger.claims.items() if name in nodes["active"]}
        since |= {name: stall.since for name, stall in ledger.stalls.items()}
        self.rollout = Rollout(self.record, nodes, since=since, unfit={**nodes["blocked"], **self.held_back})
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
        self.record.asking = self.record.needs_room = None
        self.concerns = self._read_benchmarks()

    def _read_benchmarks(self) -> list[Concern]:
        """After the failures are counted, since a test is to find every slow node. Returns what is new."""
        record, rollout = self.record, self.rollout
        if record.spec.action == "test":
            stage = sort_tested_nodes(self.snapshot, self.policy, record, self.nodes)
            rollout.trials, rollout.remarks, concerns = stage.trials, stage.remarks, stage.concerns
            rollout.undecided = stage.undecided
            rollout.blamed = [] if record.result or record.aborted else stage.blamed
        else:
            everyone = chain(*(self.nodes[kind] for kind in KINDS))
            concerns = regressions(self.snapshot, self.policy, record, everyone)
        seen = set(record.concerns or ())
        return [each for each in concerns if each.key not in seen]

    def run(self) -> Rollout:
        record, nodes = self.record, self.nodes
        left = nodes["waiting"] or nodes["active"] or nodes["blocked"] or self._stragglers()
        known = chain(nodes["waiting"], nodes["done"])
        unread = schedule.unread(self.snapshot, self.policy, self.ledger, record, known, self.now)
        opens = schedule.opens_at(self.snapshot, self.policy, record, nodes["waiting"])
        early = opens if opens and self.now < opens else None
        if record.result:
            self._hold(record.result.phase, record.result.reason)
        elif record.aborted:
            self._abort()
        elif self.concerns:
            self._pause_for_benchmarks()
        elif self.rollout.blamed:
            self._await(f"marking {some([each.node for each in self.rollout.blamed])} as slow")
        elif record.paused_itself and record.paused and record.concerns:
            # Even with no node left, a person is to say whether the result stands.
            self._hold("paused", record.paused)
        elif (not (left or unread or early) and self.versions.reached) or (self.draining and nodes["failed"]):
            self._conclude()
        elif reason := record.paused or rollouts_halted(self.policy, self.ledger):
            self._hold("paused", reason)
        elif reason := reason_to_pause(self.policy, self.ledger, self.rollout, self.versions):
            self._pause(reason)
        elif unread:
            self.rollout.unread = unread
            self._await(f"asking {counted(len(unread), 'node')} for the present state")
        elif strangers := schedule.unapproved(
            self.policy, record, nodes["waiting"] if record.approved else left
        ):
            self._ask_for_approval(strangers)
        elif early:
            self._await_start(early)
        elif self.held_back and nodes["waiting"]:
            record.needs_room, record.stalled_since = sorted({*nodes["waiting"], *nodes["skipped"]}), None
            self._await(min(self.held_back.values()))
        elif self.versions.awaited:
            self._note_blocked()
            self._await(self.versions.awaited)
            self.rollout.open_ended = True
        elif self.versions.changes and not nodes["waiting"] and (nodes["done"] or record.rolling_back):
            self._retarget()
        elif record.in_canary and nodes["waiting"]:
            self._canary()
        else:
            self._proceed()
        self._close_ahead()
        self._decline_kept_nodes()
        self.record.idle = idle_after(record.idle, self.rollout.closing.idle_gpus, self.now)
        return self.rollout

    def _stragglers(self) -> dict[str, str]:
        """The skipped nodes that it would take if they came back."""
        skipped = self.nodes["skipped"]
        return {name: skipped[name] for name in skipped if name not in self.rollout.undecided}

    def _pause_for_benchmarks(self) -> None:
        first, *others = self.concerns
        self.record.concerns = [*(self.record.concerns or ()), *(each.key for each in self.concerns)]
        self._pause(first.reason + (f" (and {len(others)} more; see its report)" if others else ""))

    def _ask_for_approval(self, strangers: list[str]) -> None:
        record = self.record
        everyone = [name for kind in KINDS for name in self.nodes[kind] if name in self.snapshot.nodes]
        record.asking, record.stalled_since = schedule.plan_id(record, everyone), None
        what = f"{some(strangers)} joined after its approval" if record.approved else "it needs approval"
        command = f"gpurefit rollout approve {record.spec.name} --plan {record.asking}"
        self._hold("awaiting-approval", f"{what}; read its plan, then run `{command}`")

    def _await_start(self, opens: datetime) -> None:
        start = self.record.spec.start_at
        empty_by = f", to be empty by {stamp(start)}" if self.draining and start else ""
        closed = not is_urgent(self.policy, self.record.spec) and window_refusal(self.policy, opens)
        self._hold(
            "scheduled", f"it starts at {stamp(opens)}{empty_by}" + (f", but {closed[0]}" if closed else "")
        )
        self.rollout.wake_at, self.record.stalled_since = opens, None

    def _note_blocked(self) -> None:
        """While no node may start, the choice is made all the same, so that what will block it shows."""
        blocked = self._choose().blocked if self.nodes["waiting"] else {}
        self.nodes["blocked"] |= blocked
        self.nodes["waiting"] = {
            name: why for name, why in self.nodes["waiting"].items() if name not in blocked
        }

    def _close_ahead(self) -> None:
        rollout, closes = self.rollout, schedule.closes_at(self.policy, self.record, self.now)
        if closes is None or rollout.phase not in ("scheduled", "running"):
            return
        if self.now < closes:
            rollout.wake_at = min(closes, rollout.wake_at or closes)
        else:
            waiting = self.nodes["waiting"].keys() - rollout.starting
            rollout.no_schedule = schedule.closable(self.snapshot, self.policy, waiting)
            if rollout.no_schedule and rollout.reason:
                rollout.reason += "; its nodes take no new work"

    def _decline_kept_nodes(self) -> None:
        rollout, snapshot = self.rollout, self.snapshot
        if not (rollout.unread or rollout.retarget):
            kept = snapshot.find(KEPT, True).keys() - self.ledger.claims.keys() - rollout.starting
            rollout.declined = [
                name for name in kept if self.record.spec.name in kept_for(snapshot.nodes[name])
            ]

    def _abort(self) -> None:
        if self.nodes["active"].keys() - self.ledger.stalls.keys():
            self._hold("aborting", "waiting for the nodes in progress")
        else:
            self._finish("aborted", left_by_abort(self.rollout))

    def _canary(self) -> None:
        nodes = self.nodes
        stage = canary_stage(
            self.snapshot, self.policy, self.ledger, self.record, nodes["done"], nodes["active"]
        )
        if stage.places:
            self.rollout.phase = "canary"
            self._proceed(at_most=stage.places)
        elif stage.soaked_at is None:
            self._hold("canary", "; ".join(filter(None, ["waiting for the canary", stage.obstacle])))
            self.rollout.open_ended = bool(stage.obstacle)
        elif stage.sickness:
            self._pause(stage.sickness)
        elif (soak := soak_stage(self.policy, self.record, stage, self.now)).concerns:
            self.record.concerns = [*(self.record.concerns or ()), *(each.key for each in soak.concerns)]
            self._pause(soak.reason)
        elif soak.reason:
            self._hold("soaking", soak.reason)
            self.rollout.wake_at, self.rollout.soak_due = soak.wake_at, soak.due
        else:
            self.record.promoted = True
            self._proceed()

    def _proceed(self, at_most: int | None = None) -> None:
        nodes, rollout = self.nodes, self.rollout
        choice = self._choose(at_most)
        if choice.start and self.versions.changes:
            # Not sooner: from then on, nodes that we have not chosen may get the new version too.
            self._retarget()
            return
        rollout.no_schedule, rollout.closing = choice.no_schedule, choice.closing
        rollout.start, rollout.wake_at = choice.start, choice.wake_at
        nodes["waiting"] = {**choice.waiting, **dict.fromkeys(rollout.starting, NEXT_IN_LINE)}
        nodes["blocked"].update(choice.blocked)
        if nodes["active"] or nodes["waiting"]:
            self.record.stalled_since = None
        if self.draining and choice.waiting and not choice.wake_at:
            budget = Budget(self.snapshot, self.policy, self.ledger, self.record.spec)
            if budget.refusal(choice.waiting, "upgrade"):
                self.record.needs_room = sorted(choice.waiting)
        if nodes["active"] or choice.start:
            return
        if reason := quarantines_fill_budget(self.snapshot, self.policy, self.ledger, rollout):
            self._pause(reason)
        elif nodes["waiting"]:
            rollout.reason = nodes["waiting"][min(nodes["waiting"])]
        else:
            self._wait_for_stragglers()

    def _choose(self, at_most: int | None = None) -> Choice:
        waiting, trials = self.nodes["waiting"], self.rollout.trials
        due = set(chain(*trials)) if self.record.spec.action == "test" else waiting.keys()
        choice = choose(
            self.snapshot,
            self.policy,
            self.ledger,
            self.record,
            due,
            self.now,
            at_most=at_most,
            trials=trials,
        )
        later = {name: waiting[name] for name in waiting.keys() - due}
        if later and choice.blocked and not (choice.start or choice.waiting or self.nodes["active"]):
            return replace(choice, blocked={**choice.blocked, **later})
        return replace(choice, waiting={**choice.waiting, **later}) if later else choice

    def _retarget(self) -> None:
        target, version = self.versions.changes[0]
        active = (self.snapshot.nodes.get(name) for name in self.nodes["active"])
        if any(node and node.changed for node in active):
            self._await(f"waiting for the nodes in progress, to set {target.title} to {version}")
        else:
            self.rollout.retarget = self.versions.changes
            self._await(f"setting {target.title} to {version}")

    def _await(self, reason: str) -> None:
        self.rollout.phase, self.rollout.reason = "canary" if self.record.in_canary else "running", reason
        self.nodes["waiting"] = dict.fromkeys(self.nodes["waiting"], reason)

    def _wait_for_stragglers(self) -> None:
        settings = self.policy.upgrade
        patience = settings.wait_for_blocked if self.nodes["blocked"] else settings.wait_for_skipped
        tests = self.record.spec.action == "test"
        if tests and not self.nodes["blocked"]:
            patience = timedelta()
        # It will be kept empty for this rollout, however long the other's work takes.
        if busy := self.nodes["skipped"].keys() & self.ledger.claims.keys() - self.ledger.stalls.keys():
            self.record.stalled_since = None
            self.rollout.reason = f"waiting for {min(busy)}: {self.nodes['skipped'][min(busy)]}"
            return
        self.record.stalled_since = self.record.stalled_since or self.now
        ends_at = self.record.stalled_since + patience
        if (tests or self.nodes["blocked"]) and self.record.deadline:
            # The work that blocks a node may yet end by itself.
            ends_at = max(ends_at, self.record.deadline)
        if self.now >= ends_at:
            self._conclude()
            return
        example = "{}: {}".format(*min((self.nodes["blocked"] or self._stragglers()).items()))
        self.rollout.reason = f"waiting until {ends_at:%Y-%m-%d %H:%M:%S} UTC for {example}"
        self.rollout.wake_at = min(ends_at, self.rollout.wake_at or ends_at)

    def _conclude(self) -> None:
        self._finish(*ending(self.snapshot, self.policy, self.ledger, self.rollout))

    def _finish(self, phase: Phase, reason: str) -> None:
        reminders = helm_reminders(self.snapshot, self.policy, self.record.targets)
        if self.record.given_up:
            self.nodes["skipped"] |= dict.fromkeys(self.nodes["done"], "the drain gave up")
            self.nodes["done"] = {}
        self._hold(phase, "; ".join(filter(None, [reason, *reminders, *self.rollout.remarks[:5]])))
        self.record.holds_nodes = bool(held_by(self.snapshot, self.record)) or None
        self.record.result = self.rollout.brief_status()
        self.record.result.finished_at = self.now
        self.record.failures, self.record.adopted = [], []

    def _pause(self, reason: str) -> None:
        self.record = self.rollout.record = self.record.with_pause(reason, self.now, itself=True)
        self._hold("paused", reason)

    def _hold(self, phase: Phase, reason: str) -> None:
        if phase in ("awaiting-approval", "scheduled", "canary", "soaking", "paused"):
            self._note_blocked()
        self.rollout.phase, self.rollout.reason = phase, reason
        self.nodes["waiting"] = dict.fromkeys(self.nodes["waiting"], reason if phase == "canary" else phase)
