"""Which nodes get the taint that steers new work towards upgraded ones, and which lose it."""

from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.fence import is_fenced
from scheduler.memo import remembered
from scheduler.rollout import Rollout


class TaintChanges(NamedTuple):
    fence: set[str]
    """To be tainted NoSchedule."""
    avoid: set[str]
    """To be tainted PreferNoSchedule."""
    clear: set[str]


def taint_changes(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> TaintChanges:
    name, active = rollout.record.spec.name, rollout.nodes["active"].keys()
    tainted, fenced = (set(snapshot.find(index, name)) for index in (_STEERED, _FENCED))
    # Until the canary has passed, and while something is wrong, the new driver is not the better place.
    if policy.upgrade.steer and rollout.phase == "running":
        waiting = rollout.nodes["waiting"].keys() | rollout.nodes["blocked"].keys()
    else:
        waiting = set()
    worthwhile = tainted or rollout.record.deadline or any(_has_work.each(snapshot, policy, waiting | active))
    return TaintChanges(
        fence=set(rollout.fence - fenced),
        avoid=((waiting - tainted if worthwhile else set()) | (fenced & waiting)) - rollout.fence,
        # The cordon removes an active node's taint in the same write.
        clear=tainted - waiting - rollout.fence - active,
    )


def steered_by(node: Node) -> str | None:
    """The name of the upgrade whose taint the node has."""
    for taint in node.taints:
        if taint.key == keys.OUTDATED_TAINT:
            return taint.value or ""
    return None


_STEERED: Index[Node, None] = Index(Node, steered_by, lambda _: None)
_FENCED: Index[Node, None] = Index(
    Node, lambda node: steered_by(node) if is_fenced(node) else None, lambda _: None
)


@remembered
def _has_work(snapshot: Snapshot, _: Policy, node: str) -> bool:
    pods = snapshot.pods_on(node)
    return any(not (pod.daemon_set or pod.finished or pod.namespace == keys.NAMESPACE) for pod in pods)
