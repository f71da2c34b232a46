"""Minimal definitions of other projects' kinds: the right names and versions, and any content."""

import time
from dataclasses import dataclass

from lab.api import Api, Object

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@dataclass(frozen=True)
class Definition:
    group: str
    kind: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """The first is the stored one."""
    namespaced: bool = True

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"

    def manifest(self) -> Object:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [
            {
                "name": name,
                "served": True,
                "storage": index == 0,
                "schema": schema,
                "subresources": {"status": {}},
            }
            for index, name in enumerate(self.versions)
        ]
        spec = {
            "group": self.group,
            "scope": "Namespaced" if self.namespaced else "Cluster",
            "names": {"kind": self.kind, "plural": self.plural},
            "versions": versions,
        }
        return {"metadata": {"name": self.name}, "spec": spec}


KUEUE_WORKLOAD = Definition("kueue.x-k8s.io", "Workload", "workloads", ("v1beta2", "v1beta1"))
OLD_KUEUE_WORKLOAD = Definition("kueue.x-k8s.io", "Workload", "workloads", ("v1beta1",))
"""As before Kueue 0.15."""
KAI_POD_GROUP = Definition("scheduling.run.ai", "PodGroup", "podgroups", ("v2alpha2",))
KAI_QUEUE = Definition("scheduling.run.ai", "Queue", "queues", ("v2",), namespaced=False)
KAI_TOPOLOGY = Definition("kai.scheduler", "Topology", "topologies", ("v1alpha1",), namespaced=False)
VOLCANO_POD_GROUP = Definition("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",))
COSCHEDULING_POD_GROUP = Definition("scheduling.x-k8s.io", "PodGroup", "podgroups", ("v1alpha1",))
LEADER_WORKER_SET = Definition("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets")
JOB_SET = Definition("jobset.x-k8s.io", "JobSet", "jobsets", ("v1alpha2",))
RAY_CLUSTER = Definition("ray.io", "RayCluster", "rayclusters")
RAY_JOB = Definition("ray.io", "RayJob", "rayjobs")
PYTORCH_JOB = Definition("kubeflow.org", "PyTorchJob", "pytorchjobs")
ENGINE_KINDS = (
    Definition("gpurefit.dev", "NodeRollout", "noderollouts", ("v1alpha1",), namespaced=False),
    Definition("gpurefit.dev", "NodeOperation", "nodeoperations", ("v1alpha1",), namespaced=False),
)


def install(api: Api, *definitions: Definition) -> None:
    """Returns once they are served. One that exists is left as it is."""
    for definition in definitions:
        if not api.find(f"{DEFINITIONS}/{definition.name}"):
            api.create(DEFINITIONS, definition.manifest())
    for definition in definitions:
        while api.find(f"/apis/{definition.group}/{definition.versions[0]}/{definition.plural}") is None:
            time.sleep(0.05)


def remove(api: Api, definition: Definition, *more: Definition) -> None:
    for each in (definition, *more):
        api.delete(f"{DEFINITIONS}/{each.name}")
        while api.find(f"{DEFINITIONS}/{each.name}"):
            time.sleep(0.05)


def installed_collections(api: Api) -> tuple[str, ...]:
    specs = [definition["spec"] for definition in api.items(DEFINITIONS)]
    return tuple(
        f"/apis/{spec['group']}/{version['name']}/{spec['names']['plural']}"
        for spec in specs
        for version in spec["versions"]
        if version["storage"]
    )
