"""Proves that a node is fit to return."""

from functools import partial

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode, Waiting
from activities.drivers import driver_for
from activities.errors import Failed
from activities.jobs import NodeJob
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Node
from models.history import State
from models.steps import Step, Validated
from scheduler.fault_table import rule_for
from scheduler.health import node_faults, repairs_enforced
from scheduler.validation import shortfall


class ValidateActivities(Activities):
    @activity.defn
    async def validate(self, step: Step) -> Validated:
        cluster, claimed = self.cluster, ClaimedNode(self.cluster, step.ticket)
        let_operands_back = NodeChange(taints={keys.DRIVER_CHANGE_TAINT: None})
        await claimed.enter(State.VALIDATING, "checking the driver, GPUs and operands", let_operands_back)
        probed = await claimed.wait(
            step.deadline, lambda node: node if node.ready else Waiting("the node is not Ready")
        )
        claimed.check_no_other_fault(probed)
        versions = await driver_for(cluster, probed).loaded_versions(claimed, probed, step.deadline)
        if step.version and step.version not in versions:
            raise Failed(f"the node loaded driver {' / '.join(versions) or 'none'}, not {step.version}")

        def whole(node: Node) -> Waiting | None:
            if node.boot_id != probed.boot_id:
                raise Failed("the node rebooted during its validation")
            claimed.check_no_other_fault(node)
            lack = shortfall(cluster.snapshot, cluster.policy, node, claimed.baseline(node))
            return Waiting(lack) if lack else None

        await claimed.wait(step.deadline, whole)
        if repairs_enforced(cluster.policy) or claimed.claim.purpose == "repair":
            await _until_faults_clear(claimed, step)
        return Validated(boot_id=probed.boot_id, version=step.version or next(reversed(versions), None))

    @activity.defn
    async def run_test_job(self, step: Step) -> None:
        claimed = ClaimedNode(self.cluster, step.ticket)
        if (spec := self.cluster.policy.validation.job) is None:
            return
        node = await claimed.current()
        job, waiting = NodeJob(claimed, "test", node.boot_id), Waiting("the test Job has not finished")
        await job.start_on_node(node, spec, {})
        await claimed.event(node, "Testing", f"running Job {job.key}")
        await claimed.wait(step.deadline, lambda _: None if job.complete() else waiting)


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
