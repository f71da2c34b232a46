"""How many physical GPUs a node has, and what is odd about them."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

from models import keys
from models.cluster.node import Node
from models.gpu import read_gpus
from models.history import read_baseline
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.common.parsing import whole_number
from scheduler.common.text import counted, some
from scheduler.fleet.gpus import gpu_count, in_fleet, is_gpu_resource, listed_devices, offered_resources
from scheduler.fleet.mig import Profile, gpus_needed
from scheduler.fleet.shares import (
    MOST_SHARES,
    VOLCANO,
    WHOLE_GPU,
    amount_of,
    looks_like_a_gpu,
    mig_profile,
    part_of_a_gpu,
    replicas_of,
)

# A greater count is of shares that no label describes.
MOST_GPUS = 16
_KIND_OF_MACHINE = ("node.kubernetes.io/instance-type", "nvidia.com/gpu.product", "amd.com/gpu.product-name")


def gpu_model(node: Node) -> str:
    """Where no label names the GPUs, the instance type stands for them."""
    names = (node.labels.get(key, "") for key in reversed(_KIND_OF_MACHINE))
    return next(filter(None, names), "").removesuffix("-SHARED")


def physical_gpus(snapshot: Snapshot, policy: Policy, node: Node) -> int:
    """The GPUs behind what the node offers. Under MIG, the fewest that could hold its devices."""
    by_name: dict[str, float] = {}
    sliced: defaultdict[Profile, float] = defaultdict(float)
    for name, amount in offered_resources(policy, node).items():
        devices = amount / replicas_of(node, name)
        if profile := mig_profile(node, name):
            sliced[profile] += devices
        else:
            by_name[name] = devices * part_of_a_gpu(node, name)
    # Volcano's plugin may offer the same GPUs as NVIDIA's.
    gpus = max(by_name.pop(VOLCANO, 0), sum(by_name.values()) + gpus_needed(sliced))
    return math.ceil(round(gpus, 6)) or len(listed_devices(snapshot, policy, node.name))


def installed_gpus(snapshot: Snapshot, policy: Policy, node: Node) -> int:
    """With those that it does not offer now, such as one that has fallen off the bus."""
    parts = len(read_gpus(node.annotations.get(keys.GPUS)))
    baseline = read_baseline(node.annotations.get(keys.BASELINE))
    gpus = physical_gpus(snapshot, policy, node)
    # What it offered before counts GPUs only where they are not divided.
    undivided = baseline and gpus == gpu_count(snapshot, policy, node) and not parts
    return max(gpus, parts, baseline.gpus if baseline and undivided else 0)


def declared_gpus(node: Node) -> int | None:
    """A person's word on how many the node should offer."""
    return whole_number(node.annotations.get(keys.EXPECTED_GPUS), MOST_SHARES)


def inventory_problems(snapshot: Snapshot, policy: Policy, names: Collection[str]) -> list[str]:
    unknown: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        allocatable = snapshot.nodes[name].allocatable
        for resource in filter(looks_like_a_gpu, allocatable):
            if amount_of(allocatable, resource) and not is_gpu_resource(snapshot, policy, resource):
                unknown[resource].append(name)
    return [
        f"{resource}, on {some(nodes)}, looks like a GPU but is not in scheduling.gpuResources; "
        "pods that hold it count as busy"
        for resource, nodes in sorted(unknown.items())
    ] + _fewer_than_their_like(snapshot, policy, names)


def _fewer_than_their_like(snapshot: Snapshot, policy: Policy, names: Collection[str]) -> list[str]:
    """A node that joined without one of its GPUs has never had more, so only its peers show it."""
    problems = []
    for kind in {kind_of(snapshot.nodes[name]) for name in names} - {None}:
        peers = [
            snapshot.nodes[name] for name in snapshot.find(_BY_KIND, kind) if in_fleet(snapshot, policy, name)
        ]
        counted_gpus = ((node.name, physical_gpus(snapshot, policy, node)) for node in peers)
        counts = {name: gpus for name, gpus in counted_gpus if 0 < gpus <= MOST_GPUS}
        for usual, how_many in Counter(counts.values()).most_common(1):
            for name, gpus in counts.items() if how_many > len(counts) / 2 else ():
                if gpus < usual and name in names and _was_born_so(policy, snapshot.nodes[name], usual):
                    # The annotation counts what the node offers, which may be shares.
                    offered = gpu_count(snapshot, policy, snapshot.nodes[name])
                    problems.append(
                        f"{name} has {counted(gpus, 'GPU')}, though {how_many} nodes like it have {usual}; "
                        f"annotate it {keys.EXPECTED_GPUS}={offered * usual // gpus} to have it repaired, "
                        f"or {offered} to accept that"
                    )
    return sorted(problems)


def _was_born_so(policy: Policy, node: Node, usual: int) -> bool:
    """An unhealthy device is a fault of its own, and the label for replicas may be ahead of the plugin."""
    offered = {name: amount for name, amount in offered_resources(policy, node).items() if amount}
    unhealthy = any(amount < amount_of(node.capacity, name) for name, amount in offered.items())
    shared = any(replicas_of(node, name) > 1 for name in offered)
    resliced = shared and node.labels.get(f"{WHOLE_GPU}.count") == str(usual)
    return not (unhealthy or resliced or keys.EXPECTED_GPUS in node.annotations)


def kind_of(node: Node) -> Hashable | None:
    """MIG may leave GPUs unused, so a node that has it is like only those that are divided alike."""
    labels = tuple(node.labels.get(key, "").removesuffix("-SHARED") for key in _KIND_OF_MACHINE)
    profiles = frozenset(mig_profile(node, name) for name in node.capacity if amount_of(node.capacity, name))
    slices = (profiles, node.labels.get("nvidia.com/mig.config")) if any(profiles) else None
    return (labels, node.capacity.get("cpu"), slices) if any(labels) else None


_BY_KIND: Index[Node, str] = Index(Node, kind_of, lambda node: node.name)
