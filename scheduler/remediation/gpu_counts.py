"""How many GPUs, or shares of them, a node should offer, and the fault if it offers fewer."""

from collections.abc import Iterator

from models import keys
from models.cluster.node import Node
from models.history import read_baseline
from models.incident import Finding
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.parsing import whole_number
from scheduler.fleet.gpus import gpu_count, listed_devices, offered_resources
from scheduler.fleet.inventory import MOST_GPUS, declared_gpus
from scheduler.fleet.layout import (
    being_divided,
    is_configured,
    keeps_gpus_whole,
    layout_of,
    redivided,
)
from scheduler.fleet.shares import (
    MOST_SHARES,
    WHOLE_GPU,
    amount_of,
    looks_like_a_gpu,
    part_of_a_gpu,
    replicas_of,
)

MIG_STUCK = "MigManagerStuck"


def may_be_a_loss(had: int, offered: int) -> bool:
    """Of shares, a machine that loses a GPU or two keeps most."""
    return had <= MOST_GPUS or not offered or offered >= had * 3 / 4


def missing_gpus(snapshot: Snapshot, policy: Policy, node: Node, had: int) -> Iterator[Finding]:
    offered, expected = gpu_count(snapshot, policy, node), expected_gpus(snapshot, policy, node, had)
    resources = offered_resources(policy, node)
    # A name with nothing allocatable may be one that the plugin has dropped, and no lost device.
    unhealthy = any(0 < amount < amount_of(node.capacity, name) for name, amount in resources.items())
    if being_divided(node) and expected and not offered:
        detail = "NVIDIA's MIG manager has not finished, and the node offers no GPU"
        yield Finding(name=MIG_STUCK, source="node", detail=detail)
        return
    if offered >= expected or (being_divided(node) and not unhealthy):
        return
    if not offered and any(
        looks_like_a_gpu(name) and amount_of(node.allocatable, name) for name in node.allocatable
    ):
        # Its GPUs go by a name that the policy does not know, which is a warning of its own.
        return
    divided = any(replicas_of(node, name) > 1 or part_of_a_gpu(node, name) < 1 for name in resources)
    # With every device that the plugin knows healthy, this may be a new layout whose labels are yet to come.
    doubtful = divided and offered and not unhealthy
    yield Finding(
        # None at all is usually a device plugin that is restarting.
        name="MissingGPU" if offered else "NoGPUs",
        source="node",
        detail=f"the node offers {offered} of {expected} {'shares of its GPUs' if divided else 'GPUs'}",
        code="fewer-shares" if doubtful else "",
    )


def expected_gpus(snapshot: Snapshot, policy: Policy, node: Node, had: int = 0) -> int:
    if (declared := declared_gpus(node)) is not None:
        return declared
    # While the device plugin is stopped for a new layout, the capacity is still the old one's.
    between = being_divided(node) and not gpu_count(snapshot, policy, node)
    counts = [had, 1 if between else _capacity(snapshot, policy, node)]
    baseline = read_baseline(node.annotations.get(keys.BASELINE)) if node.state else None
    if baseline and not (baseline.layout and redivided(baseline.layout, layout_of(policy, node))):
        counts.append(baseline.gpus)
    # The label is also on nodes that offer nothing.
    if offered := gpu_count(snapshot, policy, node):
        counts.append(_remembered(policy, node, offered))
    return max(counts)


def gpus_to_restore(snapshot: Snapshot, policy: Policy, node: Node, had: int) -> int:
    """What a repair must bring back. A boot sets even the capacity to 0, until the device plugin is back."""
    if offered_resources(policy, node) and not gpu_count(snapshot, policy, node):
        had = max(had, _remembered(policy, node, 0))
    return expected_gpus(snapshot, policy, node, had)


def _capacity(snapshot: Snapshot, policy: Policy, node: Node) -> int:
    """Without the names that another plugin or name has taken over. MIG's names are of different GPUs."""
    offered = offered_resources(policy, node)
    if not any(offered.values()) and (devices := listed_devices(snapshot, policy, node.name)):
        return len(devices)
    mixed = any(name.startswith("nvidia.com/mig-") and amount_of(node.capacity, name) for name in offered)
    in_use = [
        name for name, amount in offered.items() if amount or (mixed and f"{name}.shared" not in offered)
    ]
    return sum(amount_of(node.capacity, name) for name in in_use or offered)


def _remembered(policy: Policy, node: Node, offered: int) -> int:
    """By the node's last history entry and by its label, as far as they are about the present layout."""
    counts, layout = [0], layout_of(policy, node)
    labelled = whole_number(node.labels.get(f"{WHOLE_GPU}.count"), MOST_SHARES) or 0
    # Under a chosen layout, the label may still count the slices of an earlier one.
    whole = keeps_gpus_whole(node) and labelled <= MOST_GPUS and part_of_a_gpu(node, WHOLE_GPU) == 1
    if (whole or not is_configured(node)) and not any(name.startswith("nvidia.com/mig-") for name in layout):
        counts.append(labelled)
    for entry in node.history[-1:]:
        # Release 0.1.0 kept no layout. An exact multiple of today's count was most likely another one.
        resliced = f"{WHOLE_GPU}.replicas" in layout and offered and entry.gpus % offered == 0
        changed = redivided(entry.layout, layout) if entry.layout else is_configured(node) or resliced
        if not changed and may_be_a_loss(entry.gpus, offered):
            counts.append(entry.gpus)
    return max(counts)
