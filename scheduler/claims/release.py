"""The one write that ends a claim on its node."""

from datetime import datetime

from models import keys
from models.cluster.node import Node
from models.history import Baseline, HistoryEntry, Outcome, State, append_history, read_baseline
from models.incident import Finding, Incident, Source
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import Release
from models.values import plain_line
from scheduler.claims.marks import CLAIM_MARKS, back_in_service, incident_marks, operands_back, out_since
from scheduler.common.text import digest
from scheduler.fleet.gates import repairs_enforced
from scheduler.fleet.node_state import awaits_repair, is_parked
from scheduler.fleet.quarantine import quarantine_resumed, ticket_under_claim
from scheduler.remediation.health import due_faults
from scheduler.remediation.ladder import with_faults

# No detector withdraws these, so whoever has validated the node does.
_VOUCHED_FOR: dict[Outcome, tuple[Source, ...]] = {
    Outcome.REPAIRED: ("suspect",),
    Outcome.RELEASED: ("suspect", "alert"),
}
_KEPT_IN: dict[Source, list[str]] = {"suspect": [keys.SUSPECT, keys.SLOW], "alert": [keys.ALERTS]}


def may_return(node: Node | None, request: Release) -> bool:
    if node is None or node.uid != request.ticket.claim.uid or request.outcome == Outcome.QUARANTINED:
        return False
    return not node.changed or (request.validated is not None and request.validated.boot_id == node.boot_id)


def faults_to_repair(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[Finding]:
    """Why a release leaves a node to the repair that it awaits. Validating it now would quarantine it."""
    return _faults_left(snapshot, policy, node, Outcome.RELEASED, now) if awaits_repair(node) else []


def needs_validation(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> bool:
    return is_parked(node) and not faults_to_repair(snapshot, policy, node, now)


def release_warning(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> str | None:
    """What a person should know before they release a node that has a fault."""
    faults = _faults_left(snapshot, policy, node, Outcome.RELEASED, now)
    if faults and awaits_repair(node):
        return f"{node.name} stays cordoned for its repair, because it still has {faults[0].name}"
    if faults and is_parked(node):
        remedy = f"`gpurefit node remediate {node.name}` repairs it"
        return f"{node.name} fails its validation for as long as it has {faults[0].name}; {remedy}"
    return None


def decide_release(
    snapshot: Snapshot, policy: Policy, node: Node, request: Release, lingering: str | None, now: datetime
) -> NodeChange:
    """`lingering` names a pod of ours that could still act on the machine."""
    outcome, reason = request.outcome, request.reason
    if node.token != request.ticket.claim.token:
        # A node that we never cordoned only gains a history entry.
        return NodeChange(annotations=_history(node, request, outcome, reason, now))

    hold = {Outcome.HELD: reason, Outcome.RELEASED: None}.get(outcome, node.hold)
    faults, incident = _faults_left(snapshot, policy, node, outcome, now), node.incident
    ticket = ticket_under_claim(node) if node.unschedulable and outcome != Outcome.RELEASED else ""
    unattended = node.unschedulable and hold is None and not ticket
    goes_on = outcome in (Outcome.HANDED_OVER, Outcome.PAUSED) and unattended
    unrepaired = outcome == Outcome.GIVEN_BACK and node.unschedulable and bool(incident and incident.faults)
    quarantine = lingering is not None or unrepaired or not (goes_on or may_return(node, request))
    if ticket and hold is None and not quarantine:
        # Whoever has the ticket may be about to switch the machine off.
        hold = f"ticket {ticket}"
    shown = hold
    if quarantine and outcome == Outcome.HELD and lingering is None:
        # A person drained a quarantined node. That succeeded, and the quarantine keeps its cause.
        causes = [entry.reason for entry in node.history if entry.outcome == Outcome.QUARANTINED]
        shown = "; ".join([*causes[-1:], f"held: {hold}"])
    elif quarantine:
        if outcome == Outcome.SKIPPED and node.state == State.INSTALLING:
            goal = request.ticket.claim.goal
            pending = f"{'that' if goal.steps else goal.words} may load at its next boot"
            reason += f"; {pending}, so use `upgrade retry` or `rollback` rather than `node release`"
        outcome = Outcome.QUARANTINED
        reason = f"pod {lingering} would not stop" if lingering else reason or "rebooted after its validation"
        if incident and unrepaired and request.ticket.claim.purpose == "repair":
            reason = f"{incident.summary}: {reason}"
        if node.annotations.get(keys.POWER, "").endswith(" ForceOff") and "may be off" not in reason:
            reason += "; its power cycle was cut short, so the machine may be off"

    marks = CLAIM_MARKS | _history(node, request, outcome, reason, now)
    marks |= {key: None for source in _VOUCHED_FOR.get(outcome, ()) for key in _KEPT_IN[source]}
    if not node.annotations.get(keys.SUSPECT, "").startswith(f"{node.boot_id} "):
        marks[keys.SUSPECT] = None

    if quarantine or hold is not None:
        marks |= {keys.REASON: reason if outcome.failed else shown, keys.HOLD: hold}
        marks[keys.CHANGED] = "true" if quarantine else None
        if quarantine:
            marks |= quarantine_resumed(node, request.ticket.claim, outcome, reason, hold)
        if not node.unschedulable:
            marks[keys.CORDONED] = "true"
        if incident and not request.validated:
            latest = with_faults(incident, faults).model_copy(update={"boot_id": node.boot_id})
            marks[keys.INCIDENT] = latest.model_dump_json(exclude_defaults=True)
        else:
            marks[keys.INCIDENT] = None
        return operands_back(node, {keys.STATE: State.QUARANTINED if quarantine else State.HELD}, marks, True)
    if goes_on and outcome == Outcome.PAUSED:
        marks |= {keys.REASON: reason, keys.CHANGED: "true"}
        return operands_back(node, {keys.STATE: State.AWAITING_WORK}, marks)
    if goes_on or (faults and node.unschedulable and keys.CORDONED in node.annotations):
        # It stays cordoned: new work must not land between this owner and the repair.
        fresh = Incident(id=digest(node.token, "next"), boot_id=node.boot_id, since=now, faults=faults)
        marks |= incident_marks(node, fresh) | {keys.CHANGED: None if may_return(node, request) else "true"}
        if outcome == Outcome.RELEASED:
            marks |= dict.fromkeys([keys.HOLD, keys.QUARANTINE])
            reason = "; ".join(filter(None, [reason, f"it stays cordoned for a repair: {fresh.summary}"]))
            marks |= _history(node, request, outcome, reason, now)
        return operands_back(node, {keys.STATE: State.FAULTY}, marks)
    return back_in_service(node, marks)


def _faults_left(
    snapshot: Snapshot, policy: Policy, node: Node, outcome: Outcome, now: datetime
) -> list[Finding]:
    if not repairs_enforced(policy):
        return []
    faults = due_faults(snapshot, policy, node, now)
    return [fault for fault in faults if fault.source not in _VOUCHED_FOR.get(outcome, ())]


def _history(
    node: Node, request: Release, outcome: Outcome, reason: str, now: datetime
) -> dict[str, str | None]:
    claim = request.ticket.claim
    baseline = read_baseline(node.annotations.get(keys.BASELINE)) or Baseline()
    validated = None if outcome == Outcome.QUARANTINED else request.validated
    entry = HistoryEntry(
        token=claim.token,
        owner=claim.owner,
        purpose=claim.purpose,
        outcome=outcome,
        reason=plain_line(reason),
        since=claim.since,
        at=now,
        out_at=out_since(node, claim) or now,
        upgrade=claim.upgrade,
        attempt=claim.attempt,
        target=claim.version,
        previous=baseline.version,
        steps_before=baseline.steps,
        version=validated and validated.version,
        boot_id=validated and validated.boot_id,
        gpus=baseline.gpus,
        layout=baseline.layout,
        changed=outcome == Outcome.HANDED_OVER and node.changed,
    )
    if claim.purpose == "repair" and node.token == claim.token and (incident := node.incident):
        entry.faults, entry.evidence = incident.names, keys.evidence_name(incident.id)
        entry.faulted_at = incident.since if incident.request is None else None
    return {keys.HISTORY: append_history(node.annotations.get(keys.HISTORY), entry)}
