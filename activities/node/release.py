"""Ends a claim: the node returns to service, or stays cordoned with the reason on it."""

from contextlib import nullcontext
from datetime import timedelta

from temporalio import activity

from activities.base import Activities, calling_workflow, now
from activities.errors import Halted
from activities.stalls import stalling
from kube import paths
from kube.cache import TaskJob
from kube.cluster import Cluster
from kube.events import leave_event
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import HistoryEntry, Outcome
from models.node_change import NodeChange
from models.policy import OBSERVING
from models.steps import NodeStatus, Release
from scheduler.claims.handover import end_claim
from scheduler.claims.release import decide_release, may_return
from scheduler.fleet.gates import may_write
from scheduler.rollout.sharing import kept_if_wanted

TASK_EXIT = timedelta(minutes=2)
_HARMLESS = ("prepare", "probe", "read", "evidence", "identify", "benchmark")


class ReleaseActivities(Activities):
    @activity.defn
    async def release(self, request: Release) -> NodeStatus:
        if request.ticket.claim.owner != calling_workflow():
            return NodeStatus(node=request.ticket.node, outcome=Outcome.GIVEN_BACK, reason=request.reason)
        return await release_claim(self.cluster, request)


async def release_claim(cluster: Cluster, request: Release) -> NodeStatus:
    """Clears our pods, then the node, then the ledger, so that a crash leaves the claim to be found."""
    if not may_write(cluster.policy):
        raise Halted(OBSERVING)
    name, claim = request.ticket.node, request.ticket.claim
    node = await cluster.nodes.fetch(name)
    if (await cluster.ledger.fetch()).claims.get(name) == claim:
        goes_on = may_return(node, request) or request.outcome == Outcome.HANDED_OVER
        began, lingering = node is not None and node.token == claim.token, None

        def decide(node: Node) -> NodeChange | None:
            return (
                None
                if node.uid != claim.uid or _entry(node, request)
                else release_change(cluster, node, request, lingering)
            )

        # A node that was never cordoned has only harmless pods and lacks only its history entry. Whatever
        # the cluster refuses, it need not keep its place in the budget.
        async with nullcontext() if began else stalling(cluster, name):
            lingering = await _remove_tasks(cluster, request, wait=goes_on)
        async with nullcontext() if began else stalling(cluster, name):
            node = await cluster.nodes.change(node, decide)
        if node and (entry := _entry(node, request)):
            reason = (
                "ApprovalNeeded"
                if entry.outcome == Outcome.PAUSED
                else entry.outcome.title().replace("-", "")
            )
            message = entry.reason or "back in service"
            await leave_event(
                cluster.api, node, reason, message, occasion=claim.token, warning=entry.outcome.failed
            )
        await cluster.ledger.change(
            lambda ledger: end_claim(cluster.snapshot, cluster.policy, ledger, name, claim, now())
        )

    if node and (entry := _entry(node, request)):
        return NodeStatus(node=name, outcome=entry.outcome, reason=entry.reason)
    if node is None or node.uid != claim.uid:
        if request.outcome == Outcome.REPLACED:
            return NodeStatus(node=name, outcome=request.outcome, reason=request.reason)
        return NodeStatus(node=name, outcome=Outcome.SKIPPED, reason="the node was deleted")
    return NodeStatus(node=name, outcome=Outcome.GIVEN_BACK, reason=request.reason)


def release_change(cluster: Cluster, node: Node, request: Release, lingering: str | None) -> NodeChange:
    snapshot, policy = cluster.snapshot, cluster.policy
    release = decide_release(snapshot, policy, node, request, lingering, now())
    return kept_if_wanted(snapshot, policy, cluster.ledger.cached, node, request, release, now())


def _entry(node: Node, request: Release) -> HistoryEntry | None:
    return next((entry for entry in node.history if entry.token == request.ticket.claim.token), None)


async def _remove_tasks(cluster: Cluster, request: Release, *, wait: bool) -> str | None:
    """Returns the name of a pod that could still act on the machine."""
    uid = request.ticket.claim.uid
    jobs = [job for job in cluster.snapshot.all(TaskJob).values() if job.labels.get(keys.NODE_UID) == uid]
    # A repair's failed Jobs stay for a person to read, until the sweeper takes them.
    kept = [job.name for job in jobs if keys.KEEP_FAILED in job.labels and job.has("Failed")]
    for job in jobs:
        if job.name not in kept:
            await cluster.api.delete(f"{paths.OUR_JOBS}/{job.name}", {"propagationPolicy": "Background"})
    selector = f"{keys.NODE_UID}={uid}" + (f",job-name notin ({','.join(kept)})" if kept else "")
    deadline = now() + TASK_EXIT
    deleted = await cluster.api.delete(paths.OUR_PODS, labelSelector=selector) or {}
    pods = map(Pod.read, deleted.get("items") or ())
    # A finished pod is removed at once, and one that only reads can do no harm.
    alive = [pod for pod in pods if not pod.finished and pod.labels.get(keys.TASK) not in _HARMLESS]
    for pod in alive if wait else ():
        with cluster.cache.subscribe(pod.node_name) as changes:
            while await cluster.api.get(paths.pod(pod.namespace, pod.name)):
                if now() >= deadline:
                    return pod.name
                await changes.wait(deadline)
    return None
