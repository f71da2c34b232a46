"""The versions that nodes have, beside those that a rollout or an operator's object names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from models.cluster.node import Node
from models.goal import DRIVER
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeSpec
from scheduler.common.text import counted, some
from scheduler.fleet.versions import is_older, version_of
from scheduler.operators import backend_of

UNKNOWN = "unknown"


def present_versions(
    snapshot: Snapshot, policy: Policy, spec: UpgradeSpec, nodes: Collection[Node]
) -> dict[str, dict[str, int]]:
    """For each thing that the spec changes, how many nodes have which version."""
    return {
        name: dict(Counter(_present(snapshot, policy, node, name) or UNKNOWN for node in nodes).most_common())
        for name in spec.goal.versions
    }


def downgrades(
    snapshot: Snapshot, policy: Policy, spec: UpgradeSpec, nodes: Collection[Node]
) -> Iterator[str]:
    for name, wanted in spec.goal.versions.items():
        by_version = defaultdict(list)
        for node in nodes:
            by_version[_present(snapshot, policy, node, name)].append(node.name)
        for version, names in by_version.items():
            if version and is_older(wanted, version):
                where = f"{counted(len(names), 'node')}: {some(names)}"
                yield f"this is a downgrade of {name} from {version} to {wanted} on {where}"


def _present(snapshot: Snapshot, policy: Policy, node: Node, name: str) -> str | None:
    known = version_of(policy, node, name)
    return known or (backend_of(snapshot, policy, node).reported_version() if name == DRIVER else None)
