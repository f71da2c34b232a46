"""Faults are node annotations, `fault.lab/<name>: once|persistent`, so kubectl can inject them too."""

from enum import StrEnum

from lab.api import NODES, Api, ApiError, Object
from lab.errors import BadInput
from lab.objects import annotations

PREFIX = "fault.lab/"


class Fault(StrEnum):
    SLOW_RETURN = "slow-return"
    NO_RETURN = "no-return"
    FAILED_INSTALL = "failed-install"
    WRONG_VERSION = "wrong-version"
    FAILED_STEP = "failed-step"
    INEFFECTIVE_STEP = "ineffective-step"
    NO_DRIVER = "no-driver"
    MISSING_GPU = "missing-gpu"
    MISSING_GPU_WITH_NEW_DRIVER = "missing-gpu-with-new-driver"
    OPERAND_CRASH = "operand-crash"
    FAILING_TEST = "failing-test"
    DEAD_KUBELET = "dead-kubelet"
    LASTING_CONDITIONS = "lasting-conditions"
    POWER_CYCLE = "power-cycle"
    POWER_OFF = "power-off"
    GPU_OFF_BUS = "gpu-off-bus"
    RESET_CURES = "reset-cures"
    SKIPPED_TEST = "skipped-test"
    DISK_PRESSURE = "disk-pressure"
    FULL_DISK = "full-disk"
    DEAD_MIRROR = "dead-mirror"
    TASK_IMAGE_MISSING = "task-image-missing"
    TASK_SANDBOX_FAILS = "task-sandbox-fails"
    TASK_START_ERROR = "task-start-error"
    GRACEFUL_SHUTDOWN = "graceful-shutdown"
    SLOW_WITH_NEW_DRIVER = "slow-with-new-driver"
    SLOW_GPU = "slow-gpu"
    SLOW_LINK = "slow-link"
    UNREADABLE_BENCHMARK = "unreadable-benchmark"


def faults_on(node: Object) -> dict[Fault, bool]:
    """Each injected fault, and whether it is persistent."""
    found = annotations(node)
    return {fault: found[PREFIX + fault] == "persistent" for fault in Fault if PREFIX + fault in found}


def inject(api: Api, node: str, fault: str, persistent: bool = False) -> None:
    if persistent and fault == Fault.POWER_CYCLE:
        raise BadInput("--persistent: a power cycle happens once")
    _annotate(api, node, fault, "persistent" if persistent else "once")


def withdraw(api: Api, node: str, fault: str) -> None:
    _annotate(api, node, fault, None)


def _annotate(api: Api, node: str, fault: str, value: str | None) -> None:
    if fault not in list(Fault):
        raise BadInput(f"FAULT: {fault!r} is not one of {', '.join(Fault)}")
    unknown_node = BadInput(f"NODE: the lab has no node {node!r}")
    if not (node.isascii() and node.replace("-", "").replace(".", "").isalnum()):
        raise unknown_node
    try:
        api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {PREFIX + fault: value}}})
    except ApiError as error:
        raise (unknown_node if error.status == 404 else error) from None
