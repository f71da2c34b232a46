"""How a node's GPUs are divided. Counts of what it offers compare only under one layout."""

from collections.abc import Mapping

from models.cluster.node import Node
from models.policy import Policy
from scheduler.fleet.gpus import offered_resources

Layout = Mapping[str, str]
"""The labels below, and each resource that is offered."""

_MIG_CONFIG, _MIG_STATE = "nvidia.com/mig.config", "nvidia.com/mig.config.state"
# A person sets these, so to remove one is a change too.
_CHOSEN = (
    _MIG_CONFIG,
    "nvidia.com/device-plugin.config",
    "nvidia.com/gpu.workload.config",
    "nvidia.com/vgpu.config",
    "dcm.amd.com/gpu-config-profile",
    "cloud.google.com/gke-gpu-partition-size",
    "cloud.google.com/gke-max-shared-clients-per-gpu",
)
# Operands set these, a minute or two after the change, and may remove them when they stop.
_DISCOVERED = ("nvidia.com/gpu.replicas", "nvidia.com/mig.strategy", "amd.com/gpu.compute-memory-partition")
_OFFERED = "offered"


def layout_of(policy: Policy, node: Node) -> dict[str, str]:
    offered = offered_resources(policy, node)
    names = {name: _OFFERED for name, amount in offered.items() if amount}
    labels = {key: node.labels[key] for key in (*_CHOSEN, *_DISCOVERED) if key in node.labels}
    # After a boot, the kubelet lists the old names with nothing under them.
    return labels | (names or dict.fromkeys(offered, "listed"))


def relabelled(before: Layout, after: Layout) -> bool:
    return any(before.get(key) != after.get(key) for key in _CHOSEN) or any(
        before[key] != after[key] for key in _DISCOVERED if key in before and key in after
    )


def redivided(before: Layout, after: Layout) -> bool:
    """A name that is new shows a change which no label does. One that has gone may be a lost GPU."""
    return relabelled(before, after) or any(
        name not in before for name, value in after.items() if value == _OFFERED
    )


def is_configured(node: Node) -> bool:
    """Whether somebody has chosen a layout for it."""
    return any(key in node.labels for key in (*_CHOSEN, "amd.com/gpu.compute-memory-partition"))


def keeps_gpus_whole(node: Node) -> bool:
    """Whether its chosen layout offers every GPU to containers, undivided. They may be shared."""
    whole = {_MIG_CONFIG: "all-disabled", "nvidia.com/gpu.workload.config": "container"}
    dividing = {"cloud.google.com/gke-gpu-partition-size", "nvidia.com/vgpu.config"}
    return dividing.isdisjoint(node.labels) and all(
        node.labels.get(key, value) == value for key, value in whole.items()
    )


def being_divided(node: Node) -> bool:
    """NVIDIA's MIG manager stops the device plugin while it works."""
    return node.labels.get(_MIG_STATE) in ("pending", "rebooting")


def missing_profiles(before: Layout, after: Layout) -> list[str]:
    """The MIG devices that should be back. A boot removes them, and whole GPUs may show instead."""
    if _MIG_CONFIG not in before or relabelled(before, after):
        return []
    profiles = (name for name in before if name.startswith("nvidia.com/mig-"))
    return [name for name in profiles if before[name] == _OFFERED and after.get(name) != _OFFERED]


def gpu_layout(node: Node) -> tuple[str | None, ...]:
    """The labels alone, as release 0.1.0 offered them."""
    return tuple(map(node.labels.get, (*_CHOSEN, *_DISCOVERED)))
