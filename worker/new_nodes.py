"""Closes each node that joins, and starts the release that tests it."""

from contextlib import suppress
from datetime import datetime

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.base import now
from activities.stalls import stalling
from kube.changed_nodes import ChangedNodes
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Node
from models.node_change import NodeChange
from models.steps import MaintenanceSpec
from scheduler.claims.new_nodes import HELD_AS_NEW, NEW_FOR, closing, is_due_for_release
from scheduler.fleet.gates import halted, may_write
from worker.starting import start
from worker.surprises import surviving


async def gate_new_nodes(cluster: Cluster, temporal: Client) -> None:
    changed, swept_at = ChangedNodes(cluster.snapshot), now() - NEW_FOR
    # Nodes that joined while the gate was off are in service, and stay so.
    since: datetime | None = now() - NEW_FOR
    while True:
        policy, names = cluster.policy, changed.take()
        is_on = bool(policy.testing.new_nodes) and may_write(policy)
        since = (since or now().replace(microsecond=0)) if is_on else None
        if now() >= swept_at + policy.sweep_interval:
            swept_at = now()
            names |= (
                cluster.snapshot.nodes.keys() if is_on else cluster.snapshot.find(HELD_AS_NEW, True).keys()
            )
        if cluster.cache.fresh and not halted(policy, cluster.ledger.cached):
            for name in names:
                with surviving(f"test the new node {name}"):
                    await _look_at(cluster, temporal, name, since)
        await changed.wait(swept_at + policy.sweep_interval)


async def _look_at(cluster: Cluster, temporal: Client, name: str, since: datetime | None) -> None:
    def decide(node: Node) -> NodeChange | None:
        if since is None:
            return None
        return closing(cluster.snapshot, cluster.policy, cluster.ledger.cached, node, since, now())

    node = cluster.snapshot.nodes.get(name)
    if node and decide(node):
        async with stalling(cluster, name):
            await cluster.nodes.change(node, decide)
    elif node and is_due_for_release(cluster.snapshot, cluster.policy, node, now()):
        with suppress(WorkflowAlreadyStartedError):
            spec = MaintenanceSpec(node=name, action="release", reason="it is new, and has passed its checks")
            await start(temporal, "NodeMaintenance", spec, keys.maintenance_id(name), f"test new node {name}")
