"""Proves that a node is fit to return."""

from functools import partial

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode, Waiting
from activities.drivers import driver_for
from activities.errors import Failed
from activities.node.gpu_tests import run_test
from activities.node.incident_record import record_incident
from models import keys
from models.cluster.node import Node
from models.gpu import Gpu
from models.history import State
from models.node_change import NodeChange
from models.steps import Step, Validated
from scheduler.claims.marks import operands_back
from scheduler.claims.validation import validation_refusal
from scheduler.fleet.gates import repairs_enforced
from scheduler.fleet.gpus import vendor_of
from scheduler.fleet.identities import gpu_marks, probed_gpus, recorded_gpus
from scheduler.operators import backend_of
from scheduler.remediation.culprits import with_returned_gpus
from scheduler.remediation.fault_table import rule_for
from scheduler.remediation.health import node_faults


class ValidateActivities(Activities):
    @activity.defn
    async def validate(self, step: Step) -> Validated:
        cluster, claimed = self.cluster, ClaimedNode(self.cluster, step.ticket)
        await claimed.enter(State.VALIDATING, "checking the driver, GPUs and operands")
        probed = await claimed.wait(
            step.deadline, lambda node: node if node.ready else Waiting("the node is not Ready")
        )
        claimed.check_no_other_fault(probed)
        versions = await driver_for(cluster, probed).loaded_versions(claimed, probed, step.deadline)
        if step.version and step.version not in versions:
            raise Failed(f"the node loaded driver {' / '.join(versions) or 'none'}, not {step.version}")
        gpus = probed_gpus(cluster.snapshot, probed)
        await _name_culprits(claimed, step, gpus)
        # Only now: until the driver is up, NVIDIA's driver-manager may write back the labels that it found.
        await claimed.change(lambda node: operands_back(node, {}, gpu_marks(node, gpus)))

        def whole(node: Node) -> Waiting | None:
            if node.boot_id != probed.boot_id:
                raise Failed("the node rebooted during its validation")
            claimed.check_no_other_fault(node)
            lack = backend_of(cluster.snapshot, cluster.policy, node).validation_refusal()
            lack = lack or validation_refusal(cluster.snapshot, cluster.policy, node, claimed.baseline(node))
            return Waiting(lack) if lack else None

        await claimed.wait(step.deadline, whole)
        if repairs_enforced(cluster.policy) or claimed.claim.purpose == "repair":
            await _until_faults_clear(claimed, step)
        return Validated(boot_id=probed.boot_id, version=step.version or next(reversed(versions), None))

    @activity.defn
    async def run_test_job(self, step: Step) -> None:
        claimed = ClaimedNode(self.cluster, step.ticket)
        vendor = vendor_of(self.cluster.snapshot, await claimed.current())
        if test := self.cluster.policy.validation.test_for(vendor):
            await run_test(claimed, test, None, step.deadline)


async def _name_culprits(claimed: ClaimedNode, step: Step, gpus: list[Gpu]) -> None:
    """Only a repair does so: between claims, a person may have fitted another part."""
    tried = step.ticket.tried
    if claimed.claim.purpose != "repair" or not tried:
        return

    def decide(node: Node) -> NodeChange | None:
        named = node.incident and with_returned_gpus(node.incident, tried, recorded_gpus(node), gpus)
        if named is None or named == node.incident:
            return None
        return NodeChange(annotations={keys.INCIDENT: named.model_dump_json(exclude_defaults=True)})

    node = await claimed.change(decide)
    if node.incident:
        await record_incident(claimed.cluster, node, node.incident, tried[-1])


async def _until_faults_clear(claimed: ClaimedNode, step: Step) -> None:
    """Detectors get `clearTimeout` to withdraw a fault. Monitors that are still starting get longer."""
    snapshot, policy = claimed.cluster.snapshot, claimed.cluster.policy
    # Pods that could not start are a suspicion which no detector withdraws.
    vouched = ("suspect", "alert") if step.releasing else ("suspect",)

    def cleared(node: Node, *, monitors: bool) -> Waiting | None:
        claimed.check_no_other_fault(node)
        for fault in node_faults(snapshot, policy, node, now()):
            if fault.source not in vouched and (monitors or not rule_for(policy.remediation, fault).monitor):
                return Waiting(f"the node still has {fault}")
        return None

    await claimed.wait(now() + policy.remediation.clear_timeout, partial(cleared, monitors=False))
    await claimed.wait(step.deadline, partial(cleared, monitors=True))
