"""Where each node stands in an upgrade, judged from the node and the ledger alone."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from models import keys
from models.cluster.node import Node
from models.goal import DRAIN, REBOOT, RELEASE, TEST, Goal
from models.history import Outcome, State
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.spec import RebootCondition
from models.upgrade import UpgradeRecord
from scheduler.claims.membership import Membership, is_member, members
from scheduler.common.memo import remembered
from scheduler.drain.victims import work_on
from scheduler.fleet.gates import OUT_OF_SCOPE, in_scope
from scheduler.fleet.node_state import automation_refusal, awaits_repair, is_kept, is_parked, is_quarantined
from scheduler.fleet.other_controllers import other_actor
from scheduler.fleet.quarantine import ticket_of
from scheduler.fleet.versions import has_reached, is_older, is_version, reboot_not_needed, version_of
from scheduler.operators import backend_of
from scheduler.rollout.changes import unfit_for
from scheduler.rollout.precedence import Precedence
from scheduler.rollout.targets import target_version, unknown_before, way_back


class NodeProgress(NamedTuple):
    kind: Literal["done", "active", "pending", "blocked", "skipped", "failed"]
    """A node is `blocked` here only if the cluster refuses our writes to it, or it has no way back."""
    reason: str = ""


class _Course(NamedTuple):
    """All of the ledger that an unclaimed node's progress depends on."""

    upgrade: Membership
    precedence: Precedence
    in_canary: bool
    rolling_back: bool
    repeated: bool
    """Whether `retry` or `rollback` began this attempt."""
    irreversible: tuple[str, ...]
    only_if: RebootCondition | None
    due_at: datetime

    @classmethod
    def of(cls, ledger: Ledger, record: UpgradeRecord) -> "_Course":
        precedence = Precedence.of(ledger, record)
        return cls(
            precedence.upgrade,
            precedence,
            record.in_canary,
            record.rolling_back,
            record.take_quarantined,
            tuple(record.irreversible or ()),
            record.spec.only_if,
            record.due_at,
        )


def node_progress(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> dict[str, NodeProgress]:
    """The progress of each node that belongs to the upgrade."""
    nodes, course = members(snapshot, policy, ledger, record), _Course.of(ledger, record)
    result = dict(zip(nodes, _progress_unclaimed.each(snapshot, policy, nodes, course), strict=True))
    for name, claim in ledger.claims.items():
        node = nodes.get(name)
        if claim.upgrade != record.spec.name:
            if node:
                result[name] = _progress(snapshot, policy, node, course, claim.owner)
        elif node and node.history and node.history[-1].token == claim.token:
            result[name] = NodeProgress("active", "releasing")
        elif node and claim.goal == RELEASE and node.state in (State.HELD, State.CORDONED):
            result[name] = NodeProgress("active", State.VALIDATING)
        else:
            result[name] = NodeProgress("active", _activity(node) if node else "deleted")
    for name, stall in ledger.stalls.items():
        if name in result and result[name].kind in ("pending", "active"):
            result[name] = NodeProgress("active" if result[name].kind == "active" else "blocked", stall.cause)
    for other in ledger.upgrades.values() if record.spec.action != "drain" else ():
        for name in room_needed(other):
            if name in result and result[name].kind == "pending" and not is_kept(nodes[name]):
                result[name] = NodeProgress("skipped", f"drain {other.spec.name} is about to take it")
    return result


def room_needed(record: UpgradeRecord) -> list[str]:
    """The nodes that a drain waits to take together. It would starve if others took each place that frees."""
    return [] if record.result or record.paused else record.needs_room or []


def has_work_for(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, node: Node
) -> bool:
    """Whether the rollout would want the node, were its present claim to end well."""
    course = _Course.of(ledger, record)
    ours = is_member(snapshot, policy, node.name, course.upgrade)
    return ours and not (_outcome(node, course) or _needs_nothing(snapshot, policy, node, course, sound=True))


def superseded(snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord) -> dict[str, str]:
    """The upgrade's nodes that have been given other versions since, which it leaves alone, and why."""
    nodes = members(snapshot, policy, ledger, record)
    reasons = _superseded.each(snapshot, policy, nodes, _Course.of(ledger, record))
    found = zip(nodes.values(), reasons, strict=True)
    return {node.name: reason for node, reason in found if reason and target_version(node, record)}


def changeable(snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord) -> dict[str, Node]:
    """The upgrade's nodes whose versions are still its own to change."""
    nodes = members(snapshot, policy, ledger, record)
    reasons = _superseded.each(snapshot, policy, nodes, _Course.of(ledger, record))
    return {name: node for (name, node), reason in zip(nodes.items(), reasons, strict=True) if not reason}


def found_superseded(
    policy: Policy, ledger: Ledger, upgrade: str | None, node: Node, found: Mapping[str, str]
) -> str | None:
    """Why a claimed node is left alone after all. The versions `found` on it are newer than any it shows."""
    record = ledger.upgrades.get(upgrade or "")
    reason = record and _changed_by_others(policy, node, _Course.of(ledger, record), found)
    return f"left alone: {reason}" if reason else None


@remembered
def _progress_unclaimed(snapshot: Snapshot, policy: Policy, name: str, course: _Course) -> NodeProgress:
    node = snapshot.get(Node, name)
    assert node
    # Nodes and the ledger arrive on separate watches, so either may show the owner longer.
    return _progress(snapshot, policy, node, course, node.token and node.annotations.get(keys.OWNER))


def _progress(
    snapshot: Snapshot, policy: Policy, node: Node, course: _Course, owner: str | None
) -> NodeProgress:
    upgrade = course.upgrade
    if owner == keys.node_upgrade_id(upgrade.name, node.name):
        return NodeProgress("active", _activity(node))
    # A test takes a node as often as its results call for.
    if (outcome := _outcome(node, course)) and (upgrade.goal != TEST or outcome.kind == "failed"):
        return outcome

    if upgrade.goal == DRAIN:
        return _drain_progress(snapshot, policy, node, course, owner)
    if settled := _needs_nothing(snapshot, policy, node, course, sound=not node.changed):
        return settled

    if in_scope(policy, node) and (unfit := unfit_for(snapshot, policy, node, upgrade.goal)):
        return NodeProgress("blocked", unfit)
    if busy := _out_of_reach(policy, node, course, owner):
        return NodeProgress("skipped", busy)
    if upgrade.goal == TEST and is_parked(node):
        return NodeProgress("skipped", f"{node.state}: {node.reason}")
    ours = [entry.outcome for entry in node.history if entry.upgrade == upgrade.name and course.repeated]
    # A node with a ticket is in the vendor's hands. If we broke it, ending without it is no success.
    if (ticket := ticket_of(node)) and ours[-1:] == [Outcome.QUARANTINED]:
        remedy = f"`gpurefit node ack {node.name} --withdraw` lets it be taken again"
        return NodeProgress("blocked", f"it failed, and is quarantined with ticket {ticket}; {remedy}")
    reason = automation_refusal(node, take_quarantined=bool(ours) and not ticket)
    return NodeProgress("skipped", reason) if reason else NodeProgress("pending")


def _needs_nothing(
    snapshot: Snapshot, policy: Policy, node: Node, course: _Course, *, sound: bool
) -> NodeProgress | None:
    """A node that is not `sound` has a change that nobody validated, so its versions prove nothing."""
    upgrade = course.upgrade
    target = way_back(node, upgrade, course.irreversible) if course.rolling_back else upgrade.goal
    if target is None:
        if unknown := unknown_before(policy, node, upgrade, course.irreversible):
            if later := _superseded(snapshot, policy, node.name, course):
                return NodeProgress("done", f"left alone: {later}")
            remedy = "upgrade it to the one it should have"
            return NodeProgress("blocked", f"its earlier {unknown[0]} is not known; {remedy}")
        stays = way_back(node, upgrade, ())
        reason = f"{', '.join(stays.versions)} cannot be undone" if stays else "not changed by this upgrade"
        return NodeProgress("done", reason)
    if target == REBOOT:
        spared = reboot_not_needed(node, course.only_if, course.precedence.asked_at, course.due_at)
        return NodeProgress("done", spared) if spared and sound else None
    if sound and _is_at(snapshot, policy, node, target):
        return NodeProgress("done", f"already at {target}")
    later = _superseded(snapshot, policy, node.name, course)
    return NodeProgress("done", f"left alone: {later}") if later else None


def _is_at(snapshot: Snapshot, policy: Policy, node: Node, target: Goal) -> bool:
    if has_reached(policy, node, target):
        return True
    reported = target.driver and target.driver == backend_of(snapshot, policy, node).reported_version()
    return bool(reported and (not target.steps or has_reached(policy, node, Goal.of(target.steps))))


def _drain_progress(
    snapshot: Snapshot, policy: Policy, node: Node, course: _Course, owner: str | None
) -> NodeProgress:
    """Unlike other goals, it takes a node that is NotReady or that someone else has cordoned."""
    held = node.hold == keys.drain_hold(course.upgrade.name) and node.unschedulable
    if held != course.rolling_back:
        return NodeProgress("done", "held" if held else "not held by this drain")
    if busy := _out_of_reach(policy, node, course, owner) or (not held and other_actor(node)):
        return NodeProgress("skipped", busy)
    if held or (node.ready and not is_parked(node)):
        return NodeProgress("pending")
    if is_kept(node) or awaits_repair(node):
        return NodeProgress("skipped", f"{node.state}: {node.reason}")
    if work_on(snapshot, policy, node.name).victims:
        state = node.state if is_parked(node) else "NotReady"
        return NodeProgress("blocked", f"it is {state} and still has work; drain it, or leave it out")
    return NodeProgress("done", f"{node.state} and empty") if is_parked(node) else NodeProgress("pending")


def _out_of_reach(policy: Policy, node: Node, course: _Course, owner: str | None) -> str | None:
    if owner:
        return f"in use by {owner}"
    if not in_scope(policy, node):
        return OUT_OF_SCOPE
    rival = course.precedence.rival(node)
    # Only upgrades contend with upgrades, and drains with drains.
    action = "upgrade" if course.upgrade.goal.versions else "drain"
    return rival and f"it belongs to {action} {rival}, which has not finished"


def _outcome(node: Node, course: _Course) -> NodeProgress | None:
    """What the present attempt has made of the node, if it has finished with it."""
    for entry in filter(course.upgrade.is_current, reversed(node.history)):
        if entry.outcome == Outcome.HANDED_OVER:
            # The new driver may be the cause. A canary must not pass for having been repaired.
            if entry.changed and (course.in_canary or is_quarantined(node)):
                return NodeProgress("failed", entry.reason)
        elif entry.outcome.failed:
            return NodeProgress("failed", f"{entry.outcome}: {entry.reason}")
        elif entry.outcome != Outcome.SKIPPED:
            reverted = course.rolling_back and entry.outcome == Outcome.UPGRADED
            return NodeProgress("done", "reverted" if reverted else entry.outcome)
    return None


@remembered
def _superseded(snapshot: Snapshot, policy: Policy, name: str, course: _Course) -> str | None:
    node = snapshot.get(Node, name)
    assert node
    return course.precedence.superseded(policy, node) or _changed_by_others(policy, node, course, {})


def _changed_by_others(policy: Policy, node: Node, course: _Course, found: Mapping[str, str]) -> str | None:
    """Finds the changes that were made without gpurefit: by hand, or with a new image."""
    if not course.repeated or node.changed:
        return None
    goal = course.upgrade.goal
    joined_later = node.created_at and node.created_at > course.precedence.asked_at
    for part, wanted in goal.versions.items():
        last = next(reversed(course.precedence.standing(node, part)), None)
        ours = last and course.upgrade.made(last) and last.outcome == Outcome.UPGRADED
        present = found.get(part) or version_of(policy, node, part)
        left_at = last.sets[part] if last and ours else None
        if present is None or is_version(part, present, wanted):
            continue
        if left_at and not is_version(part, present, left_at):
            return f"someone has since taken it to {Goal.of({part: present})}"
        if joined_later and not course.rolling_back and is_older(wanted, present):
            return f"it joined later, with {Goal.of({part: present})}"
    return None


def _activity(node: Node) -> str:
    if not node.token or not node.state:
        return "claimed"
    return f"{node.state}: {node.reason}" if node.reason else node.state
