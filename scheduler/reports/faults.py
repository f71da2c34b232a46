"""A node's faults, explained: what each means, and what is or would be done about it."""

from datetime import datetime

from models import keys
from models.cluster.base import Condition
from models.cluster.node import Node
from models.incident import Finding, Incident
from models.ledger import Ledger
from models.plan import Fault
from models.policy import Policy
from models.snapshot import Snapshot
from models.values import plain_line, roughly
from scheduler.common.text import some, stamp
from scheduler.fleet.gates import repairs_enforced, repairs_halted
from scheduler.fleet.identities import known_gpus
from scheduler.remediation.alert_nodes import unmatched_alerts
from scheduler.remediation.detectors import unread_conditions
from scheduler.remediation.fault_table import rule_for
from scheduler.remediation.gpu_counts import MIG_STUCK
from scheduler.remediation.health import counts_from, findings, grace_ends, is_expected
from scheduler.remediation.ladder import lemon, needs_approval, prescribe, unsupported_device
from scheduler.remediation.offences import NO_OFFENCES, Offences, offences_of
from scheduler.remediation.triage import incident_refusal
from scheduler.reports.gpus import present_incident


def explain_faults(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, name: str, now: datetime
) -> list[Fault]:
    """The node's present faults, gravest first."""
    node = snapshot.nodes.get(name)
    if node is None:
        return []
    incident = present_incident(snapshot, policy, node, known_gpus(snapshot, policy, node), now)
    offences = offences_of(snapshot, policy, node, incident)
    faults = [
        explain(policy, ledger, node, each, now, offences) for each in findings(snapshot, policy, node, now)
    ]
    return sorted(faults, key=lambda fault: fault.action == "none")


def unread_signs(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[str]:
    """What may be a fault of this node, though nothing will be done about it."""
    warnings = [unread_warning(each) for each in unread_conditions(policy.remediation, node)]
    if alerts := {str(each) for each in unmatched_alerts(snapshot, now).values()}:
        warnings.append(f"this may be about any node: {some(alerts)}")
    return warnings


def unread_warning(condition: Condition) -> str:
    said = " ".join((condition.message or condition.reason)[:300].split())[:160]
    named = f"condition {condition.type[:100]} is {condition.status}" + (f" ({said})" if said else "")
    return plain_line(f"{named}, and is ignored because remediation.rules has no rule for it")


def explain(
    policy: Policy,
    ledger: Ledger,
    node: Node,
    fault: Finding,
    now: datetime,
    offences: Offences = NO_OFFENCES,
) -> Fault:
    if excuse := _excuse(policy, node, fault, now):
        return Fault(action="none", reason=f"{fault}: {excuse}")
    rule = rule_for(policy.remediation, fault)
    by_hand = (
        rule.physical_action
        or unsupported_device(policy, node)
        or lemon(policy, node, [fault], now, offences)
    )
    plan = _plan(policy, node, fault, now, offences)
    if rule.after and fault.since is None:
        plan += f", if it lasts {roughly(rule.after)}"
    if reason := incident_refusal(ledger, node, [fault]):
        outlook = f"the node is {reason}"
    elif not repairs_enforced(policy):
        outlook = f"observe mode; it would {plan}"
    elif reason := repairs_halted(policy, ledger):
        outlook = f"it would {plan}, but {reason}"
    else:
        outlook = f"it will {plan}"
    return Fault(action="manual" if by_hand else fault.action, reason=f"{fault}: {outlook}")


def _excuse(policy: Policy, node: Node, fault: Finding, now: datetime) -> str | None:
    if fault.action == "none":
        return "no fault of the node: an application's, harmless, or switched off by the policy"
    if node.incident and fault.name in node.incident.names:
        return None
    if node.token and is_expected(policy, fault):
        return f"expected while {node.annotations.get(keys.OWNER)} works on the node"
    if fault.name == MIG_STUCK and (after := rule_for(policy.remediation, fault).after):
        return f"that is usual while it works, and counts as a fault if it lasts {roughly(after)}"
    grace = grace_ends(policy, node)
    if rule_for(policy.remediation, fault).monitor and grace and now < grace:
        return f"the node has just started, and may be loading its driver until {stamp(grace)}"
    if fault.since and now < (due := counts_from(policy, node, fault, now)):
        return f"it counts as a fault if it lasts until {stamp(due)}"
    return None


def _plan(policy: Policy, node: Node, fault: Finding, now: datetime, offences: Offences) -> str:
    incident = Incident(id="", boot_id=node.boot_id, since=now, faults=[fault])
    steps = "cordon, wait for approval, drain" if needs_approval(policy, incident, []) else "cordon, drain"
    first = prescribe(
        policy, node, incident.model_copy(update={"approved": True}), [fault], [], now, offences
    )
    return f"{steps} and call a person ({first.reason})" if first.reason else f"{steps} and {first.rung}"
