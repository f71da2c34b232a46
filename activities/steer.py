"""Steers new work towards upgraded nodes, by tainting those that still wait."""

import asyncio
from collections.abc import Collection
from functools import partial

from kube.cluster import Cluster
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Taint
from scheduler.outdated import taint_changes
from scheduler.rollout import Rollout

_AT_ONCE = 20


async def steer_new_work(cluster: Cluster, rollout: Rollout) -> bool:
    """Returns whether to assess the rollout again before acting on it."""
    changes = taint_changes(cluster.snapshot, cluster.policy, rollout)
    taint = partial(Taint, key=keys.OUTDATED_TAINT, value=rollout.record.spec.name)
    await set_steering(cluster, changes.fence, taint(effect="NoSchedule"))
    await set_steering(cluster, changes.avoid, taint(effect="PreferNoSchedule"))
    await set_steering(cluster, changes.clear, None)
    # Steering a large fleet takes long enough for the assessment to go stale.
    return bool(changes.avoid or changes.clear)


async def set_steering(cluster: Cluster, nodes: Collection[str], taint: Taint | None) -> None:
    change, queue = NodeChange(taints={keys.OUTDATED_TAINT: taint}), iter(nodes)

    async def work() -> None:
        for name in queue:
            await cluster.nodes.change(cluster.snapshot.nodes.get(name), lambda _: change)

    await asyncio.gather(*(work() for _ in range(min(len(nodes), _AT_ONCE))))
