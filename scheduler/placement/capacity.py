"""What one node has left, and whether a pod fits into it."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from models.cluster.devices import DeviceClass
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.cluster.quantity import quantity
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.fleet.gpus import IMPLICIT_CLASS, is_gpu_class, is_gpu_resource, published_devices
from scheduler.fleet.holders import GpuUse, gpu_use, is_reservation
from scheduler.fleet.requests import MOST_DEVICES, Fraction, requests_of, shared_devices
from scheduler.fleet.shares import WHOLE_GPU

# Sums of decimal fractions are not exact.
_ROUNDING = 1e-6


class Need(NamedTuple):
    """What a pod would ask of its next node. A DRA driver's name stands for that driver's devices."""

    amounts: tuple[tuple[str, float], ...]
    fraction: Fraction | None


class NodeCapacity(NamedTuple):
    node: Node
    free: Mapping[str, float]
    shared: tuple[float, ...]
    """The part left of each GPU that KAI shares out."""
    served_by: Mapping[str, str]
    """The DRA driver behind each extended resource that no device plugin offers here."""
    free_gpus: float

    def lacks(self, need: Need) -> str | None:
        """The resource that is short, if any."""
        for name, amount in need.amounts:
            if self.free.get(self.served_by.get(name, name), 0) + _ROUNDING < amount:
                return name
        if need.fraction:
            part = need.fraction.part_on(self.node.labels)
            devices = sum(left + _ROUNDING >= part for left in self.shared) + self.free.get(WHOLE_GPU, 0)
            if part > 1 or devices < need.fraction.devices:
                return "GPU memory"
        return None

    def after(self, need: Need) -> "NodeCapacity":
        """What is left once a pod that fits is placed."""
        free, shared = {**self.free}, self.shared
        for name, amount in need.amounts:
            if (key := self.served_by.get(name, name)) in free:
                free[key] -= amount
        if need.fraction:
            # Fullest devices first; then whole ones are opened.
            part = need.fraction.part_on(self.node.labels)
            tight = sorted(left for left in shared if left + _ROUNDING < part)
            roomy = sorted(left for left in shared if left + _ROUNDING >= part)
            opened = max(need.fraction.devices - len(roomy), 0)
            free[WHOLE_GPU] = free.get(WHOLE_GPU, 0) - opened
            roomy += [1.0] * opened
            used = [left - part for left in roomy[: need.fraction.devices]]
            shared = (*tight, *used, *roomy[need.fraction.devices :])
        return NodeCapacity(self.node, free, shared, self.served_by, self.free_gpus)


def need_of(snapshot: Snapshot, policy: Policy, pod: Pod, use: GpuUse | None) -> Need:
    amounts = {**requests_of(pod, []), "pods": 1}
    if use and use.problems:
        amounts = {
            name: 1 if amount > MOST_DEVICES and is_gpu_resource(snapshot, policy, name) else amount
            for name, amount in amounts.items()
        }
    # An extended resource's claim is generated anew from the request, wherever that is needed.
    if use and pod.claims:
        for driver, _, _ in use.devices:
            amounts[driver] = amounts.get(driver, 0) + 1
    return Need(tuple(amounts.items()), use.fraction if use else None)


@remembered
def capacity_of(snapshot: Snapshot, policy: Policy, name: str) -> NodeCapacity | None:
    """None for a node that takes no pods."""
    node = snapshot.get(Node, name)
    if node is None or node.unschedulable or not node.ready or node.deleted_at:
        return None
    return capacity_in_service(snapshot, policy, node)


def capacity_in_service(
    snapshot: Snapshot, policy: Policy, node: Node, pods: Iterable[Pod] | None = None
) -> NodeCapacity:
    """What the node would have free if it were Ready and not cordoned. By default, all its pods count."""
    name = node.name
    free = {resource: quantity(amount) or 0 for resource, amount in node.allocatable.items()}
    free.setdefault("pods", math.inf)
    devices = published_devices(snapshot, policy, name)
    drivers = sorted({driver for driver, _, _ in devices})
    shared: dict[str, float] = {}
    for pod in snapshot.pods_on(name) if pods is None else pods:
        if pod.finished:
            continue
        # Only claims and fractions need more than the requests.
        special = (
            pod.claims
            or pod.extended_claim
            or "gpu-fraction" in pod.annotations
            or "gpu-memory" in pod.annotations
        )
        use = gpu_use(snapshot, policy, pod) if special else None
        amounts = requests_of(pod, [])
        if use:
            devices -= use.devices
        if use and use.fraction:
            for device in shared_devices(pod) or [
                f"{pod.key}/{each}" for each in range(use.fraction.devices)
            ]:
                shared[device] = shared.get(device, 1) - use.fraction.part_on(node.labels)
        elif is_reservation(policy, pod) and shared_devices(pod):
            amounts = {**amounts, WHOLE_GPU: 0}
            shared.setdefault(shared_devices(pod)[0], 1)
        free["pods"] -= 1
        for resource, amount in amounts.items():
            if resource in free:
                free[resource] -= amount
    if shared:
        free[WHOLE_GPU] = free.get(WHOLE_GPU, 0) - len(shared)
    free_gpus = len(devices) + sum(max(left, 0) for left in shared.values())
    free_gpus += sum(
        max(left, 0) for each, left in free.items() if "/" in each and is_gpu_resource(snapshot, policy, each)
    )
    free |= {driver: sum(device[0] == driver for device in devices) for driver in drivers}
    served_by = {
        resource: driver
        for driver in drivers
        for resource in _extended_resources(snapshot, driver)
        if not quantity(node.allocatable.get(resource, "0"))
    }
    return NodeCapacity(node, free, tuple(shared.values()), served_by, free_gpus)


def _extended_resources(snapshot: Snapshot, driver: str) -> list[str]:
    """A class's selectors are not evaluated: it is taken to draw on the driver of its own domain."""
    domain = driver.partition(".")[2]
    return [
        resource
        for name, each in snapshot.all(DeviceClass).items()
        if name.endswith(domain) or not name.endswith(("nvidia.com", "amd.com"))
        for resource in (each.extended_resource, f"{IMPLICIT_CLASS}{name}")
        if resource and is_gpu_class(name)
    ]
