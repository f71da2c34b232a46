"""What became of each node of a rollout, from the nodes themselves, the ledger and the record."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.goal import DRIVER, REBOOT, Goal
from models.history import KEPT, HistoryEntry, Outcome, State
from models.ledger import Ledger
from models.measurement import BenchmarkResult
from models.operation import Operation
from models.policy import Policy
from models.report import NodeOutcome, NodeReport, Try
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeStatus
from scheduler.claims.marks import out_since
from scheduler.claims.membership import selected
from scheduler.fleet.node_state import is_parked
from scheduler.fleet.versions import is_version, reboot_not_needed, version_of
from scheduler.reports.left_out import left_out
from scheduler.rollout.all_or_none import result_now
from scheduler.rollout.assessment import assess

_Verdict = tuple[NodeOutcome, str]
_VERDICTS: dict[str, NodeOutcome] = {"good": "good", "slow": "slow", "undecided": "undecided"}


def node_reports(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    now: datetime,
    operations: Sequence[Operation],
    results: Sequence[BenchmarkResult],
) -> tuple[UpgradeStatus, list[NodeReport]]:
    """By name, with the status that they were judged under. `results` come gravest first."""
    entries = {name: found for name, node in snapshot.nodes.items() if (found := _entries(node, record))}
    for entry, name in _forgotten(operations, entries):
        entries[name] = sorted([*entries.get(name, []), entry], key=lambda each: each.at)
    claims = {name: claim for name, claim in ledger.claims.items() if claim.upgrade == record.spec.name}
    out_at = {
        name: (name in snapshot.nodes and out_since(snapshot.nodes[name], claim)) or now
        for name, claim in claims.items()
        # A release writes the node's history a moment before it ends the claim.
        if all(entry.token != claim.token for entry in entries.get(name, []))
    }
    if status := result_now(snapshot, policy, ledger, record):
        verdicts = _at_the_end(snapshot, policy, ledger, record, status, set(entries))
        # An abort does not wait for a node whose release the cluster refuses.
        stalled = claims.keys() & ledger.stalls.keys()
        verdicts |= {name: ("active", ledger.stalls[name].cause) for name in stalled}
    else:
        status, verdicts = _so_far(snapshot, policy, ledger, record, now)
    nodes = [
        _node_report(name, verdicts.get(name), entries.get(name, []), out_at.get(name), record, now)
        for name in sorted(verdicts.keys() | entries.keys())
    ]
    parked = _time_parked(operations, now) if record.commands else {}
    for each in nodes:
        each.parked = parked.get(each.node)
        if (node := snapshot.nodes.get(each.node)) and not each.version_before:
            each.version_before = _version_at(node, policy, record.spec.goal, record.started_at)
        if each.outcome == Outcome.UNCHANGED:
            each.version_after = each.version_after or each.version_before
    gravest = {each.node: each for each in reversed(results)} if record.spec.action == "test" else {}
    for each in nodes:
        if (result := gravest.get(each.node)) and result.verdict in _VERDICTS and each.outcome != "active":
            each.outcome = _VERDICTS[result.verdict]
            each.reason = result.reason and f"{result.benchmark}: {result.reason}"
    return status, nodes


def end_of(record: UpgradeRecord) -> datetime:
    return (record.result and record.result.finished_at) or record.started_at


def _entries(node: Node, record: UpgradeRecord) -> list[HistoryEntry]:
    """A name can be used again for another version; a rollback's entries aim at the old one."""
    return [
        entry
        for entry in node.history
        if entry.upgrade == record.spec.name
        # A reboot or a drain that is started again is done again.
        and (record.spec.action == "upgrade" or entry.at >= record.asked_at)
        and (entry.target == record.spec.goal or entry.at >= record.started_at)
    ]


def _time_parked(operations: Sequence[Operation], now: datetime) -> dict[str, timedelta]:
    parked: dict[str, timedelta] = {}
    for each in operations:
        for step, lasted in each.timed_steps(now):
            if step.state in (State.HELD, State.QUARANTINED):
                parked[each.node] = parked.get(each.node, timedelta()) + lasted
    return parked


def _forgotten(
    operations: Sequence[Operation], entries: Mapping[str, list[HistoryEntry]]
) -> list[tuple[HistoryEntry, str]]:
    known = {entry.token for each in entries.values() for entry in each}
    return [
        (_as_entry(each, at), each.node)
        for each in operations
        if each.id not in known and (at := each.concluded_at or each.finished_at)
    ]


def _as_entry(operation: Operation, at: datetime) -> HistoryEntry:
    concluded = operation.outcome in [*Outcome]
    return HistoryEntry(
        token=operation.id,
        owner=keys.node_upgrade_id(operation.rollout or "", operation.node),
        purpose="upgrade",
        outcome=Outcome(operation.outcome or "") if concluded else Outcome.SKIPPED,
        reason=operation.message if concluded else f"the node was {operation.outcome}",
        since=operation.started_at,
        at=at,
        target=operation.goal,
        previous=operation.before.get(DRIVER),
        version=operation.after.get(DRIVER),
        steps_before=Goal.of(operation.before).steps,
    )


def _so_far(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
) -> tuple[UpgradeStatus, dict[str, _Verdict]]:
    rollout = assess(snapshot, policy, ledger, record, now)
    nodes = rollout.nodes
    verdicts: dict[str, _Verdict] = {}
    verdicts |= {name: (Outcome.UNCHANGED, reason) for name, reason in nodes["done"].items()}
    verdicts |= {name: (Outcome.SKIPPED, reason) for name, reason in nodes["skipped"].items()}
    verdicts |= {name: ("waiting", reason) for name, reason in nodes["waiting"].items()}
    verdicts |= {name: ("blocked", reason) for name, reason in nodes["blocked"].items()}
    verdicts |= {name: ("active", reason) for name, reason in nodes["active"].items()}
    return rollout.status(most=0), verdicts


def _at_the_end(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    result: UpgradeStatus,
    claimed_before: set[str],
) -> dict[str, _Verdict]:
    """The nodes may have changed since, so their present state says nothing about this upgrade."""
    ended_at, verdicts = end_of(record), dict[str, _Verdict]()
    # The ledger lists only the first few, by name.
    skipped_more = result.counts.get("skipped", 0) > len(result.skipped)
    last_listed = max((each.node for each in result.skipped), default="")
    for name, node in selected(snapshot, policy, record.spec).items():
        if name in claimed_before or (node.created_at and node.created_at > ended_at):
            continue
        unlisted = skipped_more and name > last_listed
        if len(node.history) >= KEPT and node.history[-KEPT].since > record.started_at:
            verdicts[name] = "unknown", f"its last {KEPT} history entries no longer reach back this far"
        elif record.rolling_back:
            verdicts[name] = Outcome.UNCHANGED, "not changed by this upgrade"
        elif reason := _needed_nothing(node, policy, record, ended_at):
            verdicts[name] = Outcome.UNCHANGED, reason
        elif unlisted and (reason := _out_of_service_at(node, ledger, ended_at)):
            verdicts[name] = Outcome.SKIPPED, reason
        else:
            verdicts[name] = "not-taken", f"the {record.spec.action} ended without it ({result.phase})"
    for name, (kind, reason) in left_out(snapshot, record).items():
        verdicts[name] = "blocked" if kind == "blocked" else Outcome.SKIPPED, reason
    verdicts |= {each.node: (Outcome.SKIPPED, each.reason) for each in result.skipped}
    verdicts |= {each.node: ("blocked", each.reason) for each in result.blocked}
    return verdicts


def _out_of_service_at(node: Node, ledger: Ledger, time: datetime) -> str | None:
    """Why it was, where that left a dated trace. Someone else's cordon leaves none."""
    earlier = [entry for entry in node.history if entry.at <= time]
    following = next((entry for entry in node.history if entry.at > time), None)
    if (holder := following or ledger.claims.get(node.name)) and holder.since <= time:
        return f"in use by {holder.owner}"
    # A person may have lifted our cordon, unless it was still there to be released.
    stayed_parked = following.outcome == Outcome.RELEASED if following else is_parked(node)
    if stayed_parked and earlier and earlier[-1].outcome in (Outcome.HELD, Outcome.QUARANTINED):
        return f"{earlier[-1].outcome}: {earlier[-1].reason}"
    ready = node.condition("Ready")
    since = ready.last_transition_time if ready else None
    return "NotReady" if not node.ready and since and since <= time else None


def _needed_nothing(node: Node, policy: Policy, record: UpgradeRecord, ended_at: datetime) -> str | None:
    goal = record.spec.goal
    if goal == REBOOT:
        return reboot_not_needed(node, record.spec.only_if, record.asked_at, record.due_at)
    had = Goal(_version_at(node, policy, goal, ended_at) or "").versions
    reached = had and all(is_version(name, had.get(name), wanted) for name, wanted in goal.versions.items())
    return f"already at {goal}" if reached else None


def _version_at(node: Node, policy: Policy, goal: Goal, time: datetime) -> str | None:
    known = {name: version for name in goal.versions if (version := version_of(policy, node, name))}
    for entry in reversed(node.history):
        known |= entry.before if entry.at > time else {}
    return _part_of(known, goal)


def _version_after(entry: HistoryEntry, goal: Goal) -> str | None:
    if not (entry.version or entry.boot_id):
        return None
    steps = entry.steps_before | (Goal(entry.target or "").steps if entry.outcome == Outcome.UPGRADED else {})
    return _part_of(steps | ({DRIVER: entry.version} if entry.version else {}), goal)


def _part_of(versions: Mapping[str, str], goal: Goal) -> str | None:
    return Goal.of({name: versions[name] for name in goal.versions if name in versions}) or None


def _outcome(entry: HistoryEntry, record: UpgradeRecord) -> NodeOutcome:
    went_back = entry.outcome == Outcome.UPGRADED and entry.target != record.spec.goal
    return "reverted" if went_back else entry.outcome


def _node_report(
    name: str,
    verdict: _Verdict | None,
    entries: list[HistoryEntry],
    out_at: datetime | None,
    record: UpgradeRecord,
    now: datetime,
) -> NodeReport:
    """`out_at` is given while the upgrade holds the node."""
    last, goal = entries[-1] if entries else None, record.spec.goal
    if verdict is None or (last and verdict[0] == Outcome.UNCHANGED):
        assert last
        verdict = _outcome(last, record), last.reason
    outcome, reason = verdict
    tries = [
        Try(
            outcome=_outcome(entry, record),
            reason=entry.reason,
            started_at=entry.out_at or entry.since,
            finished_at=entry.at,
        )
        for entry in entries
    ]
    if out_at:
        tries.append(Try(outcome="active", reason=reason, started_at=out_at))
    spent = [max((each.finished_at or now) - each.started_at, timedelta()) for each in tries]
    return NodeReport(
        node=name,
        outcome=outcome,
        reason=reason,
        version_before=next(filter(None, (_part_of(each.before, goal) for each in entries)), None),
        version_after=_version_after(last, goal) if last and outcome != "active" else None,
        started_at=tries[0].started_at if tries else None,
        finished_at=tries[-1].finished_at if tries else None,
        out_of_service=sum(spent, timedelta()) if tries else None,
        tries=tries,
    )
