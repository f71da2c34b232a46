"""The objects that say how many of a job's pods must run together."""

from models import keys
from models.cluster.base import KubeObject, Selector, Shared, Slim, WithConditions, at
from models.cluster.owners import KubeflowJob, PodOwner
from models.cluster.pod import Container
from models.times import Time


class PodSet(Slim):
    name: str = "main"
    count: int = 1
    required_level: str = at("topologyRequest.required", "")
    containers: Shared[Container] = at("template.spec.containers", ())
    init_timeout: str | None = at(f"template.metadata.annotations.{keys.INIT_TIMEOUT}")


class PodSetAssignment(Slim):
    name: str = "main"
    count: int | None = None


class AdmissionCheck(Slim):
    name: str = ""
    state: str = ""


class KueueWorkload(WithConditions):
    active: bool = at("spec.active", True)
    queue: str = at("spec.queueName", "")
    checks: tuple[AdmissionCheck, ...] = at("status.admissionChecks", ())
    requeue_at: Time | None = at("status.requeueState.requeueAt")
    requeues: int = at("status.requeueState.count", 0)
    """How often `waitForPodsReady` has timed out since it was last activated."""
    pod_sets: tuple[PodSet, ...] = at("spec.podSets", ())
    assignments: tuple[PodSetAssignment, ...] = at("status.admission.podSetAssignments", ())
    most_seconds: int | None = at("spec.maximumExecutionTimeSeconds")
    seconds_spent: int = at("status.accumulatedPastExecutionTimeSeconds", 0)
    seconds_spent_v1beta1: int = at("status.accumulatedPastExexcutionTimeSeconds", 0)


class SubGroupPolicy(Slim):
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()


class VolcanoPodGroup(KubeObject):
    min_member: int | None = at("spec.minMember")
    min_task_member: dict[str, int] = at("spec.minTaskMember", {})
    sub_group_policies: tuple[SubGroupPolicy, ...] = at("spec.subGroupPolicy", ())


class CoschedulingPodGroup(KubeObject):
    min_member: int | None = at("spec.minMember")


class NativePodGroup(KubeObject):
    """Kubernetes 1.36. Without a minimum it is no gang."""

    min_count: int | None = at("spec.schedulingPolicy.gang.minCount")


class WorkloadGroup(Slim):
    name: str = ""
    min_count: int | None = at("policy.gang.minCount")


class NativeWorkload(KubeObject):
    """Kubernetes 1.35."""

    pod_groups: tuple[WorkloadGroup, ...] = at("spec.podGroups", ())


class RayWorkerGroup(Slim):
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int | None = None
    num_of_hosts: int = 1


class RayCluster(PodOwner):
    worker_groups: tuple[RayWorkerGroup, ...] = at("spec.workerGroupSpecs", ())
    autoscales: bool = at("spec.enableInTreeAutoscaling", False)


class ReplicaSpec(Slim):
    replicas: int = 1


class PyTorchJob(KubeflowJob):
    min_available: int | None = at("spec.runPolicy.schedulingPolicy.minAvailable")
    min_replicas: int | None = at("spec.elasticPolicy.minReplicas")
    replica_specs: dict[str, ReplicaSpec] = at("spec.pytorchReplicaSpecs", {})
