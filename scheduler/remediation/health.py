"""A node's present faults, from all sources, and from when each counts."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.history import Outcome
from models.incident import ACTIONS, Finding, read_alerts
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.parsing import named_like
from scheduler.remediation.detectors import read_condition
from scheduler.remediation.device_faults import admission_errors, device_taints
from scheduler.remediation.fault_table import SLOW, rule_for
from scheduler.remediation.gpu_counts import missing_gpus
from scheduler.remediation.gpu_names import MOST_NAMES
from scheduler.remediation.xids import xid_name

_MOST_FINDINGS = 16
_SHOWN_ONCE = ("XIDError*", "GPUXIDErrors")
_AFTER_A_REBOOT = (Outcome.UPGRADED, Outcome.ROLLED_BACK, Outcome.REBOOTED)


def findings(snapshot: Snapshot, policy: Policy, node: Node, now: datetime, had: int = 0) -> list[Finding]:
    """One for each fault, gravest first, harmless ones too. `had` is the most GPUs the caller has seen."""
    settings = policy.remediation
    reported = [fault for each in node.conditions for fault in read_condition(settings, each, node.boot_id)]
    reported += [*device_taints(snapshot, policy, node), *admission_errors(snapshot, policy, node, now)]
    reported += [*_of_the_node(snapshot, policy, node, had), *_handed_in(node, now)]
    for each in reported:
        each.action = rule_for(settings, each).action or (each.action if settings.default_rules else "none")
    gravest: dict[str, Finding] = {}
    for each in sorted(reported, key=lambda each: -ACTIONS.index(each.action)):
        first = gravest.setdefault(each.name, each)
        if each.action != "none":
            first.gpus = list(dict.fromkeys(first.gpus + each.gpus))[:MOST_NAMES]
    return list(gravest.values())[:_MOST_FINDINGS]


def node_faults(snapshot: Snapshot, policy: Policy, node: Node, now: datetime, had: int = 0) -> list[Finding]:
    """Without applications' faults, and those that a rule switches off."""
    return [each for each in findings(snapshot, policy, node, now, had) if each.action != "none"]


def due_faults(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[Finding]:
    """Those that have lasted long enough, as far as the node shows, and those already in its incident."""
    known = node.incident.names if node.incident else []
    return [
        each
        for each in node_faults(snapshot, policy, node, now)
        if each.name in known or counts_from(policy, node, each, now) <= now
    ]


def overwritten_faults(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[Finding]:
    """The incident's faults whose detector now shows a harmless one in their place.

    Many detectors keep only the latest XID, and a grave one is often followed by Xid 45 or 63.
    AKS's shows each XID only until its next check.
    """
    incident = node.incident
    if incident is None or incident.boot_id != node.boot_id:
        return []
    present = findings(snapshot, policy, node, now)
    carriers, names = {each.via for each in present if each.action == "none"}, {each.name for each in present}
    gone = (each for each in incident.faults if each.via and each.name not in names)
    return [each for each in gone if each.via in carriers or named_like(each.via, _SHOWN_ONCE)]


def counts_from(
    policy: Policy, node: Node, fault: Finding, first_seen: datetime, booted: datetime | None = None
) -> datetime:
    """`first_seen` also bounds a time from a detector whose clock runs ahead."""
    rule = rule_for(policy.remediation, fault)
    due = min(fault.since or first_seen, first_seen) + (rule.after or timedelta())
    return max(due, grace_ends(policy, node, booted) or due) if rule.monitor else due


def grace_ends(policy: Policy, node: Node, booted: datetime | None = None) -> datetime | None:
    """A node shows no boot time, and it stays Ready through a reboot that is over before anyone notices.

    So the latest sign of a start counts. `booted` is when the caller saw the boot ID change.
    """
    ready = node.condition("Ready")
    signs = [node.created_at, ready.last_transition_time if ready else None, booted]
    signs += [
        each.at for each in node.history if each.boot_id == node.boot_id and each.outcome in _AFTER_A_REBOOT
    ]
    started = max(filter(None, signs), default=None)
    return started + policy.remediation.boot_grace if started else None


def is_expected(policy: Policy, fault: Finding) -> bool:
    """Whether stopping the operands, changing the driver or rebooting may itself cause it."""
    settings = policy.remediation
    return bool(rule_for(settings, fault).monitor) or named_like(fault.name, settings.expected_faults)


def _of_the_node(snapshot: Snapshot, policy: Policy, node: Node, had: int) -> Iterator[Finding]:
    if not node.ready:
        if ready := node.condition("Ready"):
            detail = ready.message[:160] or ready.reason
            yield Finding(name="NotReady", source="node", detail=detail, since=ready.last_transition_time)
        return
    yield from missing_gpus(snapshot, policy, node, had)


def _handed_in(node: Node, now: datetime) -> Iterator[Finding]:
    boot_id, _, reason = node.annotations.get(keys.SUSPECT, "").partition(" ")
    if boot_id and boot_id == node.boot_id:
        yield Finding(name="Suspect", source="suspect", detail=reason[:160])
    if evidence := node.annotations.get(keys.SLOW):
        yield Finding(name=SLOW, source="suspect", detail=evidence[:400])
    for alert in read_alerts(node.annotations.get(keys.ALERTS)).values():
        if alert.boot_id == node.boot_id and now < alert.expires:
            fault = alert_finding(alert.name, alert.xid, alert.summary, alert.started)
            yield fault.model_copy(update={"gpus": alert.gpus})


def alert_finding(name: str, xid: int | None, summary: str, started: datetime) -> Finding:
    name, via = (f"alert:{name}", "") if xid is None else (xid_name(xid), f"alert:{name}")
    return Finding(name=name, via=via, source="alert", detail=summary, since=started)
