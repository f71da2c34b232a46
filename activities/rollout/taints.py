"""Steers new work towards upgraded nodes, by tainting those that still wait."""

import asyncio
from collections.abc import Collection
from functools import partial

from activities.base import now
from activities.stalls import is_refusal, show_stall
from kube.api import KubeError
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Taint
from models.ledger import MOST_NOTES
from models.node_change import NodeChange
from scheduler.common.text import stamp
from scheduler.rollout.state import Rollout
from scheduler.rollout.taints import closure_changes, taint_changes

_AT_ONCE = 20


async def update_taints(cluster: Cluster, rollout: Rollout) -> bool:
    """Returns whether to assess the rollout again before acting on it."""
    changes = taint_changes(cluster.snapshot, cluster.policy, rollout)
    close, reopen = closure_changes(cluster.snapshot, cluster.policy, rollout)
    taint = partial(Taint, key=keys.OUTDATED_TAINT, value=rollout.record.spec.name)
    stalled = cluster.ledger.cached.stalls.keys()
    if len(stalled) >= MOST_NOTES:
        # Each further refusal would be met again at every assessment. Steering is only a preference.
        changes, close = changes._replace(avoid=set(), clear=set()), set()
    avoid, clear = changes.avoid - stalled, changes.clear - stalled
    # Reopened first, so that the idle GPUs stay within their limit meanwhile.
    await set_outdated_taint(
        cluster, reopen - stalled, taint(effect="PreferNoSchedule", time_added=stamp(now()))
    )
    await set_outdated_taint(cluster, close - stalled, taint(effect="NoSchedule", time_added=stamp(now())))
    await set_outdated_taint(cluster, changes.no_schedule, taint(effect="NoSchedule"))
    await set_outdated_taint(cluster, avoid, taint(effect="PreferNoSchedule"))
    await set_outdated_taint(cluster, clear, None)
    # Steering a large fleet takes long enough for the assessment to go stale.
    return bool(avoid or clear or close - stalled)


async def set_outdated_taint(cluster: Cluster, nodes: Collection[str], taint: Taint | None) -> None:
    """A node on which the cluster refuses it is stalled, and the others go on."""
    change, queue = NodeChange(taints={keys.OUTDATED_TAINT: taint}), iter(nodes)

    async def work() -> None:
        for name in queue:
            try:
                await cluster.nodes.change(cluster.snapshot.nodes.get(name), lambda _: change)
            except KubeError as error:
                if not is_refusal(error):
                    raise
                if not await show_stall(cluster, name, error):
                    if taint and taint.effect == "NoSchedule" and not taint.time_added:
                        raise
                    return

    await asyncio.gather(*(work() for _ in range(min(len(nodes), _AT_ONCE))))
