"""What a rollout wants of one node: its goal, or on the way back, what the node had before."""

from collections.abc import Collection

from models import keys
from models.cluster.node import Node
from models.goal import DRAIN, RELEASE, Goal
from models.history import reaches_back_to
from models.policy import Policy
from models.upgrade import UpgradeRecord, UpgradeSpec, attempt_at
from scheduler.claims.membership import Membership, entries_for
from scheduler.fleet.versions import is_version, version_of
from scheduler.rollout.precedence import changed


def target_version(node: Node, record: UpgradeRecord) -> Goal | None:
    """None when going back with a node that it never changed."""
    return way_back(node, record.spec, record.irreversible or ()) if record.rolling_back else record.spec.goal


def way_back(node: Node, spec: UpgradeSpec | Membership, irreversible: Collection[str]) -> Goal | None:
    goal = spec.goal
    if goal == DRAIN:
        return RELEASE if node.hold == keys.drain_hold(spec.name) else None
    earlier = {
        name: before
        for entry in entries_for(node, spec)
        if changed(entry, goal)
        for name, before in entry.before.items()
        if name in goal.versions and not is_version(name, before, goal.versions[name])
    }
    names = [name for name in goal.versions if name in earlier and name not in irreversible]
    return Goal.of({name: earlier[name] for name in names}) or None


def unknown_before(policy: Policy, node: Node, spec: Membership, irreversible: Collection[str]) -> list[str]:
    """What the rollout may have changed on the node, without knowing the version that it replaced."""
    entries = [entry for entry in entries_for(node, spec) if changed(entry, spec.goal)]
    names = (name for name in spec.goal.versions if name not in irreversible)
    since = reaches_back_to(node.history)
    if not entries and since and attempt_at(since) > spec.first_attempt:
        # Its entry may have been pushed out of the history.
        wanted = spec.goal.versions
        return [name for name in names if is_version(name, version_of(policy, node, name), wanted[name])]
    return [name for name in names if any(name not in entry.before for entry in entries)]
