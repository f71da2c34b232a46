"""Reads the node conditions of other people's detectors.

A finding's action is here what the detector advises. The rules have the last word.
"""

import re
from collections.abc import Iterator

from models.cluster.base import Condition
from models.cluster.node import Node
from models.incident import Action, Finding
from models.policy.remediation import RemediationPolicy, Rule
from scheduler.common.parsing import named_like
from scheduler.remediation.condition_words import healthy_when_true, looks_unhealthy
from scheduler.remediation.fault_table import DEFAULT_RULES, default_rule, laid_over
from scheduler.remediation.gpu_names import gpus_named
from scheduler.remediation.xids import xid_name, xid_named, xids_in

_EKS_GPU = "AcceleratedHardwareReady"
_EKS = {_EKS_GPU, "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"}
_GKE = "XidCriticalError"
_NVSENTINEL = re.compile(r"Gpu\w+Watch|SysLogs\w+")
_NVSENTINEL_XIDS = ("SysLogsXIDError", "SysLogsGPUFallenOff", "SysLogsSXIDError")
# A name that can only mean trouble with a GPU, though no rule knows it.
_GPU_TROUBLE = re.compile(
    r"(?i)(?!.*(?:ready|ok|(?<!un)healthy)$)"
    r"(?:amdgpu|(?=.*(?:gpu|xid|nvlink|nvidia))"
    r".*(?:error|errs?$|(?<!de)fault|fail|unhealthy|problem|lost|missing|fallen))"
)
_ADVICE: dict[str, Action] = {
    "NONE": "none",
    "COMPONENT_RESET": "reset",
    "RESTART_VM": "reboot",
    "RESTART_BM": "reboot",
    "REPLACE_VM": "replace",
}
_XID_154: dict[str, Action] = {
    "None": "none",
    "GPU Reset Required": "reset",
    "Drain and Reset": "reset",
    "Node Reboot Required": "reboot",
}
# EKS keeps only the latest reason, so the earlier ones are known by their messages.
_EKS_MESSAGES = {
    "NvidiaDoubleBitError": "Double Bit error",
    "NvidiaNVLinkError": "NVLink errors on",
    "NvidiaDeviceCountMismatch": "nvidia device files|GPUs for this instance type",
    "NvidiaFabricError": "GPU fabric health mask",
    "FabricManagerNotRunning": "Fabric Manager status",
    "DCGMDiagnosticFailure": "DCGM Diagnostic failed",
    "DCGMHealthCode": "health check system with error code (?P<code>[0-9]{1,4})",
    "DCGMError": "failed to .*DCGM|DCGM is not initialized",
}
_ENTRY_END = re.compile(r"Recommended ?Action(?:=|: ?)(\w+);?")
_ERROR_CODE = re.compile(r"(?:ErrorCode:|^\s*\[)([\w.-]{1,80})")
_NUMBER = re.compile(r"(?:S?XID[-_]?)?([0-9]{1,5})\b")
_FAULT_CODE = re.compile(r"FaultCode: ?(\w{1,40})")
_NO_RULE = Rule()


def read_condition(settings: RemediationPolicy, condition: Condition, boot_id: str = "") -> list[Finding]:
    """Nothing for a healthy condition, or for one that is not about faults."""
    kind, own = condition.type, _own_rule(settings, condition)
    unhealthy = kind not in _EKS if own.unhealthy_when is None else own.unhealthy_when
    if kind == "Ready" or condition.status != str(unhealthy):
        return []
    if kind == _EKS_GPU:
        return _eks(condition)
    if kind == _GKE:
        return _gke(condition, boot_id)
    if _NVSENTINEL.fullmatch(kind) or condition.reason == f"{kind}IsNotHealthy":
        return _nvsentinel(settings, condition)
    whole = _finding(condition, kind, condition.message)
    if kind in DEFAULT_RULES and "Xid" not in kind:
        # A harmless XID in its message does not take back what the condition itself says.
        return [whole, *_xids(condition, condition.message)]
    # A rule that gives only `unhealthyWhen` has said which status is the trouble.
    troubled = _GPU_TROUBLE.match(kind) and (own.unhealthy_when is not None or not healthy_when_true(kind))
    if own.action or kind in DEFAULT_RULES or xid_named(kind) or troubled:
        xids = _xids(condition, condition.message, kind, condition.reason)
        # Only a condition that is about XIDs is explained by a harmless one.
        return xids if xids and ("xid" in kind.lower() or not _harmless(xids)) else [whole, *xids]
    # Whatever its name, a condition that quotes an XID is about one.
    return _xids(condition, condition.message) if looks_unhealthy(condition) else []


def unread_conditions(settings: RemediationPolicy, node: Node) -> list[Condition]:
    """Those that look unhealthy, and that neither a reader nor a rule knows."""
    return [
        each
        for each in node.conditions
        if looks_unhealthy(each)
        and each.type != _GKE
        and not _own_rule(settings, each).action
        # A pattern makes no condition a fault, but it can say that one is none.
        and laid_over(settings.rules, [each.type], _code(each)).action != "none"
        and not read_condition(settings, each)
    ]


def _own_rule(settings: RemediationPolicy, condition: Condition) -> Rule:
    """The policy's rules that name this condition's type exactly."""
    own = {
        key: rule for key, rule in settings.rules.items() if condition.type in (key, key.rpartition("/")[0])
    }
    return laid_over(own, [condition.type], _code(condition)) if own else _NO_RULE


def _eks(condition: Condition) -> list[Finding]:
    *earlier, last = condition.message.split("; ")
    latest = xid_named(condition.reason) or condition.reason or condition.type
    found, unknown = [_finding(condition, latest, last)], []
    for message in dict.fromkeys([*earlier, last]):
        known = [*_xids(condition, message), *_eks_reasons(condition, message)]
        found += known
        if not known and message != last and "unknown XID" not in message:
            unknown.append(message)
    if unknown and _harmless(found):
        found.append(_finding(condition, condition.type, unknown[0]))
    return found


def _eks_reasons(condition: Condition, message: str) -> Iterator[Finding]:
    for reason, pattern in _EKS_MESSAGES.items():
        if match := re.search(pattern, message):
            yield _finding(condition, reason + match.groupdict().get("code", ""), message, code="")
            return


def _gke(condition: Condition, boot_id: str) -> list[Finding]:
    """Its reason is a JSON set of XIDs, and its message is the boot in which they happened."""
    if boot_id and re.fullmatch(r"[0-9a-f-]{36}", condition.message) and condition.message != boot_id:
        return []
    codes = re.findall(r'"([0-9]{1,5})": ?true', condition.reason)
    found = [_finding(condition, xid_name(code), "", code="") for code in codes]
    return found or _xids(condition, condition.message) or [_finding(condition, _GKE, condition.reason)]


def _nvsentinel(settings: RemediationPolicy, condition: Condition) -> list[Finding]:
    *entries, rest = _ENTRY_END.split(condition.message)
    found = []
    for text, advice in dict.fromkeys(zip(entries[::2], entries[1::2], strict=True)):
        found += _entry(condition, text, _ADVICE.get(advice, "manual"))
    if not found:
        return _entry(condition, rest, "manual")
    if _harmless(found) and rest.rstrip().endswith("..."):
        found.append(_finding(condition, condition.type, "its message was cut short, and may hide a fault"))
    elif {each.name for each in found} == {"Xid45"} and not named_like("Xid45", list(settings.rules)):
        # NVIDIA's catalog lets Xid 45 be ignored only beside the error that caused it.
        found += [
            each.model_copy(update={"name": condition.type, "via": ""})
            for each in found
            if each.action != "none"
        ]
    return found


def _entry(condition: Condition, text: str, advice: Action) -> list[Finding]:
    codes = _ERROR_CODE.findall(text)
    if condition.type in _NVSENTINEL_XIDS:
        switch = condition.type == "SysLogsSXIDError"
        numbered = {code: match[1] for code in codes if (match := _NUMBER.match(code))}
        names = {code: xid_name(number, switch=switch) for code, number in numbered.items()}
        found = [_finding(condition, name, text, advice, code) for code, name in names.items()]
        if found := found or [_finding(condition, name, text, advice) for name in xids_in(text)]:
            return found
    return [_finding(condition, condition.type, text, advice, code) for code in codes or [None]]


def _xids(condition: Condition, text: str, *words: str) -> list[Finding]:
    names = dict.fromkeys([*filter(None, map(xid_named, words)), *xids_in(text)])
    return [_finding(condition, name, text) for name in names]


def _harmless(found: list[Finding]) -> bool:
    return all((default_rule(each.name) or each).action == "none" for each in found)


def _code(condition: Condition) -> str:
    """AKS gives a code in the message. With other detectors, the reason tells one cause from another."""
    given = _FAULT_CODE.search(condition.message)
    return given[1] if given else condition.reason


def _finding(
    condition: Condition, name: str, text: str, advice: Action = "manual", code: str | None = None
) -> Finding:
    if name == "Xid154" and (named := re.findall(r"\(([^()]*)\)", text)):
        advice = _XID_154.get(named[-1], advice)
    return Finding(
        name=name[:100],
        action=advice,
        via="" if name == condition.type else condition.type[:100],
        detail=" ".join(text[:400].split())[:160],
        since=condition.last_transition_time,
        code=(_code(condition) if code is None else code)[:100],
        gpus=gpus_named(text, name),
    )
