"""Which nodes get the taint that steers new work towards upgraded ones, and which lose it."""

from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.common.memo import remembered
from scheduler.fleet.node_state import Closure, has_no_schedule_taint
from scheduler.rollout.closing import CLOSURES
from scheduler.rollout.state import Rollout


class TaintChanges(NamedTuple):
    no_schedule: set[str]
    """To be tainted NoSchedule."""
    avoid: set[str]
    """To be tainted PreferNoSchedule."""
    clear: set[str]


class ClosureChanges(NamedTuple):
    """These taints carry their time."""

    close: set[str]
    """To be tainted NoSchedule."""
    reopen: set[str]
    """To be tainted PreferNoSchedule."""


def taint_changes(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> TaintChanges:
    """All but those of `closure_changes`."""
    name, active = rollout.record.spec.name, rollout.nodes["active"].keys() | rollout.starting
    closures = rollout.closing.nodes | _closures_kept(snapshot, policy, rollout).keys()
    tainted = set(snapshot.find(_TAINTED, name))
    closed = closed_by(snapshot, name) - snapshot.find(CLOSURES, True).keys()
    # Until the canary has passed, and while something is wrong, the new driver is not the better place.
    ahead = rollout.phase == "scheduled" and rollout.record.spec.action == "drain"
    if policy.upgrade.steer and (rollout.phase == "running" or ahead):
        waiting = (rollout.nodes["waiting"].keys() | rollout.nodes["blocked"].keys()) - active
    else:
        waiting = set()
    if rollout.record.spec.action == "test" or (
        rollout.record.spec.action == "drain" and rollout.record.rolling_back
    ):
        waiting = set()
    worthwhile = tainted or rollout.record.deadline or any(_has_work.each(snapshot, policy, waiting | active))
    # Another upgrade's taint steers as well as ours, and that upgrade would only put it back.
    untainted = {each for each in waiting - tainted if not snapshot.nodes[each].tainted(keys.OUTDATED_TAINT)}
    return TaintChanges(
        no_schedule=set(rollout.no_schedule - closed),
        avoid=((untainted if worthwhile else set()) | (closed & waiting)) - rollout.no_schedule - closures,
        # The cordon removes an active node's taint in the same write.
        clear=tainted - waiting - rollout.no_schedule - active - closures,
    )


def closure_changes(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> ClosureChanges:
    closed = {node for node, each in _closures_kept(snapshot, policy, rollout).items() if each.closed}
    wanted = rollout.closing.nodes
    return ClosureChanges(set(wanted - closed), closed - wanted - rollout.no_schedule - rollout.starting)


def _closures_kept(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> dict[str, Closure]:
    """A reopened node keeps its taint while the rollout goes on, as that says when it was reopened."""
    if not (policy.upgrade.steer and rollout.phase in ("running", "canary")):
        return {}
    name, left = rollout.record.spec.name, rollout.nodes["waiting"].keys() | rollout.nodes["blocked"].keys()
    closures = snapshot.find(CLOSURES, True)
    return {node: each for node, each in closures.items() if each and each.rollout == name and node in left}


def closed_by(snapshot: Snapshot, rollout: str) -> set[str]:
    """The nodes that this rollout keeps new work off."""
    return set(snapshot.find(_CLOSED, rollout))


def tainted_by(node: Node) -> str | None:
    """The name of the upgrade whose taint the node has."""
    for taint in node.taints:
        if taint.key == keys.OUTDATED_TAINT:
            return taint.value or ""
    return None


_TAINTED: Index[Node, None] = Index(Node, tainted_by, lambda _: None)
_CLOSED: Index[Node, None] = Index(
    Node, lambda node: tainted_by(node) if has_no_schedule_taint(node) else None, lambda _: None
)


@remembered
def _has_work(snapshot: Snapshot, _: Policy, node: str) -> bool:
    pods = snapshot.pods_on(node)
    return any(not (pod.daemon_set or pod.finished or pod.namespace == keys.NAMESPACE) for pod in pods)
