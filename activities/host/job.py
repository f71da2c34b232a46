"""Jobs from the policy's templates: tests on a node, and requests made about it from elsewhere."""

from collections.abc import Sequence
from copy import deepcopy

from activities.claimed import ClaimedNode
from activities.errors import Failed
from activities.host.task import task_labels
from kube import paths
from kube.api import Json
from kube.cache import TaskJob
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from scheduler.common.text import digest


class NodeJob:
    """Its name comes from the claim, the rung and the boot, so a repeated step finds it again."""

    def __init__(self, claimed: ClaimedNode, task: str, boot_id: str) -> None:
        self._claimed, self._task = claimed, task
        self.name = f"gpurefit-{task}-{digest(claimed.claim.token, boot_id, *claimed.ticket.tried)}"
        self.key = f"{keys.NAMESPACE}/{self.name}"

    @property
    def seen(self) -> TaskJob | None:
        return self._claimed.cluster.snapshot.all(TaskJob).get(self.key)

    def complete(self) -> bool:
        """Raises Failed if it has failed."""
        job = self.seen
        if job and job.has("Failed") and (failure := job.condition("Failed")):
            raise Failed(f"the {self._task} Job failed: {failure.message or failure.reason}")
        return bool(job and job.has("Complete"))

    async def pods(self) -> list[Pod]:
        """Those on the node, from the API server. It finds them much sooner within one namespace."""
        on_the_node = f"spec.nodeName={self._claimed.name}"
        listed = await self._claimed.cluster.api.get(paths.OUR_PODS, Pod, fieldSelector=on_the_node) or {}
        pods = map(Pod.read, listed.get("items") or ())
        return [pod for pod in pods if pod.controller and pod.controller.name == self.name]

    async def remove(self) -> None:
        await self._claimed.cluster.api.delete(
            f"{paths.OUR_JOBS}/{self.name}", {"propagationPolicy": "Background"}
        )

    async def start_on_node(self, node: Node, spec: Json, env: dict[str, str]) -> None:
        """It still passes through the scheduler, which allocates DRA claims."""
        await self._start(node, placed_on(node, spec), env)

    async def start_elsewhere(self, node: Node, spec: Json) -> None:
        """One pod and no second try: the request may not be safe to make twice."""
        spec = deepcopy(spec) | {"backoffLimit": 0}
        spec["template"]["spec"].setdefault("affinity", on_nodes([node.name], "NotIn"))
        spec["template"]["spec"]["restartPolicy"] = "Never"
        await self._start(node, spec, {})

    async def _start(self, node: Node, spec: Json, env: dict[str, str]) -> None:
        claimed = self._claimed
        labels = task_labels(claimed, self._task)
        if claimed.claim.purpose == "repair":
            labels[keys.KEEP_FAILED] = "true"
        claimed.check_may_write()
        await claimed.cluster.api.ensure(paths.OUR_JOBS, job_manifest(self.name, labels, node, spec, env))


def placed_on(node: Node, spec: Json) -> Json:
    spec = deepcopy(spec)
    spec["template"]["spec"] |= {"tolerations": [{"operator": "Exists"}], "affinity": on_nodes([node.name])}
    spec.setdefault("backoffLimit", 0)
    return spec


def job_manifest(name: str, labels: dict[str, str], node: Node, spec: Json, env: dict[str, str]) -> Json:
    spec = deepcopy(spec)
    template = spec["template"]
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    template["spec"].setdefault("restartPolicy", "Never")
    env = {"GPUREFIT_NODE": node.name, "GPUREFIT_PROVIDER_ID": node.provider_id} | env
    for container in template["spec"]["containers"]:
        # First, so that the template's own variables can refer to them.
        ours = [{"name": name, "value": value} for name, value in env.items()]
        container["env"] = ours + list(container.get("env") or ())
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}


def on_nodes(names: Sequence[str], operator: str = "In") -> Json:
    """A term can name only one node."""
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [each]}]} for each in names
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
