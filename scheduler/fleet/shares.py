"""How a node's resources map to its physical GPUs: whole, cut into parts, or shared by turns."""

import re
from functools import lru_cache

from models.cluster.node import Node
from models.cluster.quantity import quantity
from scheduler.common.parsing import whole_number
from scheduler.fleet.mig import Profile, profile_of

# Sites time-slice a GPU into one replica for each MiB of its memory.
MOST_SHARES = 2**24
WHOLE_GPU = "nvidia.com/gpu"
_AMD_PARTITIONS = {"dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
VOLCANO = "volcano.sh/vgpu-number"
# HAMi and Volcano list each physical GPU by its UUID.
_REGISTERS = {WHOLE_GPU: "hami.io/node-nvidia-register", VOLCANO: "volcano.sh/node-vgpu-register"}
_LOOKS_LIKE_A_GPU = re.compile(r"(?i)gpu|^nvidia\.com/(?:[abhltv][0-9]|g[bh][0-9]|rtx|tesla)")
# Amounts of a GPU's memory or cores, and the devices that are handed out beside GPUs.
_PART_OF_ONE = re.compile(r"(?i)gpu[-_.]?(?:mem|core)")
_NO_GPU = re.compile(r"(?i)nvswitch|audio|usb|rdma|sriov|gpudirect|[-_/]nic")


def amount_of(resources: dict[str, str], name: str) -> int:
    return min(int(quantity(resources.get(name, "0")) or 0), MOST_SHARES)


@lru_cache(maxsize=4096)
def looks_like_a_gpu(resource: str) -> bool:
    return "/" in resource and bool(_LOOKS_LIKE_A_GPU.search(resource)) and not is_accessory(resource)


@lru_cache(maxsize=4096)
def is_accessory(resource: str) -> bool:
    return bool(_NO_GPU.search(resource) or _PART_OF_ONE.search(resource))


@lru_cache(maxsize=4096)
def reaches_a_gpu(resource: str) -> bool:
    """Some plugins hand out a GPU for a request of its memory or its cores alone."""
    return looks_like_a_gpu(resource) or bool(_PART_OF_ONE.search(resource))


def part_of_a_gpu(node: Node | None, resource: str) -> float:
    """The size of the device behind a resource: a MIG slice or an AMD partition is less than one GPU."""
    labels = node.labels if node else {}
    if resource.startswith("amd.com/"):
        mode = resource.removeprefix("amd.com/")
        mode = labels.get("amd.com/gpu.compute-memory-partition", "") if mode == "gpu" else mode
        return 1 / _AMD_PARTITIONS.get(mode.partition("_nps")[0], 1)
    profile = mig_profile(node, resource)
    return profile.compute if profile else 1


def mig_profile(node: Node | None, resource: str) -> Profile | None:
    labels = node.labels if node else {}
    product = labels.get(f"{resource.removesuffix('.shared')}.product") or labels.get(
        f"{WHOLE_GPU}.product", ""
    )
    if resource.removesuffix(".shared") == WHOLE_GPU:
        # Under MIG's single strategy, slices go by the whole GPU's name.
        resource = labels.get("cloud.google.com/gke-gpu-partition-size") or product
    return profile_of(resource, product)


def replicas_of(node: Node, resource: str) -> int:
    """How many times the node offers each device: above 1 under time-slicing, MPS, HAMi and Volcano."""
    labels, device = node.labels, resource.removesuffix(".shared")
    said = labels.get(f"{device}.replicas") or labels.get("cloud.google.com/gke-max-shared-clients-per-gpu")
    register = node.annotations.get(_REGISTERS.get(resource, ""), "")
    devices = len(set(re.findall(r"GPU-[0-9a-f-]{8,}", register)))
    if resource == VOLCANO:
        devices = devices or amount_of(node.capacity, "volcano.sh/vgpu-cores") // 100
    if not devices and "cloud.google.com/gke-gpu-partition-size" not in labels:
        counted = WHOLE_GPU if resource == VOLCANO else device
        devices = whole_number(labels.get(f"{counted}.count"), MOST_SHARES) or 0
    capacity = amount_of(node.capacity, resource)
    # The label for replicas may change long before the plugin does.
    if devices and capacity > devices and capacity % devices == 0:
        return capacity // devices
    return whole_number(said, MOST_SHARES) or 1


def devices_behind(node: Node, resource: str) -> int:
    return -(-amount_of(node.capacity, resource) // replicas_of(node, resource))
