"""The one write that takes a claimed node out of service, and mirrors the claim on it."""

from collections.abc import Mapping
from datetime import datetime

from models import keys
from models.cluster.node import Node, Taint
from models.history import Baseline, State, read_baseline
from models.ledger import Claim
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import Ticket
from scheduler.claims.holding import Cause, Interruption
from scheduler.claims.validation import baseline_of
from scheduler.common.text import stamp
from scheduler.drain.operands import next_operands
from scheduler.drain.step import next_drain_step
from scheduler.fleet.node_state import automation_refusal, awaits_repair, is_parked
from scheduler.fleet.other_controllers import opt_out
from scheduler.fleet.quarantine import quarantine_marks
from scheduler.operators import backend_of
from scheduler.operators.preflight import node_refusal
from scheduler.remediation.gpu_counts import gpus_to_restore


def cordon_refusal(snapshot: Snapshot, policy: Policy, claim: Claim, node: Node) -> Interruption | None:
    """What has happened to the node since it was claimed that forbids the cordon."""
    if claim.purpose == "upgrade" and (reason := automation_refusal(node, take_quarantined=True)):
        return Interruption(Cause.WITHDRAWN, reason)
    if claim.purpose == "repair" and not (claim.by_person or awaits_repair(node)):
        return Interruption(Cause.WITHDRAWN, "the node no longer waits for a repair")
    backend = backend_of(snapshot, policy, node)
    if not node.unschedulable and (objection := next(backend.cordon_objections(), None)):
        # An upgrade pauses for the same reason, and will take the node again.
        return Interruption(Cause.WITHDRAWN if claim.purpose == "upgrade" else Cause.FAILED, str(objection))
    return None


def decide_cordon(
    snapshot: Snapshot, policy: Policy, ticket: Ticket, node: Node, now: datetime
) -> NodeChange:
    claim, parked = ticket.claim, is_parked(node)
    incident = ticket.incident or (node.incident if parked else None)
    labels, annotations = opt_out(node)
    our_cordon = not node.unschedulable or (parked and keys.CORDONED in node.annotations)
    state, taints = _first_step(snapshot, policy, ticket, node, now)
    return NodeChange(
        unschedulable=True,
        labels=labels | {keys.STATE: state},
        annotations={
            **annotations,
            **quarantine_marks(node),
            keys.INCIDENT: incident.model_dump_json(exclude_defaults=True) if incident else None,
            keys.TOKEN: claim.token,
            keys.OWNER: claim.owner,
            keys.CLAIM: claim.model_dump_json(exclude_none=True),
            keys.SINCE: stamp(now),
            keys.BASELINE: _baseline(snapshot, policy, ticket, node).model_dump_json(),
            keys.CORDONED: "true" if our_cordon else None,
            keys.CHANGED: "true" if parked and node.changed else None,
            keys.REASON: None,
            keys.KEPT_FOR: None,
        },
        taints={**taints, keys.OUTDATED_TAINT: None},
        command=ticket.command,
    )


def _baseline(snapshot: Snapshot, policy: Policy, ticket: Ticket, node: Node) -> Baseline:
    # A parked node is still under our cordon, and must get back what it had before that.
    earlier = read_baseline(node.annotations.get(keys.BASELINE)) if is_parked(node) else None
    baseline = earlier or baseline_of(snapshot, policy, node, ticket.previous)
    baseline.steps = ticket.steps_before | baseline.steps
    if ticket.claim.purpose == "repair":
        baseline.gpus = gpus_to_restore(snapshot, policy, node, baseline.gpus)
    return baseline


def _first_step(
    snapshot: Snapshot, policy: Policy, ticket: Ticket, node: Node, now: datetime
) -> tuple[State, Mapping[str, Taint | None]]:
    """An upgrade's drain follows at once if nothing forbids it, and so can share this write."""
    driver = ticket.claim.goal.driver
    # A benchmark needs the operands.
    if not driver or ticket.benchmarks or node_refusal(snapshot, policy, node, driver):
        return State.CORDONED, {}
    # A pod may be bound up to this moment. Only the host's barrier would take nothing away from it.
    on_host = backend_of(snapshot, policy, node).name == "host"
    if on_host and not next_drain_step(snapshot, policy, node.name, now).remaining:
        return State.DRAINING, next_operands(snapshot, policy, node)[0].taints
    return State.DRAINING, {}
