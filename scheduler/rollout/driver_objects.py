"""Keeps the operators' driver objects at an upgrade's version, and notices when someone else moves one."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from models.cluster.node import Node
from models.cluster.operators import ClusterPolicy, DeviceConfig, DriverObject, NvidiaDriver
from models.goal import Goal
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import Target, UpgradeRecord
from scheduler.operators import backend_of
from scheduler.operators.preflight import (
    awaited_build,
    backend_findings,
    driver_objects,
    gitops_owner,
    goal_objections,
    objections,
)
from scheduler.rollout.progress import changeable
from scheduler.rollout.targets import target_version

_KINDS: tuple[type[DriverObject], ...] = (ClusterPolicy, NvidiaDriver, DeviceConfig)


@dataclass
class VersionChanges:
    targets: dict[str, Target]
    """As the upgrade's record should now have them."""
    refusal: str | None = None
    """Why the upgrade must pause."""
    changes: list[tuple[DriverObject, str]] = field(default_factory=list)
    """Versions that we are to set before a node starts."""
    awaited: str | None = None
    """What someone else is to set."""
    stranded: dict[str, str] = field(default_factory=dict)
    """Nodes that need another version than the one their object can have, with the reason."""

    @property
    def reached(self) -> bool:
        return not (self.changes or self.awaited)


def version_changes(
    snapshot: Snapshot, policy: Policy, record: UpgradeRecord, ledger: Ledger | None = None
) -> VersionChanges:
    versions = VersionChanges(dict(record.targets))
    driver = record.spec.version
    nodes = changeable(snapshot, policy, ledger or Ledger(), record)
    if driver is None:
        releasing = record.rolling_back and record.spec.action == "drain"
        found = [] if releasing else goal_objections(snapshot, policy, nodes, record.spec.goal)
        versions.refusal = str(found[0]) if found else None
        return versions
    wanted = _wanted_back(snapshot, policy, record, nodes, versions) if record.rolling_back else None
    if wanted is None:
        wanted = [(item, driver) for item in driver_objects(snapshot, policy, nodes, driver).values()]
    for item, version in wanted:
        target = versions.targets.get(item.title) or Target(before=item.version)
        if item.version == version and target.reached is None:
            target = Target(before=target.before, reached=version, generation=item.generation)
        elif item.version != version and (tool := gitops_owner(policy, item)):
            versions.awaited = f"waiting for {tool} to set {item.version_path} of {item.title} to {version}"
        elif item.version != version:
            versions.changes.append((item, version))
        versions.targets[item.title] = target
        versions.awaited = versions.awaited or awaited_build(snapshot, policy, nodes, version)
    against = objections(snapshot, policy, nodes, None if record.rolling_back else driver)
    versions.refusal = _moved(snapshot, record) or (str(against[0]) if against else None)
    return versions


def _moved(snapshot: Snapshot, record: UpgradeRecord) -> str | None:
    for item in (item for kind in _KINDS for item in snapshot.all(kind).values()):
        target = record.targets.get(item.title)
        # By generation, because another worker's cache may have been ahead of this one.
        if target and target.reached not in (None, item.version) and item.generation > target.generation:
            return (
                f"someone changed {item.title} from driver {target.reached} to {item.version}; "
                f"resume to go on to {target.reached}, or abort"
            )
    return None


def _wanted_back(
    snapshot: Snapshot,
    policy: Policy,
    record: UpgradeRecord,
    nodes: dict[str, Node],
    versions: VersionChanges,
) -> list[tuple[DriverObject, str]]:
    """Each object goes back to what most of its nodes had, or if none was changed to what it had itself."""
    objects: dict[str, DriverObject] = {}
    wishes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, node in nodes.items():
        version = (target_version(node, record) or Goal()).driver
        if item := backend_findings(snapshot, policy, name, version or record.spec.version).driver_object:
            if version:
                wishes[item.title][name] = version
            # Of a pair, the one that was to get the nodes may keep its new version.
            if version or not backend_of(snapshot, policy, node).rolls_back_one_node:
                objects[item.title] = item
    wanted = []
    for title, item in objects.items():
        before = record.targets[title].before if title in record.targets else item.version
        counts = Counter(sorted(wishes[title].values()))
        version = counts.most_common(1)[0][0] if counts else before
        wanted.append((item, version))
        versions.stranded |= {
            name: f"it had {wish}, but {title} can name only {version}"
            for name, wish in wishes[title].items()
            if wish != version
        }
    return wanted
