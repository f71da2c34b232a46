"""Ends a claim: the node returns to service, or stays cordoned with the reason on it."""

from datetime import timedelta

from temporalio import activity

from activities.base import Activities, calling_workflow, now
from activities.errors import Halted
from kube import paths
from kube.cache import TaskJob
from kube.cluster import Cluster
from kube.events import leave_event
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import Baseline, Outcome, State, Visit, read_baseline, write_history
from models.policy import OBSERVING
from models.steps import NodeStatus, Release

TASK_EXIT = timedelta(minutes=2)

_CLAIM_MARKS = dict.fromkeys([keys.TOKEN, keys.CLAIM])
BACK_IN_SERVICE = NodeChange(
    labels={keys.STATE: None},
    annotations=_CLAIM_MARKS
    | dict.fromkeys([keys.OWNER, keys.REASON, keys.SINCE, keys.BASELINE, keys.CORDONED, keys.CHANGED]),
    taints={keys.DRIVER_CHANGE_TAINT: None},
)


class ReleaseActivities(Activities):
    @activity.defn
    async def release(self, request: Release) -> NodeStatus:
        if request.ticket.claim.owner != calling_workflow():
            return NodeStatus(node=request.ticket.node, outcome=Outcome.GIVEN_BACK, reason=request.reason)
        return await release_claim(self.cluster, request)


async def release_claim(cluster: Cluster, request: Release) -> NodeStatus:
    """Clears our pods, then the node, then the ledger, so that a crash leaves the claim to be found."""
    if cluster.policy.mode != "enforce":
        raise Halted(OBSERVING)
    name, claim = request.ticket.node, request.ticket.claim
    node = await cluster.nodes.fetch(name)
    if (await cluster.ledger.fetch()).claims.get(name) == claim:
        lingering = await _remove_tasks(cluster, request, wait=_may_return(node, request))

        def decide(node: Node) -> NodeChange | None:
            return (
                None if node.uid != claim.uid or _visit(node, request) else _settle(node, request, lingering)
            )

        node = await cluster.nodes.change(node, decide)
        if node and (visit := _visit(node, request)):
            reason = visit.outcome.title().replace("-", "")
            message = visit.reason or "back in service"
            await leave_event(
                cluster.api, node, reason, message, occasion=claim.token, warning=visit.outcome.failed
            )
        await cluster.ledger.change(lambda ledger: ledger.without_claim(name, claim.token))

    if node and (visit := _visit(node, request)):
        return NodeStatus(node=name, outcome=visit.outcome, reason=visit.reason)
    if node is None or node.uid != claim.uid:
        return NodeStatus(node=name, outcome=Outcome.SKIPPED, reason="the node was deleted")
    return NodeStatus(node=name, outcome=Outcome.GIVEN_BACK, reason=request.reason)


def _visit(node: Node, request: Release) -> Visit | None:
    return next((visit for visit in node.history if visit.token == request.ticket.claim.token), None)


def _may_return(node: Node | None, request: Release) -> bool:
    if node is None or node.uid != request.ticket.claim.uid or request.outcome == Outcome.QUARANTINED:
        return False
    return not node.changed or (request.validated is not None and request.validated.boot_id == node.boot_id)


async def _remove_tasks(cluster: Cluster, request: Release, *, wait: bool) -> str | None:
    """Returns the name of a pod that could still act on the machine."""
    name, uid = request.ticket.node, request.ticket.claim.uid
    selector = f"{keys.NODE_UID}={uid}"
    if any(job.labels.get(keys.NODE_UID) == uid for job in cluster.snapshot.all(TaskJob).values()):
        await cluster.api.delete(paths.OUR_JOBS, {"propagationPolicy": "Background"}, labelSelector=selector)
    deadline = now() + TASK_EXIT
    with cluster.cache.subscribe(name) as changes:
        deleted = await cluster.api.delete(paths.OUR_PODS, labelSelector=selector) or {}
        pods = map(Pod.model_validate, deleted.get("items") or ())
        # A finished pod is removed at once, and a probe can do no harm.
        alive = [pod for pod in pods if not pod.finished and pod.labels.get(keys.TASK) != "probe"]
        for pod in alive if wait else ():
            while await cluster.api.get(paths.pod(pod.namespace, pod.name)):
                if now() >= deadline:
                    return pod.name
                await changes.wait(deadline)
    return None


def _settle(node: Node, request: Release, lingering: str | None) -> NodeChange:
    claim, outcome, reason = request.ticket.claim, request.outcome, request.reason
    # A node that we never cordoned only gains a history entry.
    ours = node.token == claim.token
    hold = {Outcome.HELD: reason, Outcome.RELEASED: None}.get(outcome, node.hold)
    quarantine = ours and (lingering is not None or not _may_return(node, request))
    if quarantine:
        outcome = Outcome.QUARANTINED
        reason = f"pod {lingering} would not stop" if lingering else reason or "rebooted after its validation"

    baseline = read_baseline(node.annotations.get(keys.BASELINE)) or Baseline()
    validated = None if quarantine else request.validated
    visit = Visit(
        token=claim.token,
        owner=claim.owner,
        purpose=claim.purpose,
        outcome=outcome,
        reason=reason,
        since=claim.since,
        at=now(),
        upgrade=claim.upgrade,
        attempt=claim.attempt,
        target=claim.version,
        previous=baseline.version,
        version=validated and validated.version,
        boot_id=validated and validated.boot_id,
        gpus=baseline.gpus,
    )
    history = {keys.HISTORY: write_history([*node.history, visit])}
    if not ours:
        return NodeChange(annotations=history)
    if quarantine or hold is not None:
        marks = {keys.REASON: reason if outcome.failed else hold, keys.HOLD: hold}
        marks[keys.CHANGED] = "true" if quarantine else None
        if not node.unschedulable:
            marks[keys.CORDONED] = "true"
        state = State.QUARANTINED if quarantine else State.HELD
        return NodeChange({keys.STATE: state}, _CLAIM_MARKS | marks | history, BACK_IN_SERVICE.taints, True)
    return NodeChange(
        BACK_IN_SERVICE.labels,
        {**BACK_IN_SERVICE.annotations, **history, keys.HOLD: None},
        BACK_IN_SERVICE.taints,
        unschedulable=False if keys.CORDONED in node.annotations else None,
    )
