"""Finds out, before a node is cordoned, whether the work that it is claimed for can be done on it."""

from contextlib import suppress

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode
from activities.drivers.host import preparation
from activities.errors import Failed, Withdrawn
from activities.host.dry_run import task_refusal
from activities.host.task import HostTask
from activities.stalls import show_stall, unsuspendable_job
from kube import paths
from kube.api import KubeError
from models.steps import Step
from scheduler.claims.preparation import overtaken
from scheduler.claims.task_pods import takes_another_pod
from scheduler.fleet.node_state import awaits_repair
from scheduler.operators import backend_of


class PrepareActivities(Activities):
    @activity.defn
    async def prepare(self, step: Step) -> None:
        """Tries our pods, pulls their image, and downloads the packages of `step.version`."""
        cluster, claimed = self.cluster, ClaimedNode(self.cluster, step.ticket, cordoned=False)
        repairing = claimed.claim.purpose == "repair"
        node = await (claimed.fetch() if repairing else claimed.current())
        if repairing and awaits_repair(node):
            # It is cordoned already, and its diagnosis asks the same before any drain.
            return
        claimed.check_may_disrupt(node)
        if refusal := await task_refusal(cluster, node):
            raise Failed(refusal)
        if not repairing and (refusal := await unsuspendable_job(cluster, node.name)):
            # As a stall, it blocks the node only for as long as the refusal lasts.
            stalled = claimed.claim.upgrade and await show_stall(cluster, node.name, refusal)
            raise (Withdrawn if stalled else Failed)(refusal)
        if repairing or not node.ready:
            # A faulty node may start no pod at all, and still be cured from outside.
            return
        if not takes_another_pod(cluster.snapshot, node):
            await claimed.event(node, "NotPrepared", "it has no room for another pod until it is drained")
            return

        if step.version and backend_of(cluster.snapshot, cluster.policy, node).name == "host":
            task = preparation(claimed, node, step.version)
        else:
            task = HostTask(claimed, "prepare", node.boot_id, ["true"], claimed.claim.token)
        await task.run(step.deadline, meanwhile=claimed.check_may_disrupt)
        # The release removes it otherwise.
        with suppress(KubeError):
            await cluster.api.delete(f"{paths.OUR_PODS}/{task.name}")
        node = await claimed.current()
        if reason := overtaken(cluster.snapshot, cluster.policy, node, claimed.claim, now()):
            raise Withdrawn(reason)
        if step.version and (
            build := backend_of(cluster.snapshot, cluster.policy, node).awaited_build(step.version)
        ):
            # It began after the claim. The upgrade waits for it, and then takes the node again.
            raise Withdrawn(build)
