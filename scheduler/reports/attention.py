"""What stays as it is until a person acts, each with the command to type."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import get_args

from models import keys
from models.fleet import Attention, FleetStatus, RolloutSummary
from models.history import State
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.claims.blocked_repairs import was_blocked
from scheduler.common.text import counted, some, stamp
from scheduler.fleet.gates import may_write, repairs_halted
from scheduler.fleet.gpus import fleet
from scheduler.fleet.node_state import has_no_schedule_taint
from scheduler.remediation.health import due_faults
from scheduler.remediation.triage import incident_refusal
from scheduler.reports.node_list import may_be_faulty
from scheduler.rollout.admission import reopening_refusal
from scheduler.rollout.all_or_none import held_by
from scheduler.rollout.node_rollouts import PAUSED
from scheduler.rollout.state import Rollout

_GRAVEST_FIRST = get_args(Attention.model_fields["kind"].annotation)


def needs_a_person(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    status: FleetStatus,
    running: Mapping[str, Rollout],
    now: datetime,
) -> list[Attention]:
    found = [
        *_of_the_engine(status),
        *(() if may_write(policy) or status.policy_error else _left_closed(snapshot)),
        *_of_nodes(snapshot, ledger, status),
        # Without a valid policy, nothing here knows whether the workers repair.
        *(() if status.policy_error else _faults_in_service(snapshot, policy, ledger, now)),
        *_of_other_objects(status),
    ]
    for summary in status.rollouts:
        if rollout := running.get(summary.name):
            found += _of_a_running_rollout(rollout, summary)
        else:
            found += _of_an_ended_rollout(snapshot, policy, ledger, ledger.upgrades[summary.name], summary)
    return sorted(found, key=lambda each: (_GRAVEST_FIRST.index(each.kind), each.since or now, each.subject))


def _ours(*words: str) -> str:
    return shlex.join(["gpurefit", *words])


def _kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def _of_the_engine(status: FleetStatus) -> Iterator[Attention]:
    if status.stopped:
        what = f"the engine is stopped, and starts no disruption: {status.stopped}"
        # A stop that was set with kubectl has left no command.
        given = next((each for each in status.commands if each.command in ("stop", "go")), None)
        since = given.at if given and given.command == "stop" else None
        yield Attention(kind="stop", subject="engine", what=what, since=since, command=_ours("go"))
    if breaker := status.breaker:
        yield Attention(
            kind="breaker",
            subject="breaker",
            what=f"it is open, and automatic work has stopped: {breaker.reason}",
            since=breaker.since,
            command=_ours("breaker", "reset"),
        )
    if status.policy_error:
        yield Attention(
            kind="policy",
            subject="policy",
            what=f"it is invalid, so do not restart the workers: {status.policy_error}",
            command=_kubectl("-n", keys.NAMESPACE, "edit", "configmap", keys.POLICY_CONFIGMAP),
        )


def _left_closed(snapshot: Snapshot) -> Iterator[Attention]:
    """In observe mode, no worker may lift a taint."""
    closed = [node.name for node in snapshot.nodes.values() if has_no_schedule_taint(node)]
    if closed:
        yield Attention(
            kind="policy",
            subject="policy",
            what=f"it only observes, so {some(closed)} will stay closed to new work",
            command=_kubectl("taint", "nodes", "--all", f"{keys.OUTDATED_TAINT}-"),
        )


def _of_nodes(snapshot: Snapshot, ledger: Ledger, status: FleetStatus) -> Iterator[Attention]:
    for stall in status.stalled:
        yield Attention(
            kind="refused-write",
            subject=f"node/{stall.node}",
            what=stall.reason,
            since=stall.since,
            command=_ours("doctor"),
        )
    for out in status.out_of_service:
        name, subject, since = out.node, f"node/{out.node}", out.since
        if name in ledger.claims:
            continue
        approve = _ours("node", "approve", name)
        if out.state == State.AWAITING_APPROVAL:
            what = f"its repair waits for approval: {out.reason.partition('; waiting: ')[0]}"
            yield Attention(kind="approval", subject=subject, what=what, since=since, command=approve)
        elif out.state == State.AWAITING_WORK:
            what = out.reason.removesuffix(f"; then run `{approve}`")
            yield Attention(kind="physical-work", subject=subject, what=what, since=since, command=approve)
        elif out.state == State.HELD and out.reason.startswith("ticket "):
            what = f"it has passed its validation, and is held for {out.reason}"
            release = _ours("node", "release", name)
            yield Attention(kind="quarantine", subject=subject, what=what, since=since, command=release)
        elif out.state == State.QUARANTINED and not out.ticket:
            # Such a repair goes on by itself once the blocker has gone, but not after a ticket.
            blocked = was_blocked(snapshot.nodes[name])
            ack, explain = _ours("node", "ack", name, "--ticket", "TICKET"), _ours("node", "explain", name)
            yield Attention(
                kind="quarantine",
                subject=subject,
                what=f"it is quarantined and has no ticket: {out.reason}",
                since=since,
                command=explain if blocked else ack,
                alternatives=[_ours("node", "remediate", name), _ours("node", "release", name)],
            )


def _faults_in_service(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime
) -> Iterator[Attention]:
    """While repairs are halted, nothing cordons a faulty node, and work keeps landing on it."""
    halted = repairs_halted(policy, ledger)
    nodes = fleet(snapshot, policy) if halted else {}
    for node, maybe in zip(nodes.values(), may_be_faulty.each(snapshot, policy, nodes), strict=True):
        faults = due_faults(snapshot, policy, node, now) if maybe and node.ready else []
        if faults and not incident_refusal(ledger, node, faults):
            yield Attention(
                kind="fault",
                subject=f"node/{node.name}",
                what=f"it has {some([each.name for each in faults])} and takes work, as repairs are halted",
                since=min(filter(None, (each.since for each in faults)), default=None),
                command=_ours("node", "explain", node.name),
            )


def _of_other_objects(status: FleetStatus) -> Iterator[Attention]:
    for each in status.changed_workloads:
        namespace, _, name = each.workload.partition("/")
        if each.overdue:
            yield Attention(
                kind="overdue-workload",
                subject=f"workload/{each.workload}",
                what=f"it was {each.change} to drain {each.node}, and should be back by now",
                since=each.since,
                command=_kubectl(
                    "-n", namespace, "get", "events", f"--field-selector=involvedObject.name={name}"
                ),
            )
    for refused in (each for each in status.queued if each.kind == "refused"):
        is_object = refused.subject.startswith("noderollout/")
        yield Attention(
            kind="refused-rollout",
            subject=refused.subject,
            what=f"it was refused: {refused.cause}",
            since=refused.since,
            # The others are scheduled tests, which the policy defines.
            command=_kubectl("edit", refused.subject) if is_object else _ours("doctor"),
        )


def _of_a_running_rollout(rollout: Rollout, summary: RolloutSummary) -> Iterator[Attention]:
    record, name, subject = rollout.record, summary.name, f"rollout/{summary.name}"
    look = _ours("rollout", "status", name)
    if record.asking:
        yield Attention(
            kind="approval",
            subject=subject,
            what=rollout.reason.partition("; read its plan")[0],
            since=record.steered_at or record.asked_at,
            command=_ours("rollout", "approve", name, "--plan", record.asking),
        )
    if record.paused and summary.phase == "paused":
        unpause = _kubectl("patch", f"noderollout/{name}", "--type=merge", "-p", '{"spec":{"paused":false}}')
        back = {"drain": ["release"], "upgrade": ["rollback"]}.get(record.spec.action, [])
        others = ["retry", *back, "abort"] if record.paused_itself else []
        yield Attention(
            kind="paused",
            subject=subject,
            what=f"it paused itself: {record.paused}" if record.paused_itself else record.paused,
            since=record.paused_at,
            command=unpause if record.paused.startswith(PAUSED) else _ours("rollout", "resume", name),
            alternatives=[_ours("rollout", each, name) for each in others],
        )
    if summary.deadline and summary.deadline_missed and not record.result:
        left = counted(sum(summary.counts[kind] for kind in ("active", "waiting", "blocked")), "node")
        what = f"it has missed its deadline, {stamp(summary.deadline)}, with {left} to go"
        yield Attention(
            kind="missed-deadline", subject=subject, what=what, since=summary.deadline, command=look
        )
    if (blocked := rollout.nodes["blocked"]) and not (record.result or record.aborted):
        what = "it cannot take {}; {}: {}".format(counted(len(blocked), "node"), *min(blocked.items()))
        yield Attention(kind="blocked", subject=subject, what=what, since=record.asked_at, command=look)


def _of_an_ended_rollout(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, summary: RolloutSummary
) -> Iterator[Attention]:
    name, subject, since = summary.name, f"rollout/{summary.name}", summary.finished_at
    if held := held_by(snapshot, record):
        what = f"it holds {some(held)} until the work on the machines is done"
        release = _ours("rollout", "release", name)
        yield Attention(kind="drain", subject=subject, what=what, since=since, command=release)
    # A test is incomplete when it has found slow nodes, and those are quarantined.
    elif (
        summary.phase == "incomplete"
        and record.spec.action != "test"
        and not reopening_refusal(snapshot, policy, ledger, record, rollback=False)
    ):
        yield Attention(
            kind="incomplete",
            subject=subject,
            what=f"it ended incomplete: {summary.reason}",
            since=since,
            command=_ours("rollout", "retry", name),
            alternatives=[_ours("rollout", "report", name)],
        )
