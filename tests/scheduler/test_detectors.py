"""Each detector's own words, and what shows when nobody understands them."""

from datetime import timedelta

import pytest

from models.incident import Finding, Incident
from scheduler.remediation.detectors import unread_conditions
from scheduler.remediation.health import findings, overwritten_faults
from scheduler.remediation.xids import xids_in
from tests.builders import NOW, node, parse, pod, resource_slice, rfc3339, snapshot_of
from tests.scheduler.scenes import explained
from tests.scheduler.test_faults import EKS, XID, actions, entry, policy_of, sick

BOOT = "316087d6-fc9a-5fe1-ab05-b8dbf997f9b9"
DOUBLE_BIT = "detected 1 Nvidia Double Bit error(s) on location Device"
XID_63 = "detected XID-63 on the instance, review kernel logs for additional information."


def faults(*objects, **remediation):
    snapshot = snapshot_of(*objects)
    found = findings(snapshot, policy_of(**remediation), snapshot.nodes["n"], NOW)
    return {each.name: each.action for each in found}


def gke(reason, boot=BOOT):
    raw = sick("XidCriticalError", boot, reason=reason)
    raw["status"]["nodeInfo"]["bootID"] = BOOT
    return raw


def eks(reason, *messages):
    return sick(EKS, "; ".join(messages), status="False", reason=reason)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("NVRM: Xid (PCI:0000:3b:00): 79, pid=12, GPU has fallen off the bus", "Xid79"),
        ("nvidia-nvswitch0: SXid (PCI:0000:00:00.0): 20034, Fatal, Link 30", "SXid20034"),
        ("XID error-codes found: 48, 79. FaultCode: NHC2001", "Xid48 Xid79"),
        ("XID 145.3 (err status 0x00000004) detected on GPU 0", "Xid145"),
        ("SXID 12028(egress error) detected on PCI:0000:05:00.0", "SXid12028"),
        ("xid=95 then Xid79 and Xid: 95", "Xid95 Xid79"),
        ("Xid 13, 79", "Xid13 Xid79"),
        ("XIDs 31 and 79", "Xid31 Xid79"),
        ("XID error 79", "Xid79"),
        ("NVRM: Xid (PCI:0000:3b:00): 62, 1234(5678)", "Xid62"),
        ("detected unknown XID-999", ""),
        ("Xid errors: 3 in the last hour, oxide 7, XID 0", ""),
    ],
)
def test_xids_are_read_wherever_they_are_written(text, names):
    assert xids_in(text) == names.split()


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (gke('{"48":true,"79":true,"63":false}'), {"Xid79": "reboot", "Xid48": "reset"}),
        (gke('{"79":true}', boot=BOOT[::-1]), {}),
        (gke("unreadable"), {"XidCriticalError": "manual"}),
        (sick("XIDErrors", "XID error-codes found: 13, 79."), {"Xid79": "reboot", "Xid13": "none"}),
        (sick("XIDError48"), {"Xid48": "reset"}),
        (sick("GPUXIDErrors", "see the log"), {"GPUXIDErrors": "manual"}),
        (sick("GPUMissing"), {"GPUMissing": "reboot"}),
        (sick("NVLinkStatusInactive"), {"NVLinkStatusInactive": "reboot"}),
        (sick("UnhealthyNvidiaDCGMServices"), {"UnhealthyNvidiaDCGMServices": "none"}),
        (sick("GpuExporterUnhealthy"), {"GpuExporterUnhealthy": "none"}),
        (sick("GpuMonitorXidFailure"), {"GpuMonitorXidFailure": "manual"}),
        (sick("GpuBus", reason="GpuBusHasIssues"), {"GpuBus": "reboot"}),
        (sick("GpuBus", status="Unknown"), {}),
        (sick("GpuEcc", "after Xid 63"), {"GpuEcc": "reset", "Xid63": "none"}),
        (sick("GpuXid", "Xid 13 in the log"), {"Xid13": "none"}),
        (sick("GPUUnhealthy", "row remap failed. Xid 63"), {"GPUUnhealthy": "manual", "Xid63": "none"}),
        (sick("DCGMMissingGPU"), {"DCGMMissingGPU": "manual"}),
        (sick("GPUConfigOverride"), {}),
        (sick("GpuXid"), {"GpuXid": "manual"}),
        (sick("HardwareProblem", "SXID 20034(LTSSM) detected on a switch"), {"SXid20034": "reboot"}),
        (sick("SysLogsSXIDError", entry(22013, "CONTACT_SUPPORT")), {"SXid22013": "none"}),
        (sick("AMDGPUProblem"), {"AMDGPUProblem": "reboot"}),
        (sick(XID, entry(14, "UNKNOWN") + entry(108, "UNKNOWN")), {"Xid14": "none", "Xid108": "none"}),
        (eks("NvidiaXID63Error", DOUBLE_BIT, XID_63), {"NvidiaDoubleBitError": "reset", "Xid63": "none"}),
        (eks("NvidiaXID63Error", XID_63, DOUBLE_BIT), {"NvidiaDoubleBitError": "reset", "Xid63": "none"}),
        (eks("NvidiaXID63Error", "something new", XID_63), {EKS: "manual", "Xid63": "none"}),
        (eks("NvidiaXID63Error", XID_63), {"Xid63": "none"}),
    ],
)
def test_the_detectors(raw, expected):
    assert faults(raw) == expected


@pytest.mark.parametrize("kind", ["UnhealthyNvidiaDevicePlugin", "GpuFabricMgr", "GpuCount", "GpuImex"])
def test_what_a_loading_driver_causes_gets_its_grace(kind):
    seen = [sick(kind, since=1), sick(kind, since=10, ready_since=12), sick(kind, since=10)]
    assert [actions(raw) for raw in seen] == [["none"], ["none"], ["reboot"]]


MEMORY = sick("GpuMemWatch", entry("DCGM_FR_FAULTY_MEMORY", "REPLACE_VM") + entry("DCGM_FR_PENDING", "NONE"))


@pytest.mark.parametrize(
    ("raw", "rules", "expected"),
    [
        (MEMORY, {"GpuMemWatch/DCGM_FR_FAULTY_MEMORY": "manual"}, "manual"),
        (MEMORY, {"*/DCGM_FR_FAULTY_*": "reset"}, "reset"),
        (MEMORY, {"GpuMemWatch": "none", "GpuMemWatch/DCGM_FR_PENDING": "reboot"}, "reboot"),
        (MEMORY, {"GpuMemWatch": "reset", "GpuMemWatch/DCGM_FR_FAULTY_*": "manual"}, "manual"),
        (sick(XID, entry(45, "CONTACT_SUPPORT")), {"Xid4*": "none"}, "none"),
        (MEMORY, {"*MEMORY": "none"}, "replace"),
        (sick(XID, entry("145.RLW_SRC_TRACK", "COMPONENT_RESET")), {"Xid145/145.RLW_*": "none"}, "none"),
        (sick("GPUMissing", "FaultCode: NHC2009"), {"GPUMissing/NHC2009": "replace"}, "replace"),
        (sick("Link", reason="Flapping"), {"Link/Flapping": "reboot"}, "reboot"),
        (sick("Link", reason="Slow"), {"Link/Flapping": "reboot"}, None),
    ],
)
def test_a_rule_can_name_an_error_code(raw, rules, expected):
    found = faults(raw, rules={key: {"action": action} for key, action in rules.items()})
    assert list(found.values()) == [expected] * bool(expected)


@pytest.mark.parametrize("nested", [False, True], ids=["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("key", "value", "effect", "expected"),
    [
        ("xid", "79", "NoSchedule", {"Xid79": "reboot"}),
        ("xid", "13", "None", {"Xid13": "none"}),
        ("xid", "999", "None", {"Xid999": "none"}),
        ("gpu-lost", None, "NoExecute", {"GpuLost": "reboot"}),
        ("unmonitored", None, "None", {"GpuUnmonitored": "none"}),
        ("new-trouble", None, "NoSchedule", {"DeviceTaint": "manual"}),
    ],
)
def test_a_dra_device_taint(nested, key, value, effect, expected):
    devices = resource_slice("n")
    taints = {"taints": [{"key": f"gpu.nvidia.com/{key}", "value": value, "effect": effect}]}
    devices["spec"]["devices"][3] |= {"basic": taints} if nested else taints
    assert faults(node("n", gpus=None), devices) == expected


def rejected(count, minutes_ago=1, **options):
    failed = {"phase": "Failed", "status": {"reason": "UnexpectedAdmissionError"}, "gpus": 1} | options
    pods = [pod(f"p{number}", "n", **failed) for number in range(count)]
    for each in pods:
        each["metadata"]["creationTimestamp"] = rfc3339(NOW - timedelta(minutes=minutes_ago))
    return pods


@pytest.mark.parametrize(
    ("pods", "storm"),
    [
        (rejected(5), True),
        (rejected(4), False),
        (rejected(50, minutes_ago=11), False),
        (rejected(50, gpus=0), False),
        ([*rejected(50), pod("other", "n", gpus=7)], True),
        ([*rejected(50), pod("fills-it", "n", gpus=8)], False),
        ([*rejected(50), pod("admitted-since", "n", gpus=1, started=NOW)], False),
    ],
)
def test_a_storm_of_admission_errors_on_a_node_with_room(pods, storm):
    assert faults(node("n"), pods) == ({"AdmissionErrors": "reboot"} if storm else {})


@pytest.mark.parametrize(
    ("now_shown", "boot", "kept"),
    [
        (sick(XID, entry(63, "NONE")), "boot-n", ["Xid79"]),
        (sick(XID, entry(63, "NONE")), "an-earlier-boot", []),
        (sick(XID, status="False"), "boot-n", []),
        (sick("GpuXid", "Xid 63"), "boot-n", []),
    ],
)
def test_a_harmless_later_xid_does_not_withdraw_a_grave_one(now_shown, boot, kept):
    incident = Incident(id="i", boot_id=boot, since=NOW, faults=[Finding(name="Xid79", via=XID)])
    now_shown["metadata"]["annotations"]["gpurefit/incident"] = incident.model_dump_json()
    snapshot = snapshot_of(now_shown)
    assert [each.name for each in overwritten_faults(snapshot, policy_of(), snapshot.nodes["n"], NOW)] == kept


def test_an_xid_that_aks_has_shown_once_is_still_repaired():
    incident = Incident(id="i", boot_id="boot-n", since=NOW, faults=[Finding(name="Xid48", via="XIDErrors")])
    raw = sick("XIDErrors", status="False", annotations={"gpurefit/incident": incident.model_dump_json()})
    assert overwritten_faults(snapshot_of(raw), policy_of(), parse(raw), NOW) == incident.faults


@pytest.mark.parametrize(
    ("raw", "rules", "unread"),
    [
        (sick("RdmaLink", reason="RdmaLinkHasIssues"), {}, True),
        (sick("IBLinkFlapping"), {}, True),
        (sick("GPUClockThrottling"), {}, True),
        (sick("FabricReady", status="False"), {}, True),
        (sick("IBLinkFlapping"), {"IBLinkFlapping": {"action": "none"}}, False),
        (sick("FabricReady", status="False"), {"FabricReady": {"action": "none"}}, False),
        (sick("RdmaLink", status="False", reason="RdmaLinkHasNoIssues"), {}, False),
        (sick("FabricReady", reason="NoErrors"), {}, False),
        (sick("EtcdIsVoter", reason="MemberNotLearner"), {}, False),
        (sick("NetworkUnavailable"), {}, False),
        (sick("KernelDeadlock"), {}, False),
        (sick("IBLinkFlapping"), {"IB*": {"action": "none"}}, False),
        (sick("IBLinkFlapping", reason="Port2"), {"IB*/Port?": {"action": "none"}}, False),
        (sick("IBLinkFlapping", reason="Cable"), {"IB*/Port?": {"action": "none"}}, True),
        (sick("IBLinkFlapping"), {"IB*": {"action": "reboot"}}, True),
        (sick("GPUNotReady"), {}, True),
        (sick("GPUNotReady", status="False"), {}, False),
        (sick("NoGPUFound"), {}, True),
        (sick("SwapConfigured", status="False"), {}, False),
        (sick("KernelReady", status="False"), {}, False),
    ],
)
def test_a_condition_that_looks_unhealthy_and_has_no_rule_is_unread(raw, rules, unread):
    assert bool(unread_conditions(policy_of(rules=rules).remediation, parse(raw))) is unread


@pytest.mark.parametrize(
    "kind",
    [
        *["NoGPUErrors", "GPUHasNoXidErrors", "NoUncorrectableGpuEccErrors", "GPUErrorFree", "GPUNotLost"],
        *["AMDGPUDriverLoaded", "AMDGPUAvailable", "AMDGPUPresent", "AMDGPUHealthy", "GpuXidCheckPassed"],
    ],
)
def test_a_name_that_says_all_is_well_is_no_fault_and_draws_a_warning_only_when_false(kind):
    settings = policy_of().remediation
    for status in ("True", "False"):
        raw = sick(kind, status=status)
        assert (faults(raw), bool(unread_conditions(settings, parse(raw)))) == ({}, status == "False")
    rules = {kind: {"unhealthyWhen": False, "action": "reboot"}}
    assert faults(sick(kind, status="False"), rules=rules) == {kind: "reboot"}


@pytest.mark.parametrize(
    "kind",
    [
        "AMDGPUDriverNotLoaded",
        "AMDGPUErrorDetected",
        "NoGPUFoundError",
        "GPUErrorNotRecoverable",
        "NodeGPUError",
    ],
)
def test_a_name_that_only_resembles_those_is_still_trouble(kind):
    assert faults(sick(kind)) == {kind: "manual"}


def test_explain_names_an_unread_condition():
    raw = sick("IBLinkFlapping", "mlx5_0 \x1b[2J went down")
    raw["metadata"]["name"] = "a"
    (warning,) = explained(snapshot_of(raw)).warnings
    assert "condition IBLinkFlapping is True (mlx5_0" in warning and "\x1b" not in warning
