"""Faults that show on a node's devices and pods, and not on the node itself."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from models.cluster.node import Node, Taint
from models.cluster.pod import Pod
from models.cluster.quantity import quantity
from models.incident import Finding
from models.policy import Policy
from models.snapshot import Index, Snapshot, itself
from scheduler.common.parsing import moment, named_like, whole_number
from scheduler.fleet.gpus import listed_devices
from scheduler.fleet.requests import requests_of
from scheduler.remediation.gpu_names import gpus_named
from scheduler.remediation.xids import xid_name

ADMISSION_ERRORS = "AdmissionErrors"
STORM_WINDOW = timedelta(minutes=10)
_FEWEST_FOR_A_STORM = 5
_TAINTS = {"gpu.nvidia.com/gpu-lost": "GpuLost", "gpu.nvidia.com/unmonitored": "GpuUnmonitored"}
_DRIVERS_OWN = ("gpu.nvidia.com/", "gpu.amd.com/")
_REJECTED: Index[Pod, Pod] = Index(Pod, lambda pod: pod.node_name if pod.admission_failed else None, itself)


def device_taints(snapshot: Snapshot, policy: Policy, node: Node) -> Iterator[Finding]:
    """NVIDIA's DRA driver keeps a broken GPU in its ResourceSlice, and taints it."""
    for (_, _, name), device in listed_devices(snapshot, policy, node.name).items():
        for taint in device.all_taints:
            if fault := _fault_named(taint):
                yield Finding(
                    name=fault,
                    action="none" if taint.effect == "None" else "manual",
                    source="node",
                    via=taint.key,
                    detail=f"device {name[:63]} is tainted",
                    since=moment(taint.time_added),
                    gpus=gpus_named(f"{device.gpu_uuid} {device.pci}", fault),
                )


def _fault_named(taint: Taint) -> str | None:
    if taint.key != "gpu.nvidia.com/xid":
        return _TAINTS.get(taint.key, "DeviceTaint" if taint.key.startswith(_DRIVERS_OWN) else None)
    code = whole_number(taint.value, 9999)
    return xid_name(code) if code else "GpuXid"


def admission_errors(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> Iterator[Finding]:
    """A kubelet whose device plugin is broken rejects every GPU pod, and the scheduler sends more."""
    rejected = snapshot.find(_REJECTED, node.name).values()
    if len(rejected) < _FEWEST_FOR_A_STORM:
        return
    holders = [pod for pod in snapshot.pods_on(node.name) if not pod.admission_failed and _asked(policy, pod)]
    # A repair, or a GPU pod that was admitted since, answers the earlier rejections.
    answered = [now - STORM_WINDOW, *(entry.at for entry in node.history[-1:])]
    since = max([*answered, *(pod.started_at for pod in holders if pod.started_at)])
    free = {name: quantity(amount) or 0 for name, amount in node.allocatable.items()}
    for pod in holders:
        # One that has ended since may have been in the way.
        for name, amount in _asked(policy, pod).items() if not _ended_before(pod, since) else ():
            free[name] = free.get(name, 0) - amount
    # A pod that names its node is rejected alike when the node is merely full.
    storm = [
        pod
        for pod in rejected
        if pod.created_at
        and pod.created_at > since
        and (asked := _asked(policy, pod))
        and all(amount <= free.get(name, 0) for name, amount in asked.items())
    ]
    if len(storm) >= _FEWEST_FOR_A_STORM:
        said = " ".join(min(storm, key=lambda pod: pod.key).message[:300].split())
        detail = f"the kubelet rejected {len(storm)} GPU pods for which it had room: {said}"
        yield Finding(name=ADMISSION_ERRORS, source="suspect", detail=detail[:160])


def _ended_before(pod: Pod, time: datetime) -> bool:
    ready = pod.condition("Ready")
    return pod.finished and not (ready and ready.last_transition_time and ready.last_transition_time > time)


def _asked(policy: Policy, pod: Pod) -> dict[str, float]:
    resources = policy.scheduling.gpu_resources
    return {name: each for name, each in requests_of(pod, []).items() if each and named_like(name, resources)}
