"""The objects that say how many of a job's pods must run together."""

from models.cluster.base import KubeObject, Slim, WithConditions, at


class PodSet(Slim):
    name: str = "main"
    count: int = 1
    required_level: str = at("topologyRequest.required", "")


class PodSetAssignment(Slim):
    name: str = "main"
    count: int | None = None


class KueueWorkload(WithConditions):
    pod_sets: tuple[PodSet, ...] = at("spec.podSets", ())
    assignments: tuple[PodSetAssignment, ...] = at("status.admission.podSetAssignments", ())


class VolcanoPodGroup(KubeObject):
    min_member: int | None = at("spec.minMember")
    min_task_member: dict[str, int] = at("spec.minTaskMember", {})


class CoschedulingPodGroup(KubeObject):
    min_member: int | None = at("spec.minMember")


class RayWorkerGroup(Slim):
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int | None = None
    num_of_hosts: int = 1


class RayCluster(KubeObject):
    worker_groups: tuple[RayWorkerGroup, ...] = at("spec.workerGroupSpecs", ())


class ReplicaSpec(Slim):
    replicas: int = 1


class PyTorchJob(KubeObject):
    min_available: int | None = at("spec.runPolicy.schedulingPolicy.minAvailable")
    min_replicas: int | None = at("spec.elasticPolicy.minReplicas")
    replica_specs: dict[str, ReplicaSpec] = at("spec.pytorchReplicaSpecs", {})
