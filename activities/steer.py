"""Steers new work towards upgraded nodes, by tainting those that still wait."""

import asyncio
from collections.abc import Collection

from kube.cluster import Cluster
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Node, Taint
from scheduler.rollout import Rollout

_AT_ONCE = 20


async def steer_new_work(cluster: Cluster, rollout: Rollout) -> bool:
    """Returns whether any node had to be changed."""
    name, snapshot = rollout.record.spec.name, cluster.snapshot
    tainted = {node.name for node in snapshot.nodes.values() if steered_by(node) == name}
    # Until the canary has passed, and while something is wrong, the new driver is not the better place.
    if cluster.policy.upgrade.steer and rollout.phase == "running":
        waiting = rollout.nodes["waiting"].keys() | rollout.nodes["blocked"].keys()
    else:
        waiting = set()
    worthwhile = bool(tainted or rollout.record.deadline) or any(
        not (pod.daemon_set or pod.finished)
        for node in waiting | rollout.nodes["active"].keys()
        for pod in snapshot.pods_on(node)
        if pod.namespace != keys.NAMESPACE
    )
    add = waiting - tainted if worthwhile else set()
    # The cordon removes an active node's taint in the same write.
    remove = tainted - waiting - rollout.nodes["active"].keys()
    await set_steering(cluster, add, name)
    await set_steering(cluster, remove, None)
    return bool(add or remove)


def steered_by(node: Node) -> str | None:
    for taint in node.taints:
        if taint.key == keys.OUTDATED_TAINT:
            return taint.value or ""
    return None


async def set_steering(cluster: Cluster, nodes: Collection[str], upgrade: str | None) -> None:
    taint = Taint(key=keys.OUTDATED_TAINT, value=upgrade, effect="PreferNoSchedule") if upgrade else None
    change, queue = NodeChange(taints={keys.OUTDATED_TAINT: taint}), iter(nodes)

    async def work() -> None:
        for name in queue:
            await cluster.nodes.change(cluster.snapshot.nodes.get(name), lambda _: change)

    await asyncio.gather(*(work() for _ in range(min(len(nodes), _AT_ONCE))))
