"""The objects through which NVIDIA's and AMD's GPU operators manage a driver."""

from typing import ClassVar

from pydantic import field_validator

from models.cluster.base import KubeObject, Slim, at
from models.cluster.pod import NODE_TERMS, NodeTerm, Toleration
from models.times import Time

# Everything else in an environment is dropped: it may hold secrets.
_SETTINGS = ("DRIVER_CONFIG_DIGEST", "ENABLE_AUTO_DRAIN", "ENABLE_GPU_POD_EVICTION")


class Variable(Slim):
    name: str = ""
    value: str = ""

    def model_post_init(self, _context: object, /) -> None:
        super().model_post_init(_context)
        if self.name not in _SETTINGS:
            vars(self)["value"] = ""


class DriverObject(KubeObject):
    """It names one driver version for all its nodes."""

    kind: ClassVar[str]
    version_path: ClassVar[str]
    generation: int = at("metadata.generation", 0)
    version: str = at("spec.driver.version", "")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"


class ClusterPolicy(DriverObject):
    kind = "ClusterPolicy"
    version_path = "spec.driver.version"
    enabled: bool = at("spec.driver.enabled", True)
    delegates: bool = at("spec.driver.useNvidiaDriverCRD", False)
    precompiled: bool = at("spec.driver.usePrecompiled", False)
    auto_upgrade: bool = at("spec.driver.upgradePolicy.autoUpgrade", False)
    sandboxed: bool = at("spec.sandboxWorkloads.enabled", False)
    manager_env: tuple[Variable, ...] = at("spec.driver.manager.env", ())


class NvidiaDriver(DriverObject):
    kind = "NVIDIADriver"
    version_path = "spec.version"
    version: str = at("spec.version", "")
    is_default: bool | None = at("spec.default")
    """None before v26.7, whose CRD fills it in."""
    node_selector: dict[str, str] = at("spec.nodeSelector", {})
    precompiled: bool = at("spec.usePrecompiled", False)
    auto_upgrade: bool = at("spec.upgradePolicy.autoUpgrade", True)
    manager_env: tuple[Variable, ...] = at("spec.manager.env", ())


class AmdUpgradePolicy(Slim):
    enable: bool = True


class DeviceConfig(DriverObject):
    kind = "DeviceConfig"
    version_path = "spec.driver.version"
    selector: dict[str, str] | None = at("spec.selector")
    enabled: bool = at("spec.driver.enable", True)
    driver_type: str = at("spec.driver.driverType", "container")
    upgrade_policy: AmdUpgradePolicy | None = at("spec.driver.upgradePolicy")
    remediates: bool = at("spec.remediationWorkflow.enable", False)
    tolerations: tuple[Toleration, ...] = at("spec.driver.tolerations", ())
    dra_enabled: bool = at("spec.draDriver.enable", False)
    dra_image: str = at("spec.draDriver.image", "")


class KmmModule(KubeObject):
    version: str = at("spec.moduleLoader.container.version", "")
    tolerations: tuple[Toleration, ...] = at("spec.tolerations", ())


class LoadedModule(Slim):
    name: str = ""
    namespace: str = ""
    image: str = at("config.containerImage", "")
    kernel: str = at("config.kernelVersion", "")
    boot_id: str = ""
    last_transition_time: Time | None = None


class NodeModulesConfig(KubeObject):
    modules: tuple[LoadedModule, ...] = at("status.modules", ())

    @property
    def node_name(self) -> str:
        return self.name


class DriverContainer(Slim):
    name: str = ""
    image: str = ""
    env: tuple[Variable, ...] = ()


class DriverTemplate(Slim):
    """Of a pod template, what NVIDIA's driver pods are judged by."""

    containers: tuple[DriverContainer, ...] = at("spec.containers", ())
    init_containers: tuple[DriverContainer, ...] = at("spec.initContainers", ())
    node_selector: dict[str, str] = at("spec.nodeSelector", {})


class _WithTemplate(KubeObject):
    @field_validator("template", mode="before", check_fields=False)
    @classmethod
    def _only_of_drivers(cls, template: object) -> object:
        match template:
            case {"metadata": {"labels": {"app.kubernetes.io/component": "nvidia-driver"}}}:
                return template
        return None


class DaemonSet(_WithTemplate):
    generation: int = at("metadata.generation", 0)
    observed_generation: int = at("status.observedGeneration", 0)
    template: DriverTemplate | None = at("spec.template")
    node_selector: dict[str, str] = at("spec.template.spec.nodeSelector", {})
    node_terms: tuple[NodeTerm, ...] = at(f"spec.template.{NODE_TERMS}", ())
    tolerations: tuple[Toleration, ...] = at("spec.template.spec.tolerations", ())


class ControllerRevision(_WithTemplate):
    """It outlives its pods, so it tells their image and environment without each pod keeping them."""

    revision: int = 0
    template: DriverTemplate | None = at("data.spec.template")
