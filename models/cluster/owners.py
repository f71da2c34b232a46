"""The objects that make pods."""

from typing import Self

from pydantic import field_validator, model_validator

from models import keys
from models.cluster.base import KubeObject, Slim, at
from models.times import Time

_READ = ("gpurefit/", "kueue.", "kai.", "argocd.argoproj.io/", "kustomize.toolkit.", "helm.toolkit.")


class PodOwner(KubeObject):
    suspended: bool | None = at("spec.suspend")
    template_node: str = at("spec.template.spec.nodeName", "")

    @field_validator("annotations", "labels")
    @classmethod
    def _only_what_is_read(cls, marks: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in marks.items() if key.startswith(_READ)}


class PodConditionPattern(Slim):
    type: str = ""
    status: str = "True"


class PodFailureRule(Slim):
    action: str = "Count"
    on_pod_conditions: tuple[PodConditionPattern, ...] | None = None
    container: str | None = at("onExitCodes.containerName")
    operator: str = at("onExitCodes.operator", "")
    exit_codes: tuple[int, ...] = at("onExitCodes.values", ())


class Job(PodOwner):
    parallelism: int = at("spec.parallelism", 1)
    completions: int | None = at("spec.completions")
    backoff_limit: int = at("spec.backoffLimit", 6)
    backoff_limit_per_index: int | None = at("spec.backoffLimitPerIndex")
    failure_rules: tuple[PodFailureRule, ...] = at("spec.podFailurePolicy.rules", ())
    failed: int = at("status.failed", 0)
    uncounted: tuple[str, ...] = at("status.uncountedTerminatedPods.failed", ())
    succeeded: int = at("status.succeeded", 0)
    deadline_seconds: int | None = at("spec.activeDeadlineSeconds")
    started_at: Time | None = at("status.startTime")
    """It is set anew when the Job is resumed."""


class CronJob(PodOwner):
    pass


class JobFailureRule(Slim):
    action: str = "RestartJobSet"
    on_job_failure_reasons: tuple[str, ...] = ()
    on_job_failure_message_patterns: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class JobSet(PodOwner):
    max_restarts: int = at("spec.failurePolicy.maxRestarts", 0)
    failure_rules: tuple[JobFailureRule, ...] = at("spec.failurePolicy.rules", ())
    restarts: int = at("status.restartsCountTowardsMax", 0)


class TrainJob(PodOwner):
    pass


class KubeflowJob(PodOwner):
    suspended: bool | None = at("spec.runPolicy.suspend")
    backoff_limit: int | None = at("spec.runPolicy.backoffLimit")


class MpiJob(KubeflowJob):
    pass


class TfJob(KubeflowJob):
    pass


class XgboostJob(KubeflowJob):
    pass


class PaddleJob(KubeflowJob):
    pass


class JaxJob(KubeflowJob):
    pass


class RayJob(PodOwner):
    backoff_limit: int = at("spec.backoffLimit", 0)
    shuts_down: bool = at("spec.shutdownAfterJobFinishes", False)
    cluster_selector: dict[str, str] = at("spec.clusterSelector", {})
    stage: str = at("status.jobDeploymentStatus", "")
    failed: int = at("status.failed", 0)


class SparkApplication(PodOwner):
    restart: str = at("spec.restartPolicy.type", "Never")
    retries: int = at("spec.restartPolicy.onFailureRetries", 0)
    attempts: int = at("status.executionAttempts", 1)


class LifecyclePolicy(Slim):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None


class VolcanoTask(Slim):
    name: str = ""
    policies: tuple[LifecyclePolicy, ...] = ()


class VolcanoJob(PodOwner):
    policies: tuple[LifecyclePolicy, ...] = at("spec.policies", ())
    tasks: tuple[VolcanoTask, ...] = at("spec.tasks", ())
    max_retry: int = at("spec.maxRetry", 3)
    retries: int = at("status.retryCount", 0)


class LeaderWorkerSet(PodOwner):
    pass


class Deployment(PodOwner):
    replicas: int = at("spec.replicas", 1)
    strategy: str = at("spec.strategy.type", "RollingUpdate")
    max_surge: str = at("spec.strategy.rollingUpdate.maxSurge", "25%")
    scaled_by_others: bool = at("metadata.managedFields", False)
    """Whether somebody other than gpurefit was the last to set its replicas."""

    @field_validator("scaled_by_others", mode="before")
    @classmethod
    def _by_its_field_managers(cls, entries: object) -> bool:
        managers = set()
        for entry in entries if isinstance(entries, list) else ():
            match entry:
                case {"manager": str(manager), "fieldsV1": {"f:spec": {"f:replicas": _}}}:
                    managers.add(manager)
        return bool(managers) and keys.FIELD_MANAGER not in managers


class ReplicaSet(PodOwner):
    @model_validator(mode="after")
    def _without_its_deployments_wishes(self) -> Self:
        """A Deployment copies its annotations to its ReplicaSets, and never removes one from them."""
        if self.controller and self.controller.kind == "Deployment":
            for key in [key for key in self.annotations if key.startswith("gpurefit/")]:
                del self.annotations[key]
        return self


class StatefulSet(PodOwner):
    pass


class Autoscaler(KubeObject):
    """A HorizontalPodAutoscaler."""

    target_kind: str = at("spec.scaleTargetRef.kind", "")
    target_name: str = at("spec.scaleTargetRef.name", "")
