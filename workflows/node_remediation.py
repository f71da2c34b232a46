"""Takes one faulty node up the repair ladder, until it is validated or needs a person."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue

from activities.errors import Failed, Refused
from activities.node.reboot import RebootActivities
from activities.remediation.evidence import EvidenceActivities
from activities.remediation.incident import IncidentActivities
from activities.remediation.remedies import RemedyActivities
from activities.remediation.rule_tests import RepairTestActivities
from models import keys
from models.history import Outcome
from models.repair import Approval, Prescription, RemediationSpec, RepairRequest
from models.signature import Signature, read_signature
from models.steps import NodeStatus, Ticket
from workflows.calling import call, read_input
from workflows.node import QUEUED, NodeWorkflow

_DIAGNOSIS = timedelta(minutes=5)


@workflow.defn
class NodeRemediation(NodeWorkflow):
    @workflow.run
    async def run(self, request: RawValue) -> NodeStatus:
        spec = read_input(RemediationSpec, request)
        if workflow.info().workflow_id != (expected := keys.remediation_id(spec.node)):
            raise Refused(f"node: the workflow ID must be {expected}")

        # Physical work can take days, so the claim is given up meanwhile and a new one awaited.
        while ticket := await self.await_turn(spec):
            async with self.holding(ticket, None if spec.incident else self.asked("remediate", spec.reason)):
                if ticket.claim.by_person:
                    await self.prepare()
                await self.cordon()
                await self.step("evidence", EvidenceActivities.keep_evidence, ticket.limits.evidence)
                await self.climb_ladder()
            if self.progress.outcome != Outcome.PAUSED:
                break
        await workflow.wait_condition(workflow.all_handlers_finished)
        return self.result()

    @workflow.signal
    async def approve(self, signature: object = None) -> None:
        """Let the repair start, or go on after physical work."""
        # From the ID, because a signal can be handled before the input has been read.
        node, signed = workflow.info().workflow_id.partition("/")[2], read_signature(signature)
        approval = (
            Approval(node=node, command=signed.on("approve", workflow.now()))
            if signed != Signature()
            else node
        )
        await call(IncidentActivities.approve_repair, approval)

    async def await_turn(self, spec: RemediationSpec) -> Ticket | None:
        self.progress = NodeStatus(node=spec.node, step="waiting", reason=QUEUED)
        request = RepairRequest(spec=spec, token=workflow.uuid4().hex[:16])
        try:
            # A release is never interrupted, so a cancellation that came during the last is still to obey.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            summary = f"wait for a claim on {spec.node}"
            ticket = await call(IncidentActivities.await_turn, request, waits=True, summary=summary)
        except asyncio.CancelledError:
            await call(IncidentActivities.call_off_repair, request)
            raise
        if ticket is None:
            self.progress.step = "done"
            self.conclude(Outcome.SKIPPED, "the node no longer waits for a repair")
        return ticket

    async def climb_ladder(self) -> None:
        last_failure = ""
        while True:
            plan = await self.step("diagnose", RemedyActivities.diagnose, _DIAGNOSIS)
            if plan.drain:
                await self.drain(stop_operands=plan.rung not in ("manual", "physical-work", "test"))
            match plan.rung:
                case "physical-work":
                    resume = f"then run `gpurefit node approve {self.ticket.node}`"
                    return self.conclude(Outcome.PAUSED, f"{plan.faults}: {plan.reason}; {resume}")
                case "manual":
                    return self.conclude(Outcome.QUARANTINED, f"{plan.faults}: {plan.reason}{last_failure}")
                case rung:
                    self.ticket.tried.append(rung)
            try:
                return await self.try_rung(plan)
            except Failed as failure:
                last_failure = f"; tried {', '.join(self.ticket.tried)}; {failure.message}"

    async def try_rung(self, plan: Prescription) -> None:
        self.validated, limit, boot_id = None, plan.limit or self.ticket.limits.reboot, self.boot_id
        match plan.rung:
            case "reset":
                await self.step("reset", RemedyActivities.reset_gpus, limit, boot_id=boot_id)
            case "reboot":
                await self.step("reboot", RebootActivities.reboot, limit, boot_id=boot_id)
            case "power-cycle":
                await self.step("power-cycle", RemedyActivities.power_cycle, limit, boot_id=boot_id)
            case "replace":
                if await self.step("replace", RemedyActivities.replace_node, limit, boot_id=boot_id):
                    return self.conclude(Outcome.REPLACED, f"{plan.faults}: the node was replaced")

        # A node that was not drained has no free GPUs to run a test on.
        validated = await self.check_health()
        if plan.test_limit:
            await self.step("test", RepairTestActivities.run_repair_test, plan.test_limit, prescription=plan)
        elif plan.drain or self.ticket.changed:
            await self.run_test_job()
        if plan.drain or self.ticket.changed:
            await self.measure("test")
        self.validated = validated
        if plan.rung == "recheck":
            return self.conclude(Outcome.CLEARED, f"{plan.faults or 'the fault'} cleared by itself")
        return self.conclude(
            Outcome.REPAIRED, f"{plan.faults}: validated after {', '.join(self.ticket.tried)}"
        )
