"""One machine under NVIDIA's operator: its labels, driver-manager, and the driver container."""

from dataclasses import dataclass
from typing import Literal

from lab import names
from lab.api import Object
from lab.objects import annotations, is_driver_pod, is_ready, is_terminating, labels, operand
from lab.operators import nvidia
from lab.operators.agent import Admission, Agent
from lab.operators.manifests import DEPLOY

_UPGRADES_ON = "nvidia.com/gpu-driver-upgrade-enabled"
_PAUSED = "paused-for-driver-upgrade"
_OPERAND_LABELS = {DEPLOY + name for name in names.NVIDIA_OPERANDS.values()}
_MIG_MANAGER = DEPLOY + names.NVIDIA_OPERANDS[names.MIG_MANAGER]


@dataclass
class _Start:
    """One driver pod's start, during one boot."""

    pod: Object
    boot_id: str
    labels_seen: dict[str, str]
    after_boot: bool
    stage: Literal["new", "pausing", "loading", "ready", "cannot-unload", "crashing"] = "new"

    @property
    def env(self) -> dict[str, str]:
        variables = self.pod["spec"]["initContainers"][0]["env"]
        return {each["name"]: each.get("value", "") for each in variables}

    @property
    def version(self) -> str:
        """Any image that is named by its digest holds the lab's first driver."""
        image: str = self.pod["spec"]["containers"][0]["image"]
        return names.INITIAL_DRIVER if "@" in image else image.rpartition(":")[2].removesuffix("-ubuntu24.04")


class NvidiaAgent(Agent):
    _start: _Start | None = None
    _loaded_digest: str | None = None
    _loaded_in_boot: str | None = None

    async def step(self) -> None:
        if not self.has_real_operator:
            await self._label()
        pods = [pod for pod in self.around.pods.values() if is_driver_pod(pod)]
        if len(pods) != 1 or is_terminating(pods[0]):
            return
        if not self._is_starting(pods[0]):
            seen = {key: value for key, value in labels(self.host.node).items() if key in _OPERAND_LABELS}
            self._start = _Start(pods[0], self.host.boot_id, seen, self._loaded_in_boot != self.host.boot_id)
        assert self._start
        await self._advance(self._start)

    def admit(self, pod: Object) -> Admission:
        if is_driver_pod(pod):
            outcomes = {
                "ready": Admission(),
                "cannot-unload": Admission("wait", 3),
                "crashing": Admission("crash", 11),
            }
            stage = self._start.stage if self._start and self._is_starting(pod) else "new"
            return outcomes.get(stage, Admission("wait"))
        return Admission("wait" if operand(pod) and not self.host.loaded else "start")

    def is_settled(self) -> bool:
        ready = [pod for pod in self.around.pods.values() if is_ready(pod)]
        return any(map(is_driver_pod, ready)) and {names.VALIDATOR, names.DISCOVERY} <= set(
            map(operand, ready)
        )

    def _is_starting(self, pod: Object) -> bool:
        start = self._start
        same_pod = start is not None and start.pod["metadata"]["uid"] == pod["metadata"]["uid"]
        return bool(start and same_pod and start.boot_id == self.host.boot_id)

    async def _label(self) -> None:
        present = labels(self.host.node)
        due = _OPERAND_LABELS - (set() if present.get("nvidia.com/mig.capable") == "true" else {_MIG_MANAGER})
        await self.set_labels({key: "true" for key in (f"{DEPLOY}driver", *due) if not present.get(key)})
        owners = [
            each
            for each in nvidia.driver_objects(self.around.objects)
            if each["kind"] == "ClusterPolicy" or each["metadata"]["name"] == present.get(nvidia.OWNER)
        ]
        switch = "true" if any(map(nvidia.upgrades_by_itself, owners)) else None
        if annotations(self.host.node).get(_UPGRADES_ON) != switch:
            await self.patch_node({"metadata": {"annotations": {_UPGRADES_ON: switch}}})

    async def _advance(self, start: _Start) -> None:
        host, digest = self.host, start.env["DRIVER_CONFIG_DIGEST"]
        if start.stage == "new" and self._loaded_digest is None:
            self.adopt(start.version)
            self._loaded(start)
        if start.stage == "new":
            if digest != self._loaded_digest:
                self.note_change(start.version)
            if host.loaded:
                await self.set_labels({key: _paused(value) for key, value in start.labels_seen.items()})
            start.stage = "pausing"
        if start.stage == "pausing":
            if host.loaded and any(map(_obeys_labels, self.around.running())):
                return
            await self._leave_manager(start)
            if host.loaded and digest == self._loaded_digest:
                self._loaded(start)
            elif host.loaded and self.driver_is_held():
                start.stage = "cannot-unload"
            else:
                host.unload_driver()
                start.stage = "loading"
        if start.stage == "loading" and self.has_loaded(
            (start.pod["metadata"]["uid"], start.boot_id), after_boot=start.after_boot
        ):
            self._load(start)

    async def _leave_manager(self, start: _Start) -> None:
        """It writes back the labels as it found them, and with stock settings lifts anybody's cordon."""
        await self.set_labels({key: _restored(value) for key, value in start.labels_seen.items()})
        evicts = "true" in (start.env["ENABLE_GPU_POD_EVICTION"], start.env["ENABLE_AUTO_DRAIN"])
        if evicts and _UPGRADES_ON not in annotations(self.host.node):
            await self.patch_node({"spec": {"unschedulable": None}})

    def _load(self, start: _Start) -> None:
        if start.after_boot:
            self.host.load_driver(start.version, stray=names.STRAY_VERSION)
        elif self.builds(start.version):
            self.host.swap_driver(start.version)
            self.host.note("installed", version=start.version)
        if self.host.loaded:
            self._loaded(start)
        else:
            start.stage = "crashing"

    def _loaded(self, start: _Start) -> None:
        start.stage = "ready"
        self._loaded_digest, self._loaded_in_boot = start.env["DRIVER_CONFIG_DIGEST"], start.boot_id


def _obeys_labels(pod: Object) -> bool:
    return not pod["spec"].get("nodeSelector", {}).keys().isdisjoint(_OPERAND_LABELS)


def _paused(value: str) -> str:
    if value == "false" or value.endswith(_PAUSED):
        return value
    return _PAUSED if value == "true" else f"{value}_{_PAUSED}"


def _restored(value: str) -> str:
    return value.removesuffix(_PAUSED).removesuffix("_") or "true"
