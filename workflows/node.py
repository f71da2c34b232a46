"""The steps that the node workflows share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, TypeVar, Unpack, cast

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.errors import Failed, Faulted, Halted, StepError, Withdrawn
from activities.node.claim import ClaimActivities
from activities.node.cordon import CordonActivities
from activities.node.drain import DrainActivities
from activities.node.measure import MeasureActivities
from activities.node.prepare import PrepareActivities
from activities.node.reboot import RebootActivities
from activities.node.release import ReleaseActivities
from activities.node.validate import ValidateActivities
from activities.rollout.install import InstallActivities
from models.history import Outcome
from models.ledger import Purpose
from models.measurement import Stage
from models.signature import SignedCommand
from models.steps import ClaimRequest, NodeStatus, Release, Step, StepDetails, Ticket, Validated
from workflows.calling import Argument, Result, call, call_brief, starter

# A step judges its own deadline. This is for the step that cannot, having no worker or no cluster.
_OUTAGE_ALLOWANCE = timedelta(hours=1)
# The cause changes inside one activity, where a query cannot see it.
QUEUED = "it waits for its turn; `gpurefit status` shows why, and since when"

SomeStep = TypeVar("SomeStep", bound=Step)


class NodeWorkflow:
    ticket: Ticket

    def __init__(self) -> None:
        self.progress = NodeStatus()
        self.validated: Validated | None = None
        self.boot_id: str | None = None

    @workflow.query
    def status(self) -> NodeStatus:
        return self.progress

    async def claim(
        self,
        node: str,
        purpose: Purpose,
        version: str | None = None,
        upgrade: str | None = None,
        *,
        action: str | None = None,
    ) -> Ticket:
        self.progress.node, self.progress.step, self.progress.reason = node, "claim", QUEUED
        token = workflow.uuid4().hex[:16]
        request = ClaimRequest(node=node, token=token, purpose=purpose, version=version, upgrade=upgrade)
        request.action = action or purpose
        return await call(ClaimActivities.claim, request, waits=True, summary=f"wait for a claim on {node}")

    @asynccontextmanager
    async def holding(self, ticket: Ticket, command: SignedCommand | None = None) -> AsyncIterator[None]:
        """Ends the claim on exit: the node returns, or is quarantined if it is changed and unproven."""
        self.ticket, self.progress.node, self.progress.reason = ticket, ticket.node, ""
        ticket.command, cancelled = command, False
        try:
            yield
        except Withdrawn as error:
            self.conclude(Outcome.SKIPPED, error.message)
        except Faulted as error:
            self.conclude(Outcome.HANDED_OVER, error.message)
        except StepError as error:
            self.conclude(Outcome.GIVEN_BACK, error.message)
        except asyncio.CancelledError:
            cancelled = True
            self.conclude(Outcome.GIVEN_BACK, f"{workflow.info().workflow_id} was cancelled")
        await self._release()
        if cancelled:
            raise asyncio.CancelledError

    def asked(self, command: str, reason: str = "") -> SignedCommand:
        """What the person who started this workflow said."""
        signed = starter()
        given = signed.model_copy(update={"reason": reason or signed.reason})
        return given.on(command, workflow.info().workflow_start_time)

    def conclude(self, outcome: Outcome, reason: str = "") -> None:
        self.progress.outcome, self.progress.reason = outcome, reason

    def result(self) -> NodeStatus:
        """A node that failed fails its workflow, so that Temporal's lists show it."""
        outcome = self.progress.outcome
        if outcome and outcome.failed:
            message = f"{self.progress.node} {outcome}: {self.progress.reason}"
            raise ApplicationError(message, type=outcome, non_retryable=True)
        return self.progress

    async def drain_and_hold(self, reason: str) -> None:
        await self.cordon()
        await self.drain(stop_operands=False)
        self.conclude(Outcome.HELD, reason)

    async def drain_and_reboot(self, reason: str) -> None:
        await self.prepare()
        await self.cordon()
        await self.drain()
        await self.sync_and_reboot()
        await self.validate()
        self.conclude(Outcome.REBOOTED, reason)

    async def validate_and_return(self, reason: str) -> None:
        await self.cordon()
        await self.validate(releasing=True)
        try:
            await self.measure("test")
        except Failed as failure:
            self.conclude(Outcome.QUARANTINED, failure.message)
        else:
            self.conclude(Outcome.RELEASED, reason)

    async def prepare(self, version: str | None = None) -> None:
        """A worker that lacks this activity fails it retryably, and so leaves it to one that has it."""
        if workflow.patched("prepare-before-cordon"):
            await self.step("prepare", PrepareActivities.prepare, self.ticket.limits.install, version=version)

    async def cordon(self) -> None:
        await self._act("cordon", CordonActivities.cordon, self.ticket)

    async def drain(self, *, stop_operands: bool = True) -> None:
        early = (self.ticket.claim.evict_after or workflow.now()) - workflow.now()
        limit = self.ticket.limits.drain + max(early, timedelta())
        self.boot_id = await self.step("drain", DrainActivities.drain, limit, stop_operands=stop_operands)

    async def install_driver(self, version: str) -> None:
        self.validated = None
        limit = self.ticket.limits.install
        self.boot_id = await self.step("install", InstallActivities.install, limit, version=version)

    async def sync_and_reboot(self) -> None:
        """Ends the boot that the step before recorded, so a repeat finds nothing to do."""
        self.validated = None
        await self.step("reboot", RebootActivities.reboot, self.ticket.limits.reboot, boot_id=self.boot_id)

    async def validate(self, version: str | None = None, *, releasing: bool = False) -> None:
        validated = await self.check_health(version, releasing=releasing)
        await self.run_test_job()
        self.validated = validated

    async def check_health(self, version: str | None = None, *, releasing: bool = False) -> Validated:
        limit = self.ticket.limits.validation
        return await self.step(
            "validate", ValidateActivities.validate, limit, version=version, releasing=releasing
        )

    async def run_test_job(self) -> None:
        if limit := self.ticket.limits.test:
            await self.step("test", ValidateActivities.run_test_job, limit)

    async def measure(self, stage: Stage) -> None:
        """Runs the ticket's benchmarks, if it has any. A node that fails them does not count as validated."""
        if limit := self.ticket.limits.measure:
            validated, self.validated = self.validated, None
            await self.step("measure", MeasureActivities.measure, limit, stage=stage)
            self.validated = validated

    async def step(
        self,
        name: str,
        method: Callable[[Any, SomeStep], Awaitable[Result]],
        limit: timedelta,
        **details: Unpack[StepDetails],
    ) -> Result:
        """Runs a step under a deadline. Time spent stopped does not count: the step starts afresh."""
        while True:
            self.progress.step, self.progress.deadline = name, workflow.now() + limit
            self.ticket.step += 1
            # The activity reads the payload as its own kind of step.
            step = cast(SomeStep, Step(ticket=self.ticket, deadline=self.progress.deadline, **details))
            patience = limit + self.ticket.limits.drain + _OUTAGE_ALLOWANCE
            try:
                summary = f"{name} {self.ticket.node}"
                return await call(method, step, waits=True, give_up_after=patience, summary=summary)
            except Halted:
                await self._await_go()
            except Failed as failure:
                named = failure.message.startswith((f"the {name} ", f"{name} "))
                raise Failed(failure.message if named else f"{name}: {failure.message}") from None

    async def _act(
        self, name: str, method: Callable[[Any, Argument], Awaitable[Result]], argument: Argument
    ) -> Result:
        while True:
            self.progress.step, self.progress.deadline = name, None
            try:
                return await call_brief(method, argument, summary=f"{name} {self.ticket.node}")
            except Halted:
                await self._await_go()

    async def _await_go(self) -> None:
        self.progress.step, self.progress.deadline = "stopped", None
        await call(ClaimActivities.await_go, self.ticket, waits=True, summary="wait for `gpurefit go`")

    async def _release(self) -> None:
        assert self.progress.outcome
        request = Release(
            ticket=self.ticket,
            outcome=self.progress.outcome,
            reason=self.progress.reason,
            validated=self.validated,
        )
        release = asyncio.ensure_future(self._act("release", ReleaseActivities.release, request))
        try:
            await asyncio.shield(release)
        except asyncio.CancelledError:
            # Too late to cancel: all that is left is to let go of the node.
            await release
        self.progress = release.result().model_copy(update={"step": "done"})
