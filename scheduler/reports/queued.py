"""All that has been asked for and has not begun, each with its cause and its age."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

from models import keys
from models.cluster.node_rollout import NodeRollout
from models.fleet import FleetStatus, Queued
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.admission import repair_refusal
from scheduler.common.text import some, stamp
from scheduler.fleet.gates import rollouts_halted
from scheduler.fleet.node_state import awaits_repair
from scheduler.reports.node_rollout import shown_status
from scheduler.rollout.admission import start_refusal
from scheduler.rollout.node_rollouts import has_started, record_of, spec_of
from scheduler.rollout.scheduled_tests import scheduled_tests
from scheduler.rollout.state import Rollout
from scheduler.rollout.taints import closed_by

_NO_WORKER = "no worker has taken it up yet"


def queued_work(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    status: FleetStatus,
    running: Mapping[str, Rollout],
    now: datetime,
) -> list[Queued]:
    requests = [
        Queued(kind="request", subject=owner, nodes=[each.node], cause=each.cause, since=each.since)
        for owner, each in sorted(ledger.requests.items(), key=lambda item: item[1].since)
    ]
    return [
        *requests,
        *_repairs(snapshot, policy, ledger, status),
        *(each for rollout in running.values() for each in _of_a_rollout(snapshot, rollout, now)),
        *_unstarted_objects(snapshot, ledger),
        *_tests(snapshot, policy, ledger, now),
    ]


def _repairs(snapshot: Snapshot, policy: Policy, ledger: Ledger, status: FleetStatus) -> Iterator[Queued]:
    causes = {
        "awaiting-approval": "it waits for approval",
        "awaiting-work": "it waits for physical work",
    }
    for out in status.out_of_service:
        node, owner = snapshot.nodes[out.node], keys.remediation_id(out.node)
        if awaits_repair(node) and not (out.node in ledger.claims or owner in ledger.requests):
            # The worker writes the cause on the node, which spares a look at the budget for each.
            cause = causes.get(out.state) or out.reason.partition("; waiting: ")[2]
            cause = cause or repair_refusal(snapshot, policy, ledger, node, by_person=False) or _NO_WORKER
            yield Queued(kind="repair", subject=owner, nodes=[out.node], cause=cause, since=out.since)


def _of_a_rollout(snapshot: Snapshot, rollout: Rollout, now: datetime) -> Iterator[Queued]:
    record, nodes = rollout.record, rollout.nodes
    subject = f"rollout/{record.spec.name}"
    by_cause = defaultdict(list)
    for name, cause in sorted(nodes["waiting"].items()):
        by_cause[rollout.reason if cause == rollout.phase else cause].append(name)
    scheduled = rollout.phase == "scheduled"
    since = record.paused_at if record.paused else record.due_at if record.due_at <= now else record.asked_at
    due = record.spec.start_at if scheduled else None
    if scheduled:
        by_cause = defaultdict(list, {rollout.reason: sorted(nodes["waiting"])})
    for cause, names in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        if not record.aborted:
            yield Queued(kind="rollout", subject=subject, nodes=names, cause=cause, since=since, due=due)
    if closed := sorted(closed_by(snapshot, record.spec.name)):
        start = record.spec.start_at if record.spec.action == "drain" else None
        why = f"so that they are empty by {stamp(start)}" if start else "until the rollout has taken them"
        cause = f"they take no new work, {why}"
        yield Queued(kind="closed", subject=subject, nodes=closed, cause=cause, since=since, due=start)


def _unstarted_objects(snapshot: Snapshot, ledger: Ledger) -> Iterator[Queued]:
    """A NodeRollout whose edit was refused is among them, though its rollout goes on."""
    for name, item in sorted(snapshot.all(NodeRollout).items()):
        shown, spec, subject = shown_status(item), spec_of(item), f"noderollout/{name}"
        stalled = (each for each in shown.conditions if (each.type, each.reason) == ("Stalled", "Refused"))
        if refusal := next(stalled, None):
            yield Queued(
                kind="refused", subject=subject, cause=refusal.message, since=refusal.last_transition_time
            )
        elif isinstance(spec, str):
            yield Queued(kind="refused", subject=subject, cause=spec, since=item.created_at)
        elif not (record_of(ledger, item) or has_started(item) or item.deleted_at):
            cause = "it has `paused: true`" if item.spec.get("paused") else _NO_WORKER
            yield Queued(kind="rollout", subject=subject, cause=cause, since=item.created_at)


def _tests(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> Iterator[Queued]:
    for spec, every in scheduled_tests(policy):
        last = ledger.upgrades.get(spec.name)
        if last and not last.result:
            continue
        due = last.started_at + every if last else None
        waiting = Queued(kind="test", subject=f"rollout/{spec.name}", cause="", due=due)
        if last and last.result and due and now < due:
            waiting.cause = f"it runs {some(spec.benchmarks, 4)} again at {stamp(due)}"
            waiting.since = last.result.finished_at
        elif refusal := start_refusal(snapshot, policy, ledger, spec, now):
            waiting.kind, waiting.cause, waiting.since = "refused", refusal, due
        else:
            waiting.cause = f"it is due, but {rollouts_halted(policy, ledger) or _NO_WORKER}"
            waiting.since = due
        yield waiting
