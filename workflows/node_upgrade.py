"""Takes one node to a rollout's goal."""

from temporalio import workflow
from temporalio.common import RawValue

from activities.errors import Abandoned, Failed, Faulted, Refused, StepError, Withdrawn
from activities.rollout.install import InstallActivities
from activities.rollout.readings import READING_TIME
from activities.rollout.steps import StepActivities
from models import keys
from models.goal import DRAIN, DRIVER, REBOOT, RELEASE, TEST, Goal
from models.history import Outcome
from models.steps import Change, Inspection, NodeStatus, NodeUpgradeSpec
from scheduler.rollout.changes import driver_change, so_far, undo_refusal, undone, with_reboots
from workflows.calling import read_input
from workflows.node import NodeWorkflow


@workflow.defn
class NodeUpgrade(NodeWorkflow):
    begun: list[Change]
    given: list[Change]

    @workflow.run
    async def run(self, request: RawValue) -> NodeStatus:
        spec = read_input(NodeUpgradeSpec, request)
        if spec.ticket and (spec.ticket.node, spec.ticket.claim.goal) != (spec.node, spec.goal):
            raise Refused("ticket: it is for another node or version")
        ticket = spec.ticket or await self.claim(spec.node, "upgrade", spec.goal, spec.name)

        async with self.holding(ticket, None if spec.ticket else self.asked("upgrade")):
            if spec.goal == DRAIN:
                await self.drain_and_hold(keys.drain_hold(ticket.claim.upgrade or ""))
            elif spec.goal == RELEASE:
                await self.validate_and_return(f"released by rollout {ticket.claim.upgrade}")
            elif spec.goal == TEST:
                await self.test()
            elif spec.goal != REBOOT:
                await self.upgrade(spec.goal)
            elif reason := (await self.inspect_steps()).reboot_not_needed:
                self.conclude(Outcome.UNCHANGED, reason)
            else:
                await self.drain_and_reboot(f"rebooted by rollout {ticket.claim.upgrade}")
        return self.result()

    async def upgrade(self, goal: Goal) -> None:
        changes = await self.what_it_lacks(goal)
        if not changes:
            return self.conclude(Outcome.UNCHANGED, f"already at {goal}")
        await self.prepare_for(changes)
        await self.cordon()
        if self.ticket.benchmarks:
            await self.drain(stop_operands=False)
            await self.measure("before")
        await self.drain()
        try:
            await self.make(changes, goal)
            await self.measure("after")
            self.conclude(Outcome.UPGRADED, f"{goal.words} is validated")
        except Failed as failure:
            await self.roll_back(goal, failure)
        except (Abandoned, Withdrawn) as error:
            raise type(error)(error.message + so_far(self.given)) from None

    async def test(self) -> None:
        await self.cordon()
        if not self.ticket.gives_way:
            await self.drain(stop_operands=False)
        await self.measure("test")
        self.conclude(Outcome.UNCHANGED, f"it ran {', '.join(self.ticket.benchmarks)}")

    async def make(self, changes: list[Change], goal: Goal) -> None:
        self.begun, self.given = [], []
        for place, (change, reboot) in enumerate(with_reboots(changes)):
            self.begun.append(change)
            if change.name == DRIVER:
                await self.install_driver(change.version)
            else:
                await self.apply_step(changes[place:])
            self.given.append(change)
            if reboot:
                await self.sync_and_reboot()
        await self.validate_versions(goal)

    async def roll_back(self, version: str, failure: Failed) -> None:
        cause = failure.message + so_far(self.given)
        if (refusal := undo_refusal(self.begun)) is not None:
            raise Failed(cause + refusal)
        known = self.ticket.steps_before | {DRIVER: self.ticket.previous or ""}
        earlier = Goal.of({name: known[name] for name in Goal(version).versions if known.get(name)})
        try:
            await self.make(undone(self.begun), earlier)
        except Faulted:
            raise
        except StepError as second:
            raise Failed(f"{cause}; going back to {earlier} failed too: {second.message}") from None
        self.conclude(Outcome.ROLLED_BACK, failure.message)

    async def change_driver(self, version: str) -> None:
        """For subclasses that were written against release 0.1.0."""
        await self.make([driver_change(self.ticket, version)], Goal(version))

    async def what_it_lacks(self, goal: Goal) -> list[Change]:
        steps = await self.inspect_steps() if goal.steps else Inspection()
        self.ticket.steps_before = steps.versions
        if not goal.driver or await self.already_has(goal.driver):
            return steps.changes
        return [*steps.changes, driver_change(self.ticket, goal.driver)]

    async def already_has(self, version: str) -> bool:
        if self.ticket.previous is None:
            limit = min(self.ticket.limits.validation, READING_TIME)
            found = await self.step("inspect", InstallActivities.inspect_driver, limit, version=version)
            self.ticket.previous = found.version
            if found.version == version and not self.ticket.changed:
                self.validated = found
        return self.ticket.previous == version and not self.ticket.changed

    async def inspect_steps(self) -> Inspection:
        return await self.step("inspect", StepActivities.inspect_steps, READING_TIME)

    async def prepare_for(self, changes: list[Change]) -> None:
        if steps := [change for change in changes if change.name != DRIVER]:
            await self.step(
                "prepare", StepActivities.prepare_steps, self.ticket.limits.install, changes=steps
            )
        await self.prepare(changes[-1].version if changes[-1].name == DRIVER else None)

    async def apply_step(self, changes: list[Change]) -> None:
        """Applies the first, which may need to know what follows."""
        self.validated, change = None, changes[0]
        self.boot_id = await self.step(
            change.name, StepActivities.apply_step, change.timeout, changes=changes
        )

    async def validate_versions(self, goal: Goal) -> None:
        validated = await self.check_health(goal.driver)
        if goal.steps:
            await self.step(
                "validate", StepActivities.check_steps, self.ticket.limits.validation, expected=goal.steps
            )
        await self.run_test_job()
        self.validated = validated
