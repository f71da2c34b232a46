"""Proves that a node is fit to return."""

from copy import deepcopy

from temporalio import activity

from activities.base import Activities
from activities.claimed import ClaimedNode, Waiting
from activities.drivers import driver_for
from activities.errors import Failed
from activities.host.task import task_labels
from kube import paths
from kube.api import Json
from kube.cache import TaskJob
from kube.events import digest
from kube.nodes import NodeChange
from models import keys
from models.cluster.node import Node
from models.history import State
from models.steps import Step, Validated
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
        versions = await driver_for(cluster, probed).loaded_versions(claimed, probed, step.deadline)
        if step.version and step.version not in versions:
            raise Failed(f"the node loaded driver {' / '.join(versions) or 'none'}, not {step.version}")

        def whole(node: Node) -> Waiting | None:
            if node.boot_id != probed.boot_id:
                raise Failed("the node rebooted during its validation")
            lack = shortfall(cluster.snapshot, cluster.policy, node, claimed.baseline(node))
            return Waiting(lack) if lack else None

        await claimed.wait(step.deadline, whole)
        return Validated(boot_id=probed.boot_id, version=step.version or next(reversed(versions), None))

    @activity.defn
    async def run_test_job(self, step: Step) -> None:
        cluster, claimed = self.cluster, ClaimedNode(self.cluster, step.ticket)
        if (spec := cluster.policy.validation.job) is None:
            return
        claimed.check_may_write()
        node = await claimed.current()
        name = f"gpurefit-test-{digest(claimed.claim.token, node.boot_id)}"
        await cluster.api.ensure(paths.OUR_JOBS, job_on(claimed, name, "test", spec))
        await claimed.event(node, "Testing", f"running Job {keys.NAMESPACE}/{name}")

        def passed(_: Node) -> Waiting | None:
            job = cluster.snapshot.all(TaskJob).get(f"{keys.NAMESPACE}/{name}")
            if job and job.has("Failed") and (failure := job.condition("Failed")):
                raise Failed(f"the test Job failed: {failure.message or failure.reason}")
            return None if job and job.has("Complete") else Waiting("the test Job has not finished")

        await claimed.wait(step.deadline, passed)


def job_on(claimed: ClaimedNode, name: str, task: str, spec: Json) -> Json:
    """Pins a Job to the node. It still passes through the scheduler, which allocates DRA claims."""
    spec, labels = deepcopy(spec), task_labels(claimed, task)
    spec.setdefault("backoffLimit", 0)
    template = spec["template"]
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [claimed.name]}]}
    template["spec"].setdefault("restartPolicy", "Never")
    template["spec"] |= {
        "tolerations": [{"operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
        },
    }
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}
