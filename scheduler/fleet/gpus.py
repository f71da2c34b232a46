"""Which nodes have GPUs, and what they offer of them."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import compress

from models import keys
from models.cluster.devices import Device, DeviceClass, ResourceSlice
from models.cluster.node import Node
from models.policy import Policy
from models.policy.host import Vendor
from models.snapshot import Index, Snapshot, itself
from scheduler.common.memo import remembered
from scheduler.common.parsing import named_like
from scheduler.fleet.gates import in_scope
from scheduler.fleet.shares import (
    amount_of,
    is_accessory,
)

DeviceId = tuple[str, str, str]
"""Driver, pool and device."""

_SLICES_BY_NODE: Index[ResourceSlice, ResourceSlice] = Index(
    ResourceSlice, lambda each: each.node_name or None, itself
)
IMPLICIT_CLASS = "deviceclass.resource.kubernetes.io/"
_VENDOR_FLAGS: dict[str, Vendor] = {
    "nvidia.com/gpu.present": "nvidia",
    "feature.node.kubernetes.io/pci-10de.present": "nvidia",
    "feature.node.kubernetes.io/amd-gpu": "amd",
    "feature.node.kubernetes.io/amd-vgpu": "amd",
}
_VENDOR_NAMES = re.compile(
    r"(?P<nvidia>nvidia\.com/(gpu$|gpu\.(shared|product|count)$|mig-[0-9]|cuda\.driver)|gpu\.nvidia\.com$"
    r"|volcano\.sh/vgpu-number$)"
    r"|(?P<amd>amd\.com/(gpu|[a-z]+_nps)|gpu\.amd\.com$)"
)


def fleet(snapshot: Snapshot, policy: Policy) -> dict[str, Node]:
    """The GPU nodes in the policy's scope. A node stays one while its driver is down."""
    return dict(compress(snapshot.nodes.items(), in_fleet.each(snapshot, policy, snapshot.nodes)))


@remembered
def in_fleet(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    node = snapshot.get(Node, name)
    if node is None or not in_scope(policy, node):
        return False
    return (
        vendor_of(snapshot, node) is not None
        or node.state is not None
        or keys.HISTORY in node.annotations
        or bool(offered_resources(policy, node))
        or bool(gpu_slices(snapshot, policy, name))
    )


def vendor_of(snapshot: Snapshot, node: Node) -> Vendor | None:
    """By the node's resources, else its DRA drivers, else its labels."""
    drivers = sorted(each.driver for each in snapshot.find(_SLICES_BY_NODE, node.name).values())
    for names in (node.capacity, node.allocatable, drivers, node.labels):
        for name in names:
            if vendor := _vendor_named(name):
                return vendor
    return next((vendor for flag, vendor in _VENDOR_FLAGS.items() if node.labels.get(flag) == "true"), None)


@lru_cache(maxsize=4096)
def _vendor_named(name: str) -> Vendor | None:
    match = _VENDOR_NAMES.match(name)
    if not match:
        return None
    return "nvidia" if match["nvidia"] else "amd"


def gpu_count(snapshot: Snapshot, policy: Policy, node: Node) -> int:
    """The devices that the node now offers: as allocatable resources, or else through DRA."""
    allocatable = sum(offered_resources(policy, node).values())
    return allocatable or len(listed_devices(snapshot, policy, node.name))


def offered_resources(policy: Policy, node: Node) -> dict[str, int]:
    """Each GPU resource that the kubelet lists, with how much of it is allocatable."""
    patterns = policy.scheduling.gpu_resources
    names = (name for name in node.capacity | node.allocatable if "/" in name and _is_named(name, patterns))
    return {name: amount_of(node.allocatable, name) for name in names}


def _is_named(resource: str, patterns: list[str]) -> bool:
    # The pattern for GPUs that are passed to virtual machines fits their NVSwitches too.
    return resource in patterns or (named_like(resource, patterns) and not is_accessory(resource))


def published_devices(snapshot: Snapshot, policy: Policy, node: str) -> set[DeviceId]:
    """Those that can be allocated."""
    return {key for key, device in listed_devices(snapshot, policy, node).items() if device.usable}


def listed_devices(snapshot: Snapshot, policy: Policy, node: str) -> dict[DeviceId, Device]:
    """The GPUs in the newest generation of each of the node's pools, if all its slices are there."""
    pools: defaultdict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for each in gpu_slices(snapshot, policy, node):
        pools[each.driver, each.pool].append(each)
    devices: dict[DeviceId, Device] = {}
    for (driver, pool), slices in pools.items():
        generation = max(each.generation for each in slices)
        newest = [each for each in slices if each.generation == generation]
        if len(newest) >= newest[0].slices_in_pool:
            devices |= {(driver, pool, one.name): one for each in newest for one in each.devices or ()}
    return devices


def gpu_slices(snapshot: Snapshot, policy: Policy, node: str) -> list[ResourceSlice]:
    slices = snapshot.find(_SLICES_BY_NODE, node).values()
    return [each for each in slices if each.driver in policy.scheduling.gpu_device_drivers]


def is_gpu_resource(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    """By the policy's patterns, or because a GPU DeviceClass serves requests of that name."""
    if _is_named(name, policy.scheduling.gpu_resources):
        return True
    served_by = name.removeprefix(IMPLICIT_CLASS)
    if served_by == name:
        classes = [each for each in snapshot.all(DeviceClass).values() if each.extended_resource == name]
        if not classes:
            return False
        served_by = min(
            classes, key=lambda each: (-each.created_at.timestamp() if each.created_at else 0, each.name)
        ).name
    return is_gpu_class(served_by)


def is_gpu_class(name: str) -> bool:
    """Judges a DeviceClass by its name, as KAI does."""
    return "gpu" in name or name.startswith("mig.")
