"""Levels such as racks and zones: node labels, which a KAI Topology may give aliases."""

from collections import Counter
from collections.abc import Collection

from models.cluster.kai import KaiTopology
from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Snapshot

HOSTNAME = "kubernetes.io/hostname"


def level_label(snapshot: Snapshot, level: str, topology: str = "") -> str:
    """The node label that `level` stands for, in the named Topology or else in any."""
    for name, each in sorted(snapshot.all(KaiTopology).items()):
        if topology in ("", name) and level not in _bad_aliases(each):
            for candidate in each.levels:
                if candidate.alias == level:
                    return candidate.node_label
    return level


def _bad_aliases(topology: KaiTopology) -> set[str]:
    # Only KAI's webhook checks these, so they can be stored.
    uses = Counter(level.alias for level in topology.levels if level.alias)
    labels = {level.node_label for level in topology.levels}
    return {alias for alias, count in uses.items() if count > 1 or alias in labels}


def topology_problems(snapshot: Snapshot, policy: Policy, nodes: Collection[Node]) -> list[str]:
    """Aliases that are ignored, and levels in the policy that limit nothing."""
    problems = [
        f"Topology {name}: alias {alias} is ignored, as it repeats another alias or a node label"
        for name, topology in sorted(snapshot.all(KaiTopology).items())
        for alias in sorted(_bad_aliases(topology))
    ]
    for level in _levels_in(policy):
        label = level_label(snapshot, level)
        if not any(label in node.labels for node in nodes):
            problems.append(f"the policy names the level {level}, but no node has the label {label}")
    return problems


def racks(snapshot: Snapshot, policy: Policy, nodes: Collection[Node]) -> dict[str, list[str]]:
    """Node names by the level that most likely means a rack, for drawing a map."""
    label = next(iter(_level_labels(snapshot, policy, nodes)), "")
    grouped: dict[str, list[str]] = {}
    for rack, name in sorted((node.labels.get(label, ""), node.name) for node in nodes):
        grouped.setdefault(rack, []).append(name)
    return grouped


def places(
    snapshot: Snapshot, policy: Policy, nodes: Collection[Node]
) -> dict[str, tuple[tuple[str, str], ...]]:
    """Each node's levels and domains, the widest first. The level with fewer domains is the wider."""
    labels = _level_labels(snapshot, policy, nodes)[::-1]
    labels.sort(key=lambda label: len({node.labels.get(label) for node in nodes}))
    levels = [(label, label.rpartition("/")[2]) for label in labels]
    return {
        node.name: tuple((level, node.labels[label]) for label, level in levels if label in node.labels)
        for node in nodes
    }


def _level_labels(snapshot: Snapshot, policy: Policy, nodes: Collection[Node]) -> list[str]:
    """Those that the nodes have, the likeliest to mean a rack first."""
    present = set[str]().union(*(node.labels for node in nodes))
    candidates = [
        level_label(snapshot, policy.scheduling.together or "rack"),
        *sorted(label for label in present if label.endswith(("/rack", ".rack", "-rack"))),
        *(
            level.node_label
            for _, each in sorted(snapshot.all(KaiTopology).items())
            for level in each.levels[::-1]
        ),
        *(level_label(snapshot, level) for level in _levels_in(policy)),
        *policy.testing.levels,
        "nvidia.com/gpu.clique",
        "topology.kubernetes.io/zone",
    ]
    return [each for each in dict.fromkeys(candidates) if each in present and each != HOSTNAME]


def _levels_in(policy: Policy) -> list[str]:
    named = [policy.scheduling.together, *(each.level for each in policy.budget.levels)]
    return [level for level in dict.fromkeys(named) if level]
