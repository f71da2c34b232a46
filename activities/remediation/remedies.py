"""Diagnosis, and the rungs of the ladder other than a reboot."""

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode
from activities.errors import Abandoned, Failed
from activities.host.dry_run import task_refusal
from activities.host.task import HostTask, script
from activities.node.change import begin_change, unchanged_if_nothing_runs
from activities.node.incident_record import record_incident
from activities.power import power_for
from activities.power.base import await_restart
from activities.power.job import run_from_outside
from models import keys
from models.history import State
from models.node_change import NodeChange
from models.repair import Prescription
from models.steps import BootStep, Step
from scheduler.fleet.identities import known_gpus
from scheduler.remediation.culprits import with_culprits
from scheduler.remediation.health import due_faults, overwritten_faults
from scheduler.remediation.ladder import prescribe, with_faults
from scheduler.remediation.offences import offences_of

# These need no pod on the node. Every other rung is followed by a probe.
_WITHOUT_TASKS = ("manual", "physical-work", "replace")


class RemedyActivities(Activities):
    @activity.defn
    async def diagnose(self, step: Step) -> Prescription:
        """Judges the node as it is now: faults may have come or gone since the last look."""
        cluster, claimed = self.cluster, ClaimedNode(self.cluster, step.ticket)
        node = await claimed.fetch()
        claimed.check_may_disrupt(node)
        present = due_faults(cluster.snapshot, cluster.policy, node, now())
        if not step.ticket.tried:
            present += overwritten_faults(cluster.snapshot, cluster.policy, node, now())
        incident = node.incident or step.ticket.incident
        if incident is None:
            raise Abandoned("the repair has no incident")
        gpus = known_gpus(cluster.snapshot, cluster.policy, node)
        incident = with_culprits(with_faults(incident, present), gpus)
        merged = incident.model_dump_json(exclude_defaults=True)
        await claimed.change(lambda _: NodeChange(annotations={keys.INCIDENT: merged}))
        offences = offences_of(cluster.snapshot, cluster.policy, node, incident)
        plan = prescribe(cluster.policy, node, incident, present, step.ticket.tried, now(), offences)
        if plan.rung not in _WITHOUT_TASKS and (refusal := await task_refusal(cluster, node)):
            # No job is evicted, and no rung is climbed, for a repair that could never be validated.
            plan = Prescription(rung="manual", faults=plan.faults, reason=refusal, drain=False)
        await record_incident(cluster, node, incident, plan.rung)
        return plan

    @activity.defn
    async def reset_gpus(self, step: BootStep) -> None:
        claimed = ClaimedNode(self.cluster, step.ticket)
        task = HostTask(claimed, "reset", step.boot_id, script("reset"), claimed.claim.token)
        node = await claimed.current()
        if not task.pod:
            if not node.ready:
                raise Failed("the node is not Ready")
            await begin_change(claimed, State.RESETTING, "resetting the GPUs")
        async with unchanged_if_nothing_runs(claimed, node):
            await task.run(step.deadline)

    @activity.defn
    async def power_cycle(self, step: BootStep) -> None:
        claimed = ClaimedNode(self.cluster, step.ticket)
        await power_for(self.cluster.policy, claimed.name).cycle(claimed, step)
        await await_restart(claimed, step)

    @activity.defn
    async def replace_node(self, step: BootStep) -> bool:
        """Returns whether the node is gone. Otherwise a new machine has joined as the same Node."""
        claimed, job = ClaimedNode(self.cluster, step.ticket), self.cluster.policy.remediation.replace.job
        try:
            await run_from_outside(claimed, step, "replace", State.REPLACING, job)
            await await_restart(claimed, step)
        except Abandoned:
            node = await self.cluster.nodes.fetch(claimed.name)
            if node and node.uid == claimed.claim.uid:
                raise
            return True
        return False
