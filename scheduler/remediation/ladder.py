"""Chooses the next rung for a faulty node, or says why it needs a person."""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile

from models.cluster.node import Node
from models.history import Outcome
from models.incident import ACTIONS, REMEDIES, Finding, Incident, Remedy
from models.policy import Policy
from models.policy.remediation import Rule
from models.repair import Prescription, Rung
from models.values import roughly
from scheduler.common.text import counted
from scheduler.remediation.fault_table import SLOW, rule_for
from scheduler.remediation.offences import NO_OFFENCES, Offences, lemon_gpus
from scheduler.remediation.power import power_method

_DEVICE_ID_LABELS = ("amd.com/gpu.device-id", "beta.amd.com/gpu.device-id")
_DISCOVERED_DEVICE = "feature.node.kubernetes.io/pci-"


def prescribe(
    policy: Policy,
    node: Node,
    incident: Incident,
    present: Sequence[Finding],
    tried: Sequence[Rung],
    now: datetime,
    offences: Offences = NO_OFFENCES,
) -> Prescription:
    """`present` are the faults that the node has now; the incident has those that it was cordoned for."""
    settings, requested = policy.remediation, incident.request is not None
    incident = with_faults(incident, present)
    rules = [rule_for(settings, fault) for fault in incident.faults]

    def for_a_person(reason: str, *, physical: bool = False, drain: bool = True) -> Prescription:
        told = "; ".join([reason, *dict.fromkeys(rule.message for rule in rules if rule.message)])
        rung = "physical-work" if physical else "manual"
        return Prescription.model_validate(
            {"rung": rung, "faults": incident.summary, "reason": told, "drain": drain}
        )

    allowed = not needs_approval(policy, incident, present)
    if not requested and (reason := lemon(policy, node, incident.faults, now, offences)):
        return for_a_person(reason, drain=allowed)
    if not (present or tried or requested or incident.work_done):
        return Prescription(rung="recheck", faults=incident.summary, drain=False)
    if not allowed:
        return for_a_person("its repair has not been approved", drain=False)
    if not requested:
        if device := unsupported_device(policy, node):
            return for_a_person(f"automatic repair is not supported on device {device}")
        if not incident.work_done and any(rule.physical_action for rule in rules):
            return for_a_person("it needs physical work", physical=True)
        if any(fault.action == "manual" for fault in incident.faults):
            # The summary has only names, and a slow node shows a person nothing but these figures.
            numbers = [fault.detail for fault in incident.faults if fault.name == SLOW]
            return for_a_person("; ".join([*numbers, "no rule repairs it automatically"]))

    rungs = _rungs(policy, node, incident, rules)
    climbed = max((REMEDIES.index(rung) for rung in tried if rung in REMEDIES), default=-1)
    for rung in rungs:
        if rung not in tried and (rung not in REMEDIES or REMEDIES.index(rung) > climbed):
            return _with_details(policy, node, Prescription(rung=rung, faults=incident.summary), rules)
    return for_a_person("no remedy has helped" if tried else "remediation.ladder has no remedy for it")


def with_faults(incident: Incident, faults: Sequence[Finding]) -> Incident:
    merged = {fault.name: fault for fault in (*incident.faults, *faults)}
    gravest = sorted(merged.values(), key=lambda fault: -ACTIONS.index(fault.action))
    return incident.model_copy(update={"faults": gravest})


def needs_approval(policy: Policy, incident: Incident, present: Sequence[Finding]) -> bool:
    if incident.approved or incident.request is not None:
        return False
    wishes = [rule_for(policy.remediation, fault).approval for fault in (*incident.faults, *present)]
    return any(policy.remediation.approval if wish is None else wish for wish in wishes)


def lemon(
    policy: Policy, node: Node, faults: Sequence[Finding], now: datetime, offences: Offences = NO_OFFENCES
) -> str | None:
    """Why the node, or its faulty GPU, has had all its chances. No restart forgets them."""
    settings = policy.remediation
    entries = list(takewhile(lambda entry: entry.outcome != Outcome.RELEASED, reversed(node.history)))
    entries = [entry for entry in entries if entry.evidence not in offences.swapped_out]
    repairs = [entry for entry in entries if entry.outcome == Outcome.REPAIRED]
    for fault in faults:
        rule = rule_for(settings, fault)
        window = rule.attempts_window or settings.attempts_window
        count = sum(fault.name in entry.faults and now - entry.at < window for entry in repairs)
        if count >= (rule.attempts or settings.attempts):
            return f"lemon: {fault.name} is back after {counted(count, 'repair')} in {roughly(window)}"
    incidents = repairs + [entry for entry in entries if entry.outcome == Outcome.CLEARED]
    count = sum(bool(entry.faults) and now - entry.at < settings.lemon.window for entry in incidents)
    if count >= settings.lemon.incidents:
        return f"lemon: {counted(count, 'earlier incident')} in {roughly(settings.lemon.window)}"
    return next(lemon_gpus(policy, offences, faults, now), None)


def unsupported_device(policy: Policy, node: Node) -> str | None:
    """By AMD's labeller, in its plain and its mixed-node form, or by Node Feature Discovery."""
    found = set()
    for key, value in node.labels.items():
        if key in _DEVICE_ID_LABELS:
            found.add(value)
        elif key.startswith(_DEVICE_ID_LABELS):
            found.add(key.rpartition(".")[2])
        elif key.startswith(_DISCOVERED_DEVICE) and "_" in key:
            vendor, device = key.removeprefix(_DISCOVERED_DEVICE).partition(".")[0].rpartition("_")[::2]
            if vendor.endswith(("1002", "10de")):
                found.add(device)
    listed = {each.lower().removeprefix("0x") for each in policy.remediation.unsupported_devices}
    return min({each.lower().removeprefix("0x") for each in found} & listed, default=None)


def _rungs(policy: Policy, node: Node, incident: Incident, rules: Sequence[Rule]) -> list[Rung]:
    asked = [REMEDIES.index(fault.action) for fault in incident.faults if fault.action in REMEDIES]
    first = incident.start_at or REMEDIES[max(asked, default=REMEDIES.index("reboot"))]
    remedies = [each for each in REMEDIES[REMEDIES.index(first) :] if _possible(policy, node, each)]
    if rules and all(rule.skip_reboot for rule in rules) and not incident.start_at:
        return ["reset" if "reset" in remedies else "test"]
    return list(remedies)


def _possible(policy: Policy, node: Node, remedy: Remedy) -> bool:
    settings = policy.remediation
    if remedy not in settings.ladder:
        return False
    if remedy == "power-cycle":
        return power_method(policy, node.name) is not None
    return settings.replace.job is not None if remedy == "replace" else node.ready


def _with_details(
    policy: Policy, node: Node, prescription: Prescription, rules: Sequence[Rule]
) -> Prescription:
    settings = policy.remediation
    reboot = max(filter(None, (rule.reboot_timeout for rule in rules)), default=policy.reboot.timeout)
    power = power_method(policy, node.name)
    prescription.limit = {
        "reset": settings.reset_timeout,
        "reboot": reboot,
        "power-cycle": reboot + power.switching if power else reboot,
        "replace": settings.replace.timeout,
    }.get(prescription.rung)
    for rule in rules:
        if test := settings.tests.get(rule.test or ""):
            prescription.test, prescription.recipe = rule.test, rule.recipe
            prescription.test_limit = test.timeout
            break
    return prescription
