"""Asks nodes for their steps' versions and about their boots, and notes the answers on them."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from temporalio import activity

from activities.base import Activities, calling_workflow, now
from activities.claimed import ClaimedNode
from activities.errors import Abandoned, Failed, Halted
from activities.host.job import NodeJob
from activities.host.task import HostTask, script
from activities.rollout.step_job import run_in_job
from activities.stalls import stalling
from kube import paths
from kube.api import KubeError
from models import keys
from models.cluster.node import Node
from models.goal import REBOOT
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.readings import Reading, write_readings
from models.steps import Limits, Survey, Ticket
from models.values import STEP_VERSION_PATTERN
from scheduler.common.text import digest, quoted
from scheduler.fleet.versions import to_read

READING_TIME = timedelta(minutes=2)


class SurveyActivities(Activities):
    @activity.defn
    async def survey(self, request: Survey) -> None:
        """It takes no claim, as it disrupts nothing. A node that cannot answer is noted as such."""
        cluster, asked_at = self.cluster, activity.info().scheduled_time
        record = cluster.ledger.cached.upgrades.get(request.upgrade)
        names = to_read(cluster.policy, record.spec.goal) if record else []

        async def ask(node: Node) -> None:
            token, owner = digest(request.upgrade, asked_at), calling_workflow()
            claim = Claim(uid=node.uid, token=token, owner=owner, purpose="upgrade", since=asked_at)
            visit = _Visit(cluster, Ticket(node=node.name, claim=claim, limits=Limits.of(cluster.policy)))
            with suppress(Abandoned, Halted):
                async with stalling(cluster, node.name):
                    await take_readings(
                        visit, names, now() + min(READING_TIME, cluster.policy.host.start_timeout)
                    )

        await asyncio.gather(
            *(ask(node) for name in request.nodes if (node := cluster.snapshot.nodes.get(name)))
        )


class _Visit(ClaimedNode):
    def _ours(self, node: Node | None, ledger: Ledger | None) -> Node:
        if node is None or node.uid != self.claim.uid:
            raise Abandoned("the node was deleted")
        return node


async def take_readings(claimed: ClaimedNode, names: Iterable[str], deadline: datetime) -> dict[str, Reading]:
    """Stores them too. One that failed has its `error`."""
    node, readings = await claimed.current(), dict[str, Reading]()
    for name in names:
        # Temporal's clock says when a rollout began, and may be ahead of ours.
        reading = Reading(at=max(now(), claimed.claim.since), boot_id=node.boot_id)
        try:
            readings[name] = await (_of_boot if name == REBOOT else _of_step)(
                claimed, name, reading, deadline
            )
        except (Failed, Abandoned) as error:
            await claimed.current()
            readings[name] = reading.model_copy(update={"error": error.message[:200]})

    def note(node: Node) -> NodeChange:
        return NodeChange(annotations={keys.READINGS: write_readings({**node.readings, **readings})})

    if readings:
        claimed.check_may_write()
        await claimed.cluster.nodes.change(await claimed.current(), note)
    return readings


async def _of_step(claimed: ClaimedNode, name: str, reading: Reading, deadline: datetime) -> Reading:
    step, env = claimed.cluster.policy.steps.get(name), {"GPUREFIT_STEP": name}
    if not (step and step.read):
        raise Failed("the policy no longer says how")
    if step.job:
        job = NodeJob(claimed, "read", f"{reading.boot_id}/{name}/{now()}")
        command = ["/bin/sh", "-c", '"$@" >/dev/termination-log', "read", *step.read]
        try:
            printed = await run_in_job(claimed, job, step.job, command, env, deadline)
        finally:
            await job.remove()
    else:
        command = ["/bin/sh", "-c", '"$@" >&3', "read", *step.read]
        printed = await _on_host(claimed, name, reading, command, env, deadline)
    # A tool prints a line for each device.
    versions = set(filter(None, map(str.strip, printed.splitlines())))
    if odd := next((each for each in sorted(versions) if not re.fullmatch(STEP_VERSION_PATTERN, each)), None):
        raise Failed(f"it printed {quoted(odd)}, which is no version")
    return reading.model_copy(update={"version": versions.pop() if len(versions) == 1 else None})


async def _of_boot(claimed: ClaimedNode, name: str, reading: Reading, deadline: datetime) -> Reading:
    began = now()
    printed = await _on_host(claimed, name, reading, script("uptime"), {}, deadline)
    if not (found := re.match(r"uptime=([0-9]{1,10}(?:\.[0-9]+)?)\nrequired=(yes|no)", printed)):
        raise Failed(f"the host answered {quoted(printed)}")
    # Counted from before the pod ran, so that no boot is taken for later than it was.
    booted_at = began - timedelta(seconds=float(found[1]))
    return reading.model_copy(update={"booted_at": booted_at, "reboot_required": found[2] == "yes"})


async def _on_host(
    claimed: ClaimedNode,
    name: str,
    reading: Reading,
    command: Iterable[str],
    env: dict[str, str],
    deadline: datetime,
) -> str:
    """Each attempt has a pod of its own, because an earlier one's answer may be out of date."""
    task = HostTask(claimed, "read", reading.boot_id, [*command], (name, now()), env=env)
    try:
        return await task.run(deadline, last_try=False)
    finally:
        with suppress(KubeError):
            await claimed.cluster.api.delete(paths.pod(keys.NAMESPACE, task.name))
