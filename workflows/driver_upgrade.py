"""Takes a fleet to a goal through a sliding window of NodeUpgrade children.

The ledger and the nodes hold the rollout's state, so this workflow needs to remember almost nothing.
"""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.errors import Refused
from activities.rollout.readings import SurveyActivities
from activities.rollout.turns import RolloutActivities
from models import keys
from models.signature import Signature, read_signature
from models.steps import Commands, NodeUpgradeSpec, Ticket, Turn
from models.upgrade import Command, UpgradeSpec, UpgradeStatus
from workflows.calling import HEARTBEAT_TIMEOUT, call, read_input, starter

_EVENTS_PER_RUN = 4000


@workflow.defn
class DriverUpgrade:
    spec: UpgradeSpec

    def __init__(self) -> None:
        self._status = workflow.memo_value("status", None, type_hint=UpgradeStatus)
        self._started: list[str] = []
        self._commands: list[Command] = []
        self._commands_seen = 0
        self._signatures: dict[str, Signature] = {}

    @workflow.run
    async def run(self, request: RawValue) -> UpgradeStatus:
        self.spec = read_input(UpgradeSpec, request)
        if workflow.info().workflow_id != (expected := keys.upgrade_id(self.spec.name)):
            raise Refused(f"name: the workflow ID must be {expected}")
        if not workflow.info().continued_run_id:
            await self._hand_over_commands(begin=True)

        obeying = asyncio.create_task(self._keep_obeying())
        try:
            return await self._roll_out()
        except asyncio.CancelledError:
            self.abort()
            await self._roll_out(may_continue_as_new=False)
            raise
        finally:
            obeying.cancel()

    async def _roll_out(self, *, may_continue_as_new: bool = True) -> UpgradeStatus:
        while True:
            await workflow.wait_condition(lambda: not self._commands)
            if may_continue_as_new and workflow.info().get_current_history_length() > _EVENTS_PER_RUN:
                workflow.continue_as_new(self.spec, memo={"status": self._status})
            commands_seen = self._commands_seen
            turn = Turn(spec=self.spec, started=self._started, status=self._status)
            result = await call(
                RolloutActivities.next_turn, turn, waits=True, summary="choose the next nodes"
            )
            self._status, self._started = result.status, result.started
            await asyncio.gather(*map(self._start_node, result.start))
            if result.survey:
                await call(
                    SurveyActivities.survey, result.survey, waits=True, summary="ask nodes what they have"
                )
            # A command that came meanwhile may have reopened the upgrade.
            if result.status.finished and commands_seen == self._commands_seen:
                return result.status

    async def _start_node(self, ticket: Ticket) -> None:
        self._started.append(ticket.claim.token)
        with suppress(WorkflowAlreadyStartedError):
            await workflow.start_child_workflow(
                "NodeUpgrade",
                NodeUpgradeSpec.of(ticket),
                id=ticket.claim.owner,
                task_timeout=HEARTBEAT_TIMEOUT,
                # A node in mid-reboot must outlive this run, however it ends.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
                static_summary=f"{ticket.node} to {ticket.claim.goal.words}",
            )

    async def _keep_obeying(self) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._commands))
            await self._hand_over_commands()

    async def _hand_over_commands(self, *, begin: bool = False) -> None:
        commands = list(self._commands)
        request = Commands(spec=self.spec, commands=commands)
        request.signatures, self._signatures = self._signatures, {}
        if begin:
            request.signatures = {"start": starter()} | request.signatures
            request.source = workflow.memo_value("source", None, type_hint=str)
            await call(RolloutActivities.begin_upgrade, request, waits=True, summary="preflight")
        else:
            await call(RolloutActivities.steer_upgrade, request, waits=True, summary=", ".join(commands))
        del self._commands[: len(commands)]

    def _obey(self, command: Command, signature: object) -> None:
        self._commands.append(command)
        self._commands_seen += 1
        self._signatures[command] = read_signature(signature)

    @workflow.signal
    def pause(self, signature: object = None) -> None:
        """Start no more nodes. Those in progress finish, and those that were cordoned early return."""
        self._obey("pause", signature)

    @workflow.signal
    def resume(self, signature: object = None) -> None:
        """Go on, accepting the failures so far."""
        self._obey("resume", signature)

    @workflow.signal
    def promote(self, signature: object = None) -> None:
        """End the canary and its soak now."""
        self._obey("promote", signature)

    @workflow.signal
    def abort(self, signature: object = None) -> None:
        """Stop for good. Untouched nodes return, half-changed ones are quarantined."""
        self._obey("abort", signature)

    @workflow.signal
    def retry(self, signature: object = None) -> None:
        """Take the failed nodes again, and go on."""
        self._obey("retry", signature)

    @workflow.signal
    def rollback(self, signature: object = None) -> None:
        """Take every node that this upgrade changed back to the version it had."""
        self._obey("rollback", signature)

    @workflow.signal
    def approve(self, signature: object = None) -> None:
        """Let it take the nodes that it selects now."""
        self._obey("approve", signature)

    @workflow.signal
    def release(self, signature: object = None) -> None:
        """Validate and return the nodes that a drain holds."""
        self._obey("release", signature)

    @workflow.query
    def status(self) -> UpgradeStatus | None:
        return self._status

    @workflow.query
    def pending(self) -> list[Command]:
        """The commands that have arrived and are not in the ledger yet."""
        return self._commands
