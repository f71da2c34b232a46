"""Which versions a node has, as far as that can be told without running anything on it."""

import re
from datetime import datetime

from models.cluster.node import Node
from models.goal import DRIVER, KERNEL, REBOOT, Goal
from models.policy import Policy
from models.spec import RebootCondition
from models.values import STEP_VERSION_PATTERN
from scheduler.fleet.node_state import driver_version

# What follows a kernel's version in its release: Debian's and Ubuntu's flavour, or an RPM's architecture.
_FLAVOUR = re.compile(r"[-+][a-z][-+._a-z0-9]*|\.(x86_64|aarch64|ppc64le)(\+[_a-z0-9]+)?")
_NAMES_ITS_FLAVOUR = re.compile(r"-[a-z]|\.(x86_64|aarch64|ppc64le)")


def version_of(policy: Policy, node: Node, name: str) -> str | None:
    """Of the driver or of a step."""
    if name == DRIVER:
        return driver_version(node, policy)
    reading, step = node.readings.get(name), policy.steps.get(name)
    if reading and reading.boot_id == node.boot_id:
        return reading.version
    if step and name == KERNEL and not step.read:
        return node.kernel or None
    shown = step and (
        node.labels.get(step.version_label or "") or node.annotations.get(step.version_annotation or "")
    )
    if shown and re.fullmatch(STEP_VERSION_PATTERN, shown):
        return shown
    return reading.version if reading else None


def is_version(name: str, present: str | None, wanted: str) -> bool:
    """A kernel's version may be given without its flavour, so that one spec serves hosts of several."""
    if name == KERNEL and present and present.startswith(wanted) and present != wanted:
        return bool(_FLAVOUR.fullmatch(present, len(wanted))) and not _NAMES_ITS_FLAVOUR.search(wanted)
    return present == wanted


def has_reached(policy: Policy, node: Node, goal: Goal) -> bool:
    """No action is ever reached in this sense."""
    wanted = goal.versions.items()
    return bool(wanted) and all(
        is_version(name, version_of(policy, node, name), each) for name, each in wanted
    )


def is_older(version: str, than: str) -> bool:
    """By the first part in which they differ, if that is a number in both."""
    for ours, theirs in zip(*(re.split(r"[^0-9A-Za-z]+", each) for each in (version, than)), strict=False):
        if ours != theirs:
            # Firmware counts in hexadecimal, which orders decimal numbers rightly too.
            numbers = all(re.fullmatch(r"[0-9A-Fa-f]+", each) for each in (ours, theirs))
            if not numbers or int(ours, 16) != int(theirs, 16):
                return numbers and int(ours, 16) < int(theirs, 16)
    return False


def to_read(policy: Policy, goal: Goal) -> list[str]:
    """The readings without which a node's progress is a guess. The kubelet reports the kernel."""
    defined = {name: policy.steps[name] for name in goal.steps if name in policy.steps}
    return [str(REBOOT)] if goal == REBOOT else [name for name, step in defined.items() if step.read]


def reboot_not_needed(
    node: Node, only_if: RebootCondition | None, asked: datetime, due: datetime
) -> str | None:
    """Why a rolling reboot that was asked for, and is due, at these times leaves the node alone."""
    reading = node.readings.get(REBOOT)
    if reading is None or reading.booted_at is None or reading.at < asked:
        return None
    same_boot = reading.boot_id == node.boot_id
    if (reading.booted_at if same_boot else reading.at) >= due:
        return "it has rebooted since the start"
    if only_if is None or not same_boot or (only_if.reboot_required and reading.reboot_required):
        return None
    if only_if.uptime_over and due - reading.booted_at > only_if.uptime_over:
        return None
    return "it does not need a reboot"
