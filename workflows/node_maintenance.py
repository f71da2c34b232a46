"""A person's drain, reboot, hold or release of one node, inside the same budget."""

from temporalio import workflow
from temporalio.common import RawValue

from activities.node.hold import HoldActivities
from models.history import Outcome
from models.steps import MaintenanceSpec, NodeStatus, SignedMaintenance
from workflows.calling import call, read_input
from workflows.node import NodeWorkflow


@workflow.defn
class NodeMaintenance(NodeWorkflow):
    @workflow.run
    async def run(self, request: RawValue) -> NodeStatus:
        spec = read_input(MaintenanceSpec, request)
        command = self.asked(spec.action, spec.reason)
        spec = spec.model_copy(update={"reason": command.reason or f"{spec.action} requested by a person"})
        hold = SignedMaintenance(**dict(spec), command=command if command.by else None)

        if spec.action == "hold" and not await call(HoldActivities.mark_hold, hold):
            return self.settled(spec, Outcome.HELD, "it stays cordoned after any repair or upgrade")
        if spec.action == "release" and not await call(HoldActivities.unmark_hold, hold):
            return self.settled(spec, Outcome.RELEASED, "it is not held now; any repair keeps its cordon")

        async with self.holding(await self.claim(spec.node, "maintenance", action=spec.action), command):
            match spec.action:
                case "hold":
                    await self.cordon()
                    self.conclude(Outcome.HELD, spec.reason)
                case "drain":
                    await self.drain_and_hold(spec.reason)
                case "reboot":
                    await self.drain_and_reboot(spec.reason)
                case "release":
                    await self.validate_and_return(spec.reason)
        return self.result()

    def settled(self, spec: MaintenanceSpec, outcome: Outcome, reason: str) -> NodeStatus:
        self.progress = NodeStatus(node=spec.node, step="done", outcome=outcome, reason=reason)
        return self.progress
