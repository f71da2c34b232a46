"""The default rules, and how a policy's rules are laid over them."""

import re
from collections.abc import Mapping
from datetime import timedelta
from fnmatch import fnmatchcase

from models.incident import Action, Finding
from models.policy.remediation import RemediationPolicy, Rule

SLOW = "Slow"


def _span(first: int, last: int) -> range:
    return range(first, last + 1)


# The immediate actions of NVIDIA's Xid catalog. 144 to 150 and 154 carry theirs in the message.
_APPLICATION_XIDS = (8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 88, 89, 94)
_ENGINE_XIDS = (*_span(82, 86), *_span(96, 105), *_span(126, 135), 139)
_HARMLESS_XIDS = (14, 37, 38, 43, 44, 45, 63, 66, 67, 92, 93, *_span(106, 108), 121, 137, 141, 152, 153, 157)
_XIDS: dict[Action, tuple[int, ...]] = {
    "none": _APPLICATION_XIDS + _ENGINE_XIDS + _HARMLESS_XIDS + (160, 161),
    "reset": (46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158),
    "reboot": (79, 151),
    "manual": (54, 78, 142, 159),
}

# NVIDIA's Fabric Manager guide, as gpud reads it. A switch is reset only together with all its GPUs.
_SXIDS: dict[Action, str] = {
    "none": "11012 11021 11022 11023 12021 12023 15008 15011 19049 19055 19057 19059 19062 19065 19068 "
    "19071 20001 20009 20012 22013 24001 24002 24003",
    "reboot": "10003 11001 11004 11009 11013 11018 11019 11020 12001 12002 12020 12022 12024 12025 12026 "
    "12027 12028 12030 12031 12032 14017 15001 15006 15009 15010 15012 15013 19047 19048 19054 19056 19058 "
    "19060 19061 19063 19064 19066 19067 19069 19070 19084 20034 22003 22011 22012 24004 24005 24006 24007 "
    + " ".join(map(str, _span(23001, 23017))),
    "manual": "10001 10002 10004 10005",
}

# AMD's last published table: whether the machine needs a person's hands, and the test recipe.
_AMD: dict[tuple[bool, str], str] = {
    (False, "all_lvl4"): "BootFailed HBMError HardwareAssertionHwa HwsHang ProgramFaultDueToHardwareError "
    "Unhealthy WatchdogTimeoutWdt GeneralApplicationFault",
    (False, "rochpl_isolation"): "HplFailure",
    (True, "all_lvl4"): "AccuracyCheckFailureAcf BadPageRetirementThreshold DeviceInternalError EndToEndCrc "
    "GemmPerformance HbmBandwidthPerformance OnDieEcc Wafl XgmiBandwidthPerformance Xgmi",
    (True, "pcie_link_status"): "PcieAer PcieBandwidthPerformance PcieLinkSpeedNotCorrect "
    "PcieLinkWidthNotCorrect",
    (True, "thermal"): "Throttle",
}

_DETECTORS: dict[str, dict[Action, str]] = {
    "gpurefit": {"reboot": "MissingGPU Suspect", "manual": SLOW},
    "NVSentinel": {"reboot": "SysLogsGPUFallenOff", "manual": "MultipleRemediations"},
    "NVIDIA's DRA driver": {"reboot": "GpuLost", "none": "GpuUnmonitored"},
    "node-problem-detector": {
        "reboot": "KernelDeadlock XfsShutdown ReadonlyFilesystem FrequentUnregisterNetDevice "
        "FrequentKubeletRestart FrequentDockerRestart FrequentContainerdRestart AMDGPUProblem",
        "manual": "CperHardwareErrorFatal CorruptDockerOverlay2",
    },
    "EKS": {
        "reset": "NvidiaDoubleBitError NvidiaNVLinkError",
        "reboot": "NvidiaDeviceCountMismatch NvidiaFabricError KernelReady ContainerRuntimeReady "
        "NetworkingReady",
        "manual": "DCGMDiagnosticFailure StorageReady",
    },
    "AKS": {
        "none": "UnhealthyNvidiaDCGMServices",
        "reboot": "GPUMissing NVLinkStatusInactive",
        "manual": "FilesystemCorruptionProblem",
    },
    "OKE": {
        "reset": "GpuEcc GpuRowRemap",
        "reboot": "GpuBus GpuPcie GpuBadPages NvlinkSpeed",
        "manual": "GpuXid DcgmiHealth",
    },
}
# Whatever restarts a daemon raises these for a moment.
_DAEMON_DOWN = Rule(action="reboot", after=timedelta(minutes=2))
_DAEMONS = "KubeletUnhealthy ContainerRuntimeUnhealthy KubeletProblem ContainerRuntimeProblem"
# Without these the GPUs cannot be used or seen, as is so while a driver loads.
_MONITOR_DOWN = _DAEMON_DOWN.model_copy(update={"monitor": True})
_MONITORS = (
    "GpuDcgmConnectivityFailure DCGMError FabricManagerNotRunning UnhealthyNvidiaDevicePlugin "
    "GpuCount GpuFabricMgr GpuImex Rocminfo"
)
# A program that only reports on the GPUs has stopped, and the jobs run on.
_REPORTER = r"(?:exporter|monitor|monitoring|detector|metrics|telemetry|gpud|dcgm|(?<![a-z])target)"
_REPORTER_DOWN = re.compile(
    rf"(?i){_REPORTER}[ _-]?(?:service|agent|pod)?(?:is)?[ _-]?"
    r"(?:down|absent|missing|unreachable|unavailable|offline|not[ _-]?(?:running|ready|responding)|stale"
    r"|crash(?:ed|ing|looping)?|restarting|nodata)$"
    r"|(?:exporter|scrape)[ _-]?(?:is)?(?:unhealthy|fail|err|problem)|unhealthy\w*exporter"
)
_NO_RULE, _HARMLESS = Rule(), Rule(action="none", monitor=True)

DEFAULT_RULES: dict[str, Rule] = {
    **{f"Xid{code}": Rule(action=action) for action, codes in _XIDS.items() for code in codes},
    **{
        f"AMDGPU{name}": Rule(action="reboot", physical_action=physical, test="amd", recipe=recipe)
        for (physical, recipe), names in _AMD.items()
        for name in names.split()
    },
    **{f"SXid{code}": Rule(action=action) for action, codes in _SXIDS.items() for code in codes.split()},
    **{
        name: Rule(action=action)
        for table in _DETECTORS.values()
        for action, names in table.items()
        for name in names.split()
    },
    **dict.fromkeys(_DAEMONS.split(), _DAEMON_DOWN),
    **dict.fromkeys(_MONITORS.split(), _MONITOR_DOWN),
    "MissingGPU/fewer-shares": Rule(action="reboot", after=timedelta(minutes=10)),
    "NoGPUs": Rule(action="reboot", after=timedelta(minutes=5), monitor=True),
    # Nobody knows which layout it should end in, so no repair could be validated.
    "MigManagerStuck": Rule(action="manual", after=timedelta(minutes=30), monitor=True),
    # The kubelet rejects GPU pods after each boot, until the device plugin is back.
    "AdmissionErrors": Rule(action="reboot", monitor=True),
    # Without a kubelet, nothing can be run on the host.
    "NotReady": Rule(action="power-cycle", after=timedelta(minutes=10)),
}


def default_rule(name: str) -> Rule | None:
    return DEFAULT_RULES.get(name) or (_HARMLESS if _REPORTER_DOWN.search(name) else None)


def rule_for(settings: RemediationPolicy, fault: Finding) -> Rule:
    default = DEFAULT_RULES.get(f"{fault.name}/{fault.code}") or default_rule(fault.name)
    names = [name for name in (fault.via, fault.name) if name]
    return laid_over(settings.rules, names, fault.code, default if settings.default_rules else None)


def laid_over(rules: Mapping[str, Rule], names: list[str], code: str, default: Rule | None = None) -> Rule:
    """The default, then the patterns in their order, then the other rules, the narrowest last."""
    rule, coded = default or _NO_RULE, [f"{name}/{code}" for name in names if code]
    exact = names + coded
    patterns = [
        key
        for key in rules
        # Only a pattern with a slash looks at codes, or `*Error` would begin to match them.
        if key not in exact and any(fnmatchcase(name, key) for name in (exact if "/" in key else names))
    ]
    of_codes = [key for key in patterns if "/" in key]
    for key in [key for key in patterns if key not in of_codes] + names + of_codes + coded:
        if override := rules.get(key):
            rule = rule.model_copy(update={name: value for name, value in override if value is not None})
    return rule
