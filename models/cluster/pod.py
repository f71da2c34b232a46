"""Pods, and the objects that govern them."""

from datetime import datetime

from models.cluster.base import KubeObject, Selector, Slim, WithConditions, at


class Container(Slim):
    name: str = ""
    restart_policy: str | None = None
    requests: dict[str, str] = at("resources.requests", {})
    limits: dict[str, str] = at("resources.limits", {})


class ContainerStatus(Slim):
    name: str = ""
    restart_count: int = 0
    waiting_reason: str = at("state.waiting.reason", "")
    waiting_message: str = at("state.waiting.message", "")
    exit_code: int | None = at("state.terminated.exitCode")
    exit_message: str = at("state.terminated.message", "")


class Pod(WithConditions):
    node_name: str = at("spec.nodeName", "")
    containers: tuple[Container, ...] = at("spec.containers", ())
    init_containers: tuple[Container, ...] = at("spec.initContainers", ())
    phase: str = at("status.phase", "Pending")
    message: str = at("status.message", "")
    started_at: datetime | None = at("status.startTime")
    statuses: tuple[ContainerStatus, ...] = at("status.containerStatuses", ())
    init_statuses: tuple[ContainerStatus, ...] = at("status.initContainerStatuses", ())

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def daemon_set(self) -> str | None:
        owner = self.controller
        return owner.name if owner and owner.kind == "DaemonSet" else None


class DisruptionBudget(KubeObject):
    selector: Selector | None = at("spec.selector")
    disruptions_allowed: int = at("status.disruptionsAllowed", 0)
