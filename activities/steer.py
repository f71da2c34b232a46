"""Steers new work towards upgraded nodes, by tainting those that still wait."""

import asyncio
from collections.abc import Collection

from kube.cluster import Cluster
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Node, Taint
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.fence import is_fenced
from scheduler.memo import remembered
from scheduler.rollout import Rollout

_AT_ONCE = 20


async def steer_new_work(cluster: Cluster, rollout: Rollout) -> bool:
    """Returns whether to assess the rollout again before acting on it."""
    name, snapshot = rollout.record.spec.name, cluster.snapshot
    tainted, fenced = (set(snapshot.find(index, name)) for index in (_STEERED, _FENCED))
    # Until the canary has passed, and while something is wrong, the new driver is not the better place.
    if cluster.policy.upgrade.steer and rollout.phase == "running":
        waiting = rollout.nodes["waiting"].keys() | rollout.nodes["blocked"].keys()
    else:
        waiting = set()
    worthwhile = bool(tainted or rollout.record.deadline) or any(
        _has_work.each(snapshot, cluster.policy, waiting | rollout.nodes["active"].keys())
    )
    prefer = ((waiting - tainted if worthwhile else set()) | (fenced & waiting)) - rollout.fence
    # The cordon removes an active node's taint in the same write.
    remove = tainted - waiting - rollout.fence - rollout.nodes["active"].keys()
    taint = Taint(key=keys.OUTDATED_TAINT, value=name, effect="PreferNoSchedule")
    await set_steering(cluster, rollout.fence - fenced, taint.model_copy(update={"effect": "NoSchedule"}))
    await set_steering(cluster, prefer, taint)
    await set_steering(cluster, remove, None)
    # Steering a large fleet takes long enough for the assessment to go stale.
    return bool(prefer or remove)


def steered_by(node: Node) -> str | None:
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


async def set_steering(cluster: Cluster, nodes: Collection[str], taint: Taint | None) -> None:
    change, queue = NodeChange(taints={keys.OUTDATED_TAINT: taint}), iter(nodes)

    async def work() -> None:
        for name in queue:
            await cluster.nodes.change(cluster.snapshot.nodes.get(name), lambda _: change)

    await asyncio.gather(*(work() for _ in range(min(len(nodes), _AT_ONCE))))
