"""What a node's own marks say about it: whether it is in service, and which driver it has."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.history import State
from models.policy import Policy
from scheduler.common.parsing import moment
from scheduler.fleet.other_controllers import other_actor
from scheduler.fleet.taints import emptied_by_taint

_WAITING = (State.FAULTY, State.AWAITING_APPROVAL, State.AWAITING_WORK)


class Closure(NamedTuple):
    rollout: str
    closed: bool
    """False once it has been reopened."""
    since: datetime


def driver_version(node: Node, policy: Policy) -> str | None:
    """The loaded version, where it can be told without running anything on the node."""
    label = next((node.labels[key] for key in policy.driver.version_labels if node.labels.get(key)), None)
    for entry in reversed(node.history):
        if entry.version:
            # Feature discovery lags: a label that still shows what we replaced is not news.
            probed_this_boot = entry.boot_id == node.boot_id
            return entry.version if probed_this_boot and label in (None, entry.previous) else label
    return label


def is_parked(node: Node) -> bool:
    """Held or quarantined: under our cordon, with no workflow at work on it."""
    return node.unschedulable and node.state is not None and node.token is None


def is_kept(node: Node) -> bool:
    """Validated and still empty, for a rollout that is about to claim it."""
    return node.state == State.KEPT and is_parked(node)


def is_quarantined(node: Node) -> bool:
    # A person who uncordons a quarantined node has overruled our label.
    return node.state == State.QUARANTINED and node.unschedulable


def automation_refusal(node: Node, *, take_quarantined: bool = False) -> str | None:
    """Why automatic work must leave an unclaimed node alone."""
    if node.hold is not None:
        return f"held: {node.hold}"
    if is_quarantined(node):
        if not take_quarantined:
            return f"quarantined: {node.reason}"
    elif node.unschedulable and node.state and node.incident:
        return f"waiting for a repair: {node.incident.summary}"
    elif node.unschedulable and not is_kept(node):
        return "cordoned by someone else"
    if not node.ready:
        return "NotReady"
    return emptied_by_taint(node) or other_actor(node)


def awaits_repair(node: Node) -> bool:
    """Under our cordon for a fault, with no claim at work on it."""
    return node.state in _WAITING and node.unschedulable and not node.token


def has_no_schedule_taint(node: Node | None, but_by: Collection[str] = ()) -> bool:
    """Whether our taint keeps new work off the node, for whatever reason."""
    for taint in node.taints if node else ():
        if taint.key == keys.OUTDATED_TAINT and taint.effect == "NoSchedule":
            return taint.value not in but_by
    return False


def closure_of(node: Node) -> Closure | None:
    """Of our taints, only those that close a node for a deadline, or reopen it, carry their time."""
    for taint in node.taints:
        if taint.key == keys.OUTDATED_TAINT and (since := moment(taint.time_added)):
            return Closure(taint.value or "", taint.effect == "NoSchedule", since)
    return None


def is_split_off(node: Node | None, but_by: Collection[str] = ()) -> bool:
    """Whether our taint keeps a split gang off the node until it is upgraded."""
    return node is not None and has_no_schedule_taint(node, but_by) and not closure_of(node)
