"""Which nodes get the taint that steers new work towards upgraded ones, and which lose it."""

from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.common.memo import remembered
from scheduler.fleet.node_state import has_no_schedule_taint
from scheduler.rollout.state import Rollout


class TaintChanges(NamedTuple):
    no_schedule: set[str]
    """To be tainted NoSchedule."""
    avoid: set[str]
    """To be tainted PreferNoSchedule."""
    clear: set[str]


def taint_changes(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> TaintChanges:
    name, active = rollout.record.spec.name, rollout.nodes["active"].keys() | rollout.starting
    tainted, closed = (set(snapshot.find(index, name)) for index in (_TAINTED, _CLOSED))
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
        avoid=((untainted if worthwhile else set()) | (closed & waiting)) - rollout.no_schedule,
        # The cordon removes an active node's taint in the same write.
        clear=tainted - waiting - rollout.no_schedule - active,
    )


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
