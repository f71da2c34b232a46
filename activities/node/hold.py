"""Marks and unmarks a node as held by a person."""

from collections.abc import Callable

from temporalio import activity

from activities.base import Activities, now
from activities.node.claim import node_to_work_on
from models import keys
from models.cluster.node import Node
from models.node_change import NodeChange
from models.steps import MaintenanceSpec, SignedMaintenance
from scheduler.claims.release import needs_validation


class HoldActivities(Activities):
    @activity.defn
    async def mark_hold(self, spec: SignedMaintenance) -> bool:
        """Returns whether the node still needs our cordon. Whoever has it now will leave it cordoned."""
        mark = NodeChange(annotations={keys.HOLD: spec.reason}, command=spec.command)
        node = await self._change(spec, lambda _: mark)
        return not (node and node.state and node.unschedulable)

    @activity.defn
    async def unmark_hold(self, spec: SignedMaintenance) -> bool:
        """Returns whether the node is to be validated. Then it keeps its mark until that is done."""
        unmark = NodeChange(annotations={keys.HOLD: None, keys.SLOW: None}, command=spec.command)
        node = await self._change(spec, lambda node: None if self._needs_validation(node) else unmark)
        return node is not None and self._needs_validation(node)

    def _needs_validation(self, node: Node) -> bool:
        return needs_validation(self.cluster.snapshot, self.cluster.policy, node, now())

    async def _change(
        self, spec: MaintenanceSpec, decide: Callable[[Node], NodeChange | None]
    ) -> Node | None:
        node_to_work_on(self.cluster, spec.node)
        asked_at = activity.info().scheduled_time

        def unless_overtaken(node: Node) -> NodeChange | None:
            later = any(entry.purpose == "maintenance" and entry.since > asked_at for entry in node.history)
            return None if later else decide(node)

        return await self.cluster.nodes.change(await self.cluster.nodes.fetch(spec.node), unless_overtaken)
