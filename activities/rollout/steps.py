"""Finds out which of the policy's steps a node lacks, applies or undoes one, and checks them all."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode
from activities.drivers.host import checked
from activities.errors import Abandoned, Failed, Withdrawn
from activities.host.detached import detached, run_to_its_end
from activities.host.job import NodeJob
from activities.host.task import HostTask, NotStarted, script
from activities.node.change import begin_change, unchanged_if_nothing_runs
from activities.rollout.readings import take_readings
from activities.rollout.step_job import run_in_job
from kube import paths
from kube.api import KubeError
from models import keys
from models.goal import DRIVER, KERNEL, REBOOT, Goal
from models.history import State
from models.policy.steps import StepPolicy
from models.steps import Change, Inspection, Step
from models.values import STEP_VERSION_PATTERN
from scheduler.claims.holding import install_refusal
from scheduler.claims.task_pods import takes_another_pod
from scheduler.fleet.versions import is_version, reboot_not_needed, to_read, version_of
from scheduler.rollout.changes import lacking_steps
from scheduler.rollout.progress import found_superseded

_FOUND = 'command -v "$1" >/dev/null || { echo "the host has no $1 that can be run" >&2; exit 1; }'
_BETWEEN_READINGS = timedelta(seconds=5)


class StepActivities(Activities):
    @activity.defn
    async def inspect_steps(self, step: Step) -> Inspection:
        """Asks a node that is still in service."""
        claimed = ClaimedNode(self.cluster, step.ticket, cordoned=False)
        claimed.check_may_disrupt(await claimed.current())
        goal, record = (
            claimed.claim.goal,
            self.cluster.ledger.cached.upgrades.get(claimed.claim.upgrade or ""),
        )
        versions = await _versions(claimed, goal, step)
        if goal == REBOOT and record:
            node = await claimed.current()
            spared = reboot_not_needed(node, record.spec.only_if, record.asked_at, record.due_at)
            return Inspection(reboot_not_needed=None if node.changed else spared)
        node, ledger = await claimed.current(), self.cluster.ledger.cached
        if reason := found_superseded(self.cluster.policy, ledger, claimed.claim.upgrade, node, versions):
            raise Withdrawn(reason)
        for name in goal.steps:
            _definition(claimed, name)
        undoing = bool(record and record.rolling_back and goal != record.spec.goal)
        changes = lacking_steps(self.cluster.policy, step.ticket, versions, undoing=undoing)
        return Inspection(versions=versions, changes=changes)

    @activity.defn
    async def prepare_steps(self, step: Step) -> None:
        """Downloads our own kernel's packages, and looks for the commands of the steps on the host."""
        claimed = ClaimedNode(self.cluster, step.ticket, cordoned=False)
        node = await claimed.current()
        for change in step.changes if takes_another_pod(self.cluster.snapshot, node) else ():
            claimed.check_may_disrupt(node)
            definition = _definition(claimed, change.name)
            command, env = _command(definition, change), {"GPUREFIT_STEP": change.name}
            if definition.job:
                continue
            if definition.apply:
                looking = ["/bin/sh", "-c", _FOUND, "prepare", command[0]]
                task = HostTask(claimed, "prepare", node.boot_id, looking, (claimed.claim.token, change.name))
            else:
                task = detached(
                    claimed, "prepare", node, checked(claimed, command, download=True), change.version, env
                )
            try:
                await task.run(step.deadline, meanwhile=claimed.check_may_disrupt)
            except Failed as failure:
                raise Failed(f"{change}: {failure.message}") from None
            with suppress(KubeError):
                await self.cluster.api.delete(paths.pod(keys.NAMESPACE, task.name))

    @activity.defn
    async def apply_step(self, step: Step) -> str:
        """Makes the first of `step.changes`. Returns the ID of the boot during which it did."""
        claimed, (change, *later) = ClaimedNode(self.cluster, step.ticket), step.changes
        node, ledger = await claimed.current(), self.cluster.ledger.cached
        wanted = Goal.of({change.name: change.version})
        if refusal := install_refusal(self.cluster.policy, ledger, claimed.claim, node, wanted):
            claimed.check_may_disrupt(node)
            raise Abandoned(refusal)
        if not re.fullmatch(STEP_VERSION_PATTERN, change.version):
            raise Abandoned(f"{change.version[:70]!r} is not a version")
        if not node.ready:
            raise Abandoned("the node is not Ready")
        definition = _definition(claimed, change.name)
        command, env = _command(definition, change), {"GPUREFIT_STEP": change.name}
        if change.name == KERNEL and change.reboot != "own" and any(each.name == DRIVER for each in later):
            env["GPUREFIT_DRIVER_FOLLOWS"] = "1"
        try:
            async with unchanged_if_nothing_runs(claimed, node):
                verb = "going back to" if change.undoing else "applying"
                node = await begin_change(claimed, State.INSTALLING, f"{verb} {change}", of=str(change))
                if definition.job:
                    job = NodeJob(claimed, "install", f"{node.boot_id}/{change}")
                    await run_in_job(
                        claimed, job, definition.job, command, env, step.deadline, [change.version]
                    )
                else:
                    task = detached(claimed, "install", node, command, change.version, env)
                    await run_to_its_end(task, step.deadline)
        except NotStarted as error:
            raise Abandoned(f"{change}: {error.message}") from None
        return node.boot_id

    @activity.defn
    async def check_steps(self, step: Step) -> None:
        """Just after a boot, a device may not answer yet. A wrong version is final."""
        claimed = ClaimedNode(self.cluster, step.ticket)
        while True:
            try:
                found = await _versions(claimed, Goal.of(step.expected), step)
                break
            except Failed:
                if now() + 2 * _BETWEEN_READINGS >= step.deadline:
                    raise
                await asyncio.sleep(_BETWEEN_READINGS.total_seconds())
        for name, wanted in step.expected.items():
            if not is_version(name, found.get(name), wanted):
                raise Failed(f"the node has {name} {found.get(name, 'of no one version')}, not {wanted}")


async def _versions(claimed: ClaimedNode, goal: Goal, step: Step) -> dict[str, str]:
    policy = claimed.cluster.policy
    readings = await take_readings(claimed, to_read(policy, goal), step.deadline)
    for name, reading in readings.items():
        if reading.error:
            what = "its uptime" if name == REBOOT else f"the version of {name}"
            raise Failed(f"cannot read {what}: {reading.error}")
    node = await claimed.current()
    found = {
        name: readings[name].version if name in readings else version_of(policy, node, name)
        for name in goal.steps
    }
    return {name: version for name, version in found.items() if version}


def _definition(claimed: ClaimedNode, name: str) -> StepPolicy:
    if name not in claimed.cluster.policy.steps:
        raise Withdrawn(f"the policy no longer defines the step {name}")
    return claimed.cluster.policy.steps[name]


def _command(definition: StepPolicy, change: Change) -> Sequence[str]:
    if definition.apply is None:
        return script("install-kernel")
    if change.undoing and definition.undo is None:
        raise Abandoned(f"the policy no longer says how to undo {change.name}")
    return (change.undoing and definition.undo) or definition.apply
