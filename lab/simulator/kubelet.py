"""Tells the API server what is true on one machine, writing only what differs."""

import asyncio
import re
import time
from collections.abc import Callable

from lab import faults, names
from lab.api import NODES, Object, path_of, pod_path
from lab.faults import Fault
from lab.objects import annotations, is_finished, is_terminating, labels, revision
from lab.simulator import reports, stalls
from lab.simulator.client import AsyncApi
from lab.simulator.containers import Container, Runtime
from lab.simulator.detectors import reported_faults
from lab.simulator.host import Host

_MISSED_RENEWALS = 4


class Kubelet:
    def __init__(
        self,
        api: AsyncApi,
        host: Host,
        runtime: Runtime,
        pods: dict[str, Object],
        lease_interval: Callable[[], int],
        publishes_devices: Callable[[], bool],
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self._wake = wake
        self._publishes_devices = publishes_devices
        self._api = api
        self._host = host
        self._resource = names.RESOURCES[host.vendor]
        self._runtime = runtime
        self._pods = pods
        self._lease_interval = lease_interval
        self._reported_boot: str | None = None
        self._registered = False
        self._given_up_on = False
        self._pressed = False
        self._published_gpus: int | None = None
        self._slice_generation = 0
        self._released: set[str] = set()
        self._discovery_resumes = 0.0
        self._plugin_serves, self._plugin_changed = False, 0.0
        self._old_faults: list[Object] = []

    async def report(self) -> None:
        self._runtime.advance()
        await self._report_node()
        await self._withdraw_faults()
        await self._report_devices()
        self._released &= self._pods.keys()
        results = await asyncio.gather(
            *map(self._report_pod, list(self._pods.values())), return_exceptions=True
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result

    async def report_silence(self) -> None:
        """Does in seconds what the node controller does when a Lease has run out."""
        if not self._given_up_on:
            await self.renew_lease(expired=True)
            await self._patch_node({"status": {"conditions": reports.node_conditions(alive=False)}})
            self._registered, self._given_up_on = False, True

    async def renew_lease(self, expired: bool = False) -> None:
        duration = self._lease_interval() * _MISSED_RENEWALS
        renewed = time.time() - (duration + 1 if expired else 0)
        await self._api.apply(reports.lease(self._host, duration, renewed))

    async def _report_node(self) -> None:
        host, boot_id = self._host, self._host.boot_id
        rebooted = self._reported_boot not in (None, boot_id)
        # Conditions are posted only at a start, so one that a person has patched in stays.
        starting = rebooted or not self._registered
        status = reports.registration(host) if starting else {}
        if rebooted:
            self._discovery_resumes = host.booted_at + host.seconds("label_lingers")
            self._old_faults = [] if host.suffers(Fault.LASTING_CONDITIONS) else reported_faults(host.node)
            self._plugin_serves = False
        counts = self._gpu_counts()
        if rebooted and self._resource in host.node["status"].get("capacity", {}):
            counts = {"capacity": "0", "allocatable": "0"}
            self._wake()
        pressed = host.suffers(Fault.DISK_PRESSURE)
        if pressed != self._pressed and not starting:
            status["conditions"] = [reports.disk_pressure(pressed)]
        if starting and pressed:
            self._wake()
        if host.shutting_down:
            status["conditions"] = [reports.shutting_down()]
        for section, count in counts.items():
            if host.node["status"].get(section, {}).get(self._resource) != count:
                status.setdefault(section, {})[self._resource] = count
        host.steps.follow(host.node)
        if not starting and host.node["status"]["nodeInfo"]["kernelVersion"] != host.steps.kernel_release:
            status["nodeInfo"] = {"kernelVersion": host.steps.kernel_release}
        cleared = set(host.cleared)
        metadata = {
            "labels": _differences(self._labels(), labels(host.node)),
            "annotations": _differences(self._annotations(), annotations(host.node)),
        }
        if starting:
            await self.renew_lease()
        if status or any(metadata.values()):
            metadata["annotations"] |= {names.REBOOT_REQUIRED: None} if rebooted else {}
            await self._patch_node({"metadata": metadata, "status": status})
            host.steps.follow(host.node)
        self._pressed = pressed and not starting
        host.cleared -= cleared
        self._runtime.stall_cured &= stalls.STALL in annotations(host.node)
        self._reported_boot, self._registered, self._given_up_on = boot_id, True, False

    async def _withdraw_faults(self) -> None:
        """A condition that has changed since the boot is a new fault, and stays."""
        if self._old_faults and self._has_waited(self._host.booted_at, "monitors_start"):
            if cured := [each for each in reported_faults(self._host.node) if each in self._old_faults]:
                await self._host.site.withdraw(self._host.node, cured)
            self._old_faults = []

    def _gpu_counts(self) -> dict[str, str]:
        """They lag behind the device plugin, except on a new machine, so that a lab starts quickly."""
        serving = self._runtime.runs_operand(names.DEVICE_PLUGIN)
        if serving != self._plugin_serves:
            self._plugin_serves, self._plugin_changed = serving, time.time()
        if self._resource in self._host.node["status"].get("capacity", {}):
            if not self._has_waited(self._plugin_changed, "gpus_return" if serving else "gpus_linger"):
                return {}
            if not serving:
                return {"allocatable": "0"}
        return dict.fromkeys(("capacity", "allocatable"), str(self._host.visible_gpus)) if serving else {}

    def _has_waited(self, since: float, timing: str) -> bool:
        left = since + self._host.seconds(timing) - time.time()
        if left > 0:
            asyncio.get_running_loop().call_later(left + 0.003, self._wake)
        return left <= 0

    def _labels(self) -> dict[str, str | None]:
        host = self._host
        wanted: dict[str, str | None] = {
            "kubernetes.io/hostname": host.name[:63],
            "kubernetes.io/os": "linux",
        }
        if host.fitted_gpus and host.vendor == "amd":
            wanted[names.AMD_PRESENT] = "true"
        elif host.fitted_gpus:
            wanted[names.GPU_PRESENT] = "true"
            if host.operator:
                # As node-feature-discovery would have it.
                wanted |= names.OS_RELEASE | {"feature.node.kubernetes.io/pci-10de.present": "true"}
            if time.time() >= self._discovery_resumes:
                wanted[names.DISCOVERED_VERSION] = host.loaded if _fits_a_label(host.loaded or "") else None
        return wanted

    def _annotations(self) -> dict[str, str | None]:
        wanted: dict[str, str | None] = {faults.PREFIX + fault: None for fault in self._host.cleared}
        if self._runtime.stall_cured:
            wanted[stalls.STALL] = None
        wanted[names.LOADED_VERSION] = (self._host.loaded or "") if self._host.fitted_gpus else None
        return wanted | self._host.steps.annotations()

    async def _patch_node(self, patch: Object) -> None:
        host = self._host
        node = await self._api.patch_status(f"{NODES}/{host.name}", host.uid, patch)
        if node and revision(node) > revision(host.node):
            host.node = node

    async def _report_devices(self) -> None:
        serving = self._runtime.runs_operand(names.DRA_PLUGIN) and self._publishes_devices()
        gpus = self._host.visible_gpus if serving else None
        if gpus != self._published_gpus:
            self._slice_generation += 1
            published = reports.resource_slice(self._host, self._slice_generation)
            await (self._api.delete(path_of(published), {}) if gpus is None else self._api.apply(published))
            self._published_gpus = gpus

    async def _report_pod(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        container = self._runtime.containers.get(uid)
        if (container is None and not is_finished(pod)) or uid in self._released:
            return  # Too new: its arrival has asked for another report.
        leaving = is_terminating(pod) and self._runtime.can_release(pod)
        worth_reporting = not is_finished(pod) and (not leaving or _last_status_matters(pod))
        if container and worth_reporting and (patch := await self._status(pod, container)):
            patched = await self._api.patch_status(pod_path(pod), uid, patch)
            if patched is None or uid not in self._pods:
                return
            if revision(patched) > revision(self._pods[uid]):
                self._pods[uid] = patched
            if container.state == "exited" and not is_finished(patched):
                self._wake()
        # With no grace period, the API server removes it by itself.
        if leaving and pod["metadata"].get("deletionGracePeriodSeconds"):
            await self._api.delete(pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            self._released.add(uid)
        elif not leaving:
            self._runtime.begin_work(pod)

    async def _status(self, pod: Object, container: Container) -> Object | None:
        """A stall's Events are left first, so that whoever sees its status can know its cause."""
        if container.state != "creating" or not container.stall:
            return reports.pod_status(pod, container)
        patch = stalls.status(pod, container.stall, reports.timestamp())
        for event in stalls.events(pod, container.stall, reports.timestamp()) if patch else ():
            await self._api.apply(event)
        return patch


def _last_status_matters(pod: Object) -> bool:
    """A Job's controller applies its podFailurePolicy even to a pod that no finalizer holds."""
    owners = pod["metadata"].get("ownerReferences") or []
    return bool(pod["metadata"].get("finalizers")) or any(owner["kind"] == "Job" for owner in owners)


def _differences(wanted: dict[str, str | None], present: dict[str, str]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def _fits_a_label(value: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value, re.ASCII) is not None
