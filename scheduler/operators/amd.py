"""The `amd` back end: a DeviceConfig names the version, and KMM loads it where a node label asks for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from models import keys
from models.cluster.node import Node, Taint
from models.cluster.operators import DeviceConfig, KmmModule, LoadedModule, NodeModulesConfig
from models.cluster.pod import Pod
from models.node_change import CORDON
from models.snapshot import Index, Snapshot
from scheduler.fleet.gpus import published_devices, vendor_of
from scheduler.operators.amd_builds import unfinished_builds
from scheduler.operators.amd_versions import is_old_dra_driver, needs_new_dra_driver
from scheduler.operators.backend import (
    Backend,
    Objection,
    kubectl_append,
    kubectl_set,
    one_version,
    unseen,
)

# KMM's workers tolerate it and the operands do not. Under a taint of our own, KMM would unload the driver.
UPGRADE_TAINT = Taint(key="amd-gpu-driver-upgrade", value="true", effect="NoSchedule")
DRA_DRIVER = "dra-driver"

_OPERAND = re.compile(
    rf"(.+)-({DRA_DRIVER}|device-plugin|node-labeller|metrics-exporter|test-runner|device-config-manager)"
)
# Only their existence, so that a change of status disturbs no remembered role.
_CONFIGS: Index[DeviceConfig, bool] = Index(DeviceConfig, lambda config: config.key, lambda _: True)
_KMM = "kmm.node.kubernetes.io/"
_DEFAULT_SELECTOR = {"feature.node.kubernetes.io/amd-gpu": "true"}
_OUTDATED = Taint(key=keys.OUTDATED_TAINT, effect="NoSchedule")
_LABEL_VALUE = re.compile(r"[0-9A-Za-z]([-\w.]{0,61}[0-9A-Za-z])?", re.ASCII)


def operand_kind(snapshot: Snapshot, pod: Pod) -> str | None:
    """Which of a DeviceConfig's six operands the pod is."""
    match = _OPERAND.fullmatch(pod.daemon_set or "")
    return match[2] if match and snapshot.find(_CONFIGS, f"{pod.namespace}/{match[1]}") else None


def is_kmm_worker(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and owner.kind == "NodeModulesConfig"


def config_of(snapshot: Snapshot, node: Node) -> DeviceConfig | None:
    for _, config in sorted(snapshot.all(DeviceConfig).items()):
        selector = _DEFAULT_SELECTOR if config.selector is None else config.selector
        if config.enabled and node.has_labels(selector):
            return config
    return None


def manages(snapshot: Snapshot, node: Node) -> bool:
    if snapshot.all(DeviceConfig):
        return config_of(snapshot, node) is not None
    # We may only be unable to see it, and must not then install packages over KMM's driver.
    is_amd = vendor_of(snapshot, node) == "amd"
    return is_amd and any(key.startswith(f"{_KMM}version-module.") for key in node.labels)


@dataclass
class AmdBackend(Backend):
    name = "amd"
    taint = UPGRADE_TAINT

    @cached_property
    def config(self) -> DeviceConfig | None:
        return config_of(self.snapshot, self.node)

    @property
    def module(self) -> KmmModule | None:
        return self.snapshot.get(KmmModule, self.config.key) if self.config else None

    @property
    def version_label(self) -> str:
        assert self.config
        return f"{_KMM}version-module.{self.config.namespace}.{self.config.name}"

    @property
    def worker(self) -> Pod | None:
        return next(filter(is_kmm_worker, self.snapshot.pods_on(self.node.name)), None)

    @property
    def rolls_back_one_node(self) -> bool:
        # A label that names any version but the Module's unloads the driver and loads nothing.
        return False

    @property
    def named_by(self) -> DeviceConfig | None:
        return self.config

    def driver_object(self, version: str) -> DeviceConfig | None:
        return self.config

    def objections(self, version: str | None) -> Iterator[Objection]:
        yield from self._module_objections()
        if (config := self.config) is None:
            return
        # Another version, a rollback's too, is the way out of a build that has failed.
        if version == config.version:
            yield from self._failed_builds()
        if config.upgrade_policy and config.upgrade_policy.enable:
            yield Objection(
                f"{config.title} has the operator's own upgrades on (an omitted `enable` means on)",
                kubectl_set(config, "spec.driver.upgradePolicy.enable", False),
            )
        if config.remediates:
            yield Objection(
                f"{config.title} has the operator's own remediation on, which cannot see our upgrades",
                kubectl_set(config, "spec.remediationWorkflow.enable", False),
            )
        if config.driver_type != "container":
            yield Objection(
                f"{config.title} has driverType {config.driver_type}, for virtual machines",
                "leave its nodes out of the nodeSelector",
            )
        if not config.version:
            yield Objection(
                f"{config.title} names no version, so KMM would change every node at once",
                f"set its {config.version_path} to the release that is loaded",
            )
        if version and not _LABEL_VALUE.fullmatch(version):
            yield Objection(f"version {version} does not fit KMM's node label", "name a release, as 30.20.1")
        if version and self._too_old_dra_driver(version):
            repository = config.dra_image.partition("@")[0].rpartition(":")[0]
            yield Objection(
                f"with amdgpu {version}, DRA driver {config.dra_image} is Ready but publishes no GPU",
                kubectl_set(config, "spec.draDriver.image", f"{repository}:v1.0.1"),
            )

    def reboot_objections(self) -> Iterator[Objection]:
        yield from self._module_objections()
        yield from self._failed_builds()

    def awaited_build(self, version: str) -> str | None:
        # KMM unloads the old driver as soon as the node's label changes.
        module = self.module
        builds = (
            unfinished_builds(self.snapshot, module, self.node)
            if module and module.version == version
            else []
        )
        return f"waiting for KMM's pod {builds[0].key} to produce the image of {version}" if builds else None

    def _failed_builds(self) -> Iterator[Objection]:
        if (module := self.module) is None:
            return
        for pod in unfinished_builds(self.snapshot, module, self.node):
            if pod.phase == "Failed":
                yield Objection(
                    f"KMM has no image of {module.version}, as its pod {pod.key} failed",
                    "see its log and check the version; delete the pod to have KMM try again",
                )

    def _module_objections(self) -> Iterator[Objection]:
        if self.config is None:
            yield unseen("DeviceConfig")
        elif self.module is None:
            yield Objection(
                f"{self.config.title} has no KMM Module",
                "check that the operator runs with kmm.watch=true, and that a snapshot includes modules",
            )
        yield from self.cordon_objections()

    @property
    def bears_closing(self) -> bool:
        return self.module is not None and any(each.tolerates(_OUTDATED) for each in self.module.tolerations)

    def cordon_objections(self) -> Iterator[Objection]:
        config, module = self.config, self.module
        if not (config and module):
            return
        ours = [CORDON, _OUTDATED] if self.policy.scheduling.split_gangs else [CORDON]
        # The outdated taint's value is the upgrade's name, so only `Exists` will do.
        missing = [taint.key for taint in ours if not any(t.tolerates(taint) for t in module.tolerations)]
        if missing:
            added = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in missing]
            yield Objection(
                f"Module {module.key} does not tolerate {' or '.join(missing)}, "
                "so KMM could unload the driver of a node that we cordon (curable from operator v1.4.0)",
                kubectl_append(config, "spec.driver.tolerations", added, exists=bool(config.tolerations)),
            )

    def limits(self, version: str) -> Iterator[str]:
        if config := self.config:
            yield one_version(config)
            yield (
                f"once {config.title} names {version}, a node that joins or is repaired gets it, canary or "
                "not, and one that reboots by itself may have no driver until it is repaired"
            )
            if self._too_old_dra_driver(version) is None:
                yield f"amdgpu {version} needs DRA driver v1.0.1 or later; its image's tag does not tell"

    def reported_version(self) -> str | None:
        """Only a load during this boot counts: KMM's status and its label both outlast a reboot."""
        config, loaded = self.config, self._loaded_module
        if not (config and loaded) or f"{_KMM}{config.namespace}.{config.name}.ready" not in self.node.labels:
            return None
        if not self._is_of_this_boot(loaded):
            return None
        # The tag is <os>-<kernel>-<version>, and any of the three may have dashes of its own.
        for version in (config.version, self.node.labels.get(self.version_label)):
            if version and loaded.image.endswith(f"-{version}"):
                return version
        return loaded.image.rpartition(f"{loaded.kernel}-")[2].rpartition(":")[2]

    def validation_refusal(self) -> str | None:
        pods = self.snapshot.pods_on(self.node.name)
        for pod in pods:
            serves = operand_kind(self.snapshot, pod) == DRA_DRIVER and pod.has("Ready")
            if serves and not published_devices(self.snapshot, self.policy, self.node.name):
                return f"DRA driver {pod.key} is Ready but publishes no devices"
        return None

    @property
    def _loaded_module(self) -> LoadedModule | None:
        status = self.snapshot.get(NodeModulesConfig, self.node.name)
        ours = self.config and self.config.key
        modules = status.modules if status else ()
        return next((each for each in modules if f"{each.namespace}/{each.name}" == ours), None)

    def _is_of_this_boot(self, loaded: LoadedModule) -> bool:
        if loaded.boot_id:
            return loaded.boot_id == self.node.boot_id
        # KMM before v2.4 records the time instead, and itself compares it with this one.
        ready = self.node.condition("Ready")
        since, at = ready and ready.last_transition_time, loaded.last_transition_time
        return bool(at and since and at >= since)

    def _too_old_dra_driver(self, version: str) -> bool | None:
        if not (self.config and self.config.dra_enabled and needs_new_dra_driver(version)):
            return False
        return is_old_dra_driver(self.config.dra_image)
