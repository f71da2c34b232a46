"""Pods, and the objects that govern them."""

from functools import cached_property
from typing import Any

from pydantic import field_validator

from models.cluster.base import Condition, KubeObject, Requirement, Selector, Shared, Slim, WithConditions, at
from models.cluster.node import Node, Taint
from models.cluster.quantity import quantity
from models.times import Time

NODE_TERMS = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
_STAGES = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady")


class Probe(Slim):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    failure_threshold: int = 3


class Container(Slim):
    name: str = ""
    restart_policy: str | None = None
    requests: dict[str, str] = at("resources.requests", {})
    limits: dict[str, str] = at("resources.limits", {})
    startup_probe: Probe | None = None

    @cached_property
    def amounts(self) -> dict[str, float] | None:
        """What it asks for, a limit standing in for a missing request. None if any is unreadable."""
        amounts = {name: quantity(text) for name, text in (self.limits | self.requests).items()}
        readable = {name: amount for name, amount in amounts.items() if amount is not None}
        return readable if len(readable) == len(amounts) else None


class ContainerStatus(Slim):
    name: str = ""
    restart_count: int = 0
    waiting_reason: str = at("state.waiting.reason", "")
    waiting_message: str = at("state.waiting.message", "")
    exit_code: int | None = at("state.terminated.exitCode")
    exit_reason: str = at("state.terminated.reason", "")
    exit_message: str = at("state.terminated.message", "")


class ContainerRun(Slim):
    """When a container ran, and how it last ended."""

    name: str = ""
    started: bool | None = None
    running_since: Time | None = at("state.running.startedAt")
    began_at: Time | None = at("state.terminated.startedAt")
    ended_at: Time | None = at("state.terminated.finishedAt")
    last_began_at: Time | None = at("lastState.terminated.startedAt")
    last_ended_at: Time | None = at("lastState.terminated.finishedAt")
    last_exit_code: int | None = at("lastState.terminated.exitCode")
    last_exit_reason: str = at("lastState.terminated.reason", "")
    last_exit_message: str = at("lastState.terminated.message", "")


class Gate(Slim):
    name: str = ""


class Toleration(Slim):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect):
            return False
        if self.operator == "Exists":
            return self.key in ("", taint.key)
        return self.key == taint.key and self.value == (taint.value or "")


class NodeTerm(Slim):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(node.labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": node.name}) for each in self.match_fields)
        )


class ClaimReference(Slim):
    name: str = ""
    resource_claim_name: str | None = None


class WorkloadReference(Slim):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class Pod(WithConditions):
    node_name: str = at("spec.nodeName", "")
    containers: Shared[Container] = at("spec.containers", ())
    init_containers: Shared[Container] = at("spec.initContainers", ())
    overhead: dict[str, str] | None = at("spec.overhead")
    runtime_class: str = at("spec.runtimeClassName", "")
    priority: int | None = at("spec.priority")
    preemption_policy: str = at("spec.preemptionPolicy", "")
    deadline_seconds: int | None = at("spec.activeDeadlineSeconds")
    restart_policy: str = at("spec.restartPolicy", "Always")
    pod_group: str | None = at("spec.schedulingGroup.podGroupName")
    workload_ref: WorkloadReference | None = at("spec.workloadRef")
    node_selector: dict[str, str] | None = at("spec.nodeSelector")
    node_terms: Shared[NodeTerm] = at(NODE_TERMS, ())
    tolerations: Shared[Toleration] = at("spec.tolerations", ())
    disk_empty_dirs: tuple[str, ...] = at("spec.volumes", ())
    claims: tuple[ClaimReference, ...] = at("spec.resourceClaims", ())
    generated_claims: tuple[ClaimReference, ...] = at("status.resourceClaimStatuses", ())
    extended_claim: str | None = at("status.extendedResourceClaimStatus.resourceClaimName")
    nominated_node: str = at("status.nominatedNodeName", "")
    phase: str = at("status.phase", "Pending")
    reason: str = at("status.reason", "")
    message: str = at("status.message", "")
    grace_seconds: int = at("spec.terminationGracePeriodSeconds", 30)
    deletion_grace_seconds: int = at("metadata.deletionGracePeriodSeconds", 0)
    started_at: Time | None = at("status.startTime")
    statuses: Shared[ContainerStatus] = at("status.containerStatuses", ())
    init_statuses: Shared[ContainerStatus] = at("status.initContainerStatuses", ())
    gates: Shared[Gate] = at("spec.schedulingGates", ())
    runs: tuple[ContainerRun, ...] = at("status", ())
    """Empty for a pod that is ready or finished: these differ from pod to pod, and so cannot be shared."""

    @field_validator("runs", mode="before")
    @classmethod
    def _runs_while_unready(cls, status: object) -> object:
        if not isinstance(status, dict) or status.get("phase") in ("Succeeded", "Failed"):
            return ()
        lists = [status.get(key) for key in ("conditions", "initContainerStatuses", "containerStatuses")]
        conditions, inits, mains = (each if isinstance(each, list) else [] for each in lists)
        for condition in conditions:
            match condition:
                case {"type": "Ready", "status": "True"}:
                    return ()
        return inits + mains

    @field_validator("conditions")
    @classmethod
    def _without_passed_stages(cls, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        """They would be a third of a ready pod's memory, and matter only until it is ready."""
        if not any((each.type, each.status) == ("Ready", "True") for each in conditions):
            return conditions
        return tuple(each for each in conditions if each.type not in _STAGES)

    @field_validator("disk_empty_dirs", mode="before")
    @classmethod
    def _names_of_disk_empty_dirs(cls, volumes: object) -> object:
        if not isinstance(volumes, list):
            return volumes or ()
        names = []
        for volume in volumes:
            match volume:
                case {"emptyDir": {"medium": str(medium)}} if medium:
                    pass
                case {"name": name, "emptyDir": dict()}:
                    names.append(name)
        return names

    @property
    def mirror(self) -> bool:
        return "kubernetes.io/config.mirror" in self.annotations

    @property
    def claim_keys(self) -> list[str]:
        """The ResourceClaims that it names, or that were generated for it."""
        names = [each.resource_claim_name for each in self.claims + self.generated_claims]
        return [f"{self.namespace}/{name}" for name in dict.fromkeys([*names, self.extended_claim]) if name]

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def admission_failed(self) -> bool:
        """The kubelet could not give it its devices."""
        return self.phase == "Failed" and self.reason == "UnexpectedAdmissionError"

    @property
    def daemon_set(self) -> str | None:
        owner = self.controller
        return owner.name if owner and owner.kind == "DaemonSet" else None


class DisruptionBudget(KubeObject):
    selector: Selector | None = at("spec.selector")
    disruptions_allowed: int = at("status.disruptionsAllowed", 0)
    min_available: str | None = at("spec.minAvailable")
    max_unavailable: str | None = at("spec.maxUnavailable")
    unhealthy_pod_policy: str = at("spec.unhealthyPodEvictionPolicy", "IfHealthyBudget")
    expected_pods: int | None = at("status.expectedPods")
    current_healthy: int = at("status.currentHealthy", 0)
    desired_healthy: int = at("status.desiredHealthy", 0)

    @classmethod
    def _with_precautions(cls, readable: dict[str, Any]) -> dict[str, Any]:
        # It refuses every pod that it may select.
        return {"selector": Selector()} | readable | {"disruptions_allowed": 0}


class PriorityClass(KubeObject):
    value: int = 0
