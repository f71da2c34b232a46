"""Where each node stands in an upgrade, judged from the node and the ledger alone."""

from itertools import compress
from typing import Literal, NamedTuple

from models import keys
from models.cluster.node import Node
from models.history import Outcome, State, Visit
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.gpus import in_fleet
from scheduler.memo import remembered
from scheduler.neighbours import other_actor


class Standing(NamedTuple):
    kind: Literal["done", "active", "pending", "skipped", "failed"]
    reason: str = ""


class _Course(NamedTuple):
    """All of an upgrade's record that a node's standing depends on."""

    name: str
    version: str
    attempt: str
    in_canary: bool
    rolling_back: bool
    take_quarantined: bool

    @classmethod
    def of(cls, record: UpgradeRecord) -> "_Course":
        spec = record.spec
        return cls(
            spec.name,
            spec.version,
            record.attempt,
            record.in_canary,
            record.rolling_back,
            record.take_quarantined,
        )


def selected(snapshot: Snapshot, policy: Policy, spec: UpgradeSpec) -> dict[str, Node]:
    nodes, selector = snapshot.nodes, tuple(spec.node_selector.items())
    return dict(compress(nodes.items(), _is_selected.each(snapshot, policy, nodes, selector)))


@remembered
def _is_selected(
    snapshot: Snapshot, policy: Policy, name: str, selector: tuple[tuple[str, str], ...]
) -> bool:
    node = snapshot.get(Node, name)
    return bool(node and in_fleet(snapshot, policy, name) and node.labels.items() >= set(selector))


def standings(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> dict[str, Standing]:
    """The standing of each selected node, and of any other that the upgrade still holds."""
    nodes, course = selected(snapshot, policy, record.spec), _Course.of(record)
    result = dict(zip(nodes, _standing_unclaimed.each(snapshot, policy, nodes, course), strict=True))
    for name, claim in ledger.claims.items():
        if name in nodes:
            result[name] = _standing(nodes[name], policy, course, claim.owner)
        if claim.upgrade == record.spec.name:
            node = snapshot.nodes.get(name)
            if node and node.history and node.history[-1].token == claim.token:
                result[name] = Standing("active", "releasing")
            else:
                result[name] = Standing("active", _activity(node) if node else "deleted")
    return result


def driver_version(node: Node, policy: Policy) -> str | None:
    """The loaded version, where it can be told without running anything on the node."""
    label = next((node.labels[key] for key in policy.driver.version_labels if node.labels.get(key)), None)
    for visit in reversed(node.history):
        if visit.version:
            # Feature discovery lags: a label that still shows what we replaced is not news.
            probed_this_boot = visit.boot_id == node.boot_id
            return visit.version if probed_this_boot and label in (None, visit.previous) else label
    return label


def target_version(node: Node, record: UpgradeRecord) -> str | None:
    """What the upgrade wants on the node; None when rolling back a node it never changed."""
    return _target(node, _Course.of(record))


def _target(node: Node, course: _Course) -> str | None:
    if not course.rolling_back:
        return course.version
    for visit in reversed(visits_for(node, course)):
        touched = visit.changed or visit.outcome in (Outcome.UPGRADED, Outcome.QUARANTINED)
        if touched and visit.previous != visit.target:
            return visit.previous
    return None


def visits_for(node: Node, spec: UpgradeSpec | _Course) -> list[Visit]:
    return [visit for visit in node.history if (visit.upgrade, visit.target) == (spec.name, spec.version)]


def is_parked(node: Node) -> bool:
    """Held or quarantined: under our cordon, with no workflow at work on it."""
    return node.unschedulable and node.state is not None and node.token is None


def is_quarantined(node: Node) -> bool:
    # A person who uncordons a quarantined node has overruled our label.
    return node.state == State.QUARANTINED and node.unschedulable


def reason_to_skip(node: Node, *, take_quarantined: bool = False) -> str | None:
    """Why automatic work must leave an unclaimed node alone."""
    if node.hold is not None:
        return f"held: {node.hold}"
    if is_quarantined(node):
        if not take_quarantined:
            return f"quarantined: {node.reason}"
    elif node.unschedulable and node.state and node.incident:
        return f"waiting for a repair: {node.incident.summary}"
    elif node.unschedulable:
        return "cordoned by someone else"
    if not node.ready:
        return "NotReady"
    return other_actor(node)


@remembered
def _standing_unclaimed(snapshot: Snapshot, policy: Policy, name: str, course: _Course) -> Standing:
    node = snapshot.get(Node, name)
    assert node
    # Nodes and the ledger arrive on separate watches, so either may show the owner longer.
    return _standing(node, policy, course, node.token and node.annotations.get(keys.OWNER))


def _standing(node: Node, policy: Policy, course: _Course, owner: str | None) -> Standing:
    if owner == keys.node_upgrade_id(course.name, node.name):
        return Standing("active", _activity(node))

    for visit in reversed(node.history):
        if visit.attempt == course.attempt and visit.outcome == Outcome.HANDED_OVER:
            # The new driver may be the cause. A canary must not pass for having been repaired.
            if visit.changed and (course.in_canary or is_quarantined(node)):
                return Standing("failed", visit.reason)
        elif visit.attempt == course.attempt and visit.outcome != Outcome.SKIPPED:
            if not visit.outcome.failed:
                return Standing("done", visit.outcome)
            return Standing("failed", f"{visit.outcome}: {visit.reason}")

    target = _target(node, course)
    if target is None:
        return Standing("done", "not changed by this upgrade")
    if driver_version(node, policy) == target and not node.changed:
        return Standing("done", f"already at {target}")
    if owner:
        return Standing("skipped", f"in use by {owner}")
    ours = course.take_quarantined and any(visit.upgrade == course.name for visit in node.history)
    reason = reason_to_skip(node, take_quarantined=ours)
    return Standing("skipped", reason) if reason else Standing("pending")


def _activity(node: Node) -> str:
    if not node.token or not node.state:
        return "claimed"
    return f"{node.state}: {node.reason}" if node.reason else node.state
