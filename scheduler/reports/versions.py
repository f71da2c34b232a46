"""The versions that nodes have, beside those that a rollout or an operator's object names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from models.cluster.node import Node
from models.fleet import Drift
from models.goal import DRIVER
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeSpec
from scheduler.common.text import counted, some
from scheduler.fleet.gpus import fleet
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


def drift(snapshot: Snapshot, policy: Policy, ledger: Ledger) -> list[Drift]:
    """The nodes whose driver is not the one that their object names, while no upgrade is at work on that."""
    running = {title for record in ledger.upgrades.values() if not record.result for title in record.targets}
    found: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, node in sorted(fleet(snapshot, policy).items()):
        backend = backend_of(snapshot, policy, node)
        if (target := backend.named_by) and target.version and target.title not in running:
            known = [*filter(None, [backend.reported_version(), version_of(policy, node, DRIVER)])]
            if known and target.version not in known:
                found[target.title, target.version][name] = known[0]
    return [
        Drift(driver_object=title, version=version, nodes=nodes) for (title, version), nodes in found.items()
    ]


def drift_in_words(each: Drift) -> str:
    versions = some({*each.nodes.values()})
    return f"{each.driver_object} names {each.version}, but {versions} is on {some(each.nodes)}"


def _present(snapshot: Snapshot, policy: Policy, node: Node, name: str) -> str | None:
    known = version_of(policy, node, name)
    return known or (backend_of(snapshot, policy, node).reported_version() if name == DRIVER else None)
