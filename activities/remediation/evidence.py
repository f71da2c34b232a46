"""Keeps what a reboot would erase, in a ConfigMap for each incident."""

from contextlib import suppress

from temporalio import activity

from activities.base import Activities
from activities.claimed import ClaimedNode
from activities.errors import Failed
from activities.host.task import HostTask, script
from kube import paths
from kube.api import KubeError
from kube.lookups import event_line, events_about
from models import keys
from models.cluster.node import Node
from models.gpu import Gpu, write_gpus
from models.node_change import NodeChange
from models.steps import Step
from models.stored import our_configmap
from scheduler.fleet.identities import gpu_marks, known_gpus, reported_gpus
from scheduler.remediation.culprits import with_culprits
from scheduler.reports.evidence import NOT_AVAILABLE, conditions_text, machine_text

_MOST_EVENTS = 30


class EvidenceActivities(Activities):
    @activity.defn
    async def keep_evidence(self, step: Step) -> None:
        """Whatever cannot be had is noted as missing. It never stops a repair."""
        claimed, incident = ClaimedNode(self.cluster, step.ticket), step.ticket.incident
        if incident is None:
            return
        name, node = keys.evidence_name(incident.id), await claimed.current()
        if our_configmap(self.cluster.snapshot, name):
            return
        claimed.check_may_write()
        kernel_log = await _kernel_log(claimed, node, step)
        node = await _identify(claimed, node, step, kernel_log)
        snapshot, policy = self.cluster.snapshot, self.cluster.policy
        data = {
            "node": f"{node.name}, UID {node.uid}, boot {node.boot_id}",
            "faults": "\n".join(map(str, [*incident.faults, *(node.incident or incident).culprits])),
            "conditions": conditions_text(node),
            "events": await self._events(node),
            "kernel-log": kernel_log,
            "machine": machine_text(policy, node),
            "gpus": write_gpus(known_gpus(snapshot, policy, node)),
        }
        labels = {keys.MANAGED_BY: "gpurefit", keys.EVIDENCE: "true", keys.NODE_UID: node.uid}
        manifest = {"metadata": {"name": name, "labels": labels}, "data": data}
        try:
            await self.cluster.api.ensure(paths.OUR_CONFIGMAPS, manifest)
        except KubeError as error:
            if error.transient:
                raise
            await claimed.event(node, "EvidenceLost", str(error), warning=True)

    async def _events(self, node: Node) -> str:
        try:
            events = await events_about(self.cluster.api, "Node", node.name, "default")
        except KubeError as error:
            return f"{NOT_AVAILABLE}: {error}"
        return "\n".join(map(event_line, events[-_MOST_EVENTS:]))


async def _identify(claimed: ClaimedNode, node: Node, step: Step, kernel_log: str) -> Node:
    """Asks which parts the GPUs are, and notes on the node which of them have the faults."""
    snapshot, policy = claimed.cluster.snapshot, claimed.cluster.policy
    answers: list[Gpu] = []
    # A node that could not run the last task would only keep its repair waiting for this one.
    if not kernel_log.startswith(NOT_AVAILABLE):
        task = HostTask(claimed, "identify", node.boot_id, script("identify"), claimed.claim.token)
        with suppress(Failed, KubeError):
            answers = reported_gpus(await task.run(step.deadline))

    def decide(node: Node) -> NodeChange:
        marks = gpu_marks(node, answers)
        if node.incident:
            tied = with_culprits(node.incident, known_gpus(snapshot, policy, node, answers), kernel_log)
            marks[keys.INCIDENT] = tied.model_dump_json(exclude_defaults=True)
        return NodeChange(annotations=marks)

    with suppress(KubeError):
        return await claimed.change(decide)
    return node


async def _kernel_log(claimed: ClaimedNode, node: Node, step: Step) -> str:
    if not node.ready:
        return f"{NOT_AVAILABLE}: the node is not Ready"
    task = HostTask(claimed, "evidence", node.boot_id, script("evidence"), claimed.claim.token)
    try:
        return await task.run(step.deadline)
    except (Failed, KubeError) as error:
        return f"{NOT_AVAILABLE}: {error.message if isinstance(error, Failed) else error}"
