"""What the back ends of a set of nodes have against a driver change, for `start`, `plan` and `doctor`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from models.cluster.node import Node
from models.cluster.operators import ClusterPolicy, DeviceConfig, DriverObject, NvidiaDriver
from models.goal import DRAIN, TEST, Goal
from models.plan import BackendNote
from models.policy import Policy
from models.policy.host import BackendName, Vendor
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.common.text import some
from scheduler.fleet.gpus import vendor_of
from scheduler.fleet.other_controllers import gitops_tool
from scheduler.operators import backend_of
from scheduler.operators.backend import Objection
from scheduler.operators.helm import helm_advice


class BackendFindings(NamedTuple):
    """For one node and one version."""

    driver_object: DriverObject | None
    objections: tuple[Objection, ...]
    vendor: Vendor | None
    awaited_build: str | None = None


@remembered
def backend_findings(snapshot: Snapshot, policy: Policy, name: str, version: str | None) -> BackendFindings:
    node = snapshot.get(Node, name)
    if node is None:
        return BackendFindings(None, (), None)
    backend = backend_of(snapshot, policy, node)
    target = backend.driver_object(version) if version else None
    vendor = vendor_of(snapshot, node) if backend.name == "host" else backend.name
    build = backend.awaited_build(version) if version else None
    return BackendFindings(target, tuple(backend.objections(version)), vendor, build)


def objections(
    snapshot: Snapshot, policy: Policy, nodes: Collection[str], version: str | None
) -> list[Objection]:
    """Each once, with the nodes that it concerns."""
    findings = dict(zip(nodes, backend_findings.each(snapshot, policy, nodes, version), strict=True))
    found = [(name, each.objections) for name, each in findings.items()]
    vendors = {each.vendor for each in findings.values()} - {None}
    if len(vendors) > 1 and any(each.driver_object for each in findings.values()):
        mixed = Objection(
            f"they have AMD GPUs and others NVIDIA's, and {version} cannot be the driver of both",
            "give each vendor an upgrade with a nodeSelector of its own",
        )
        found += [(name, (mixed,)) for name, each in findings.items() if each.vendor == "amd"]
    return _grouped(found)


def goal_objections(
    snapshot: Snapshot, policy: Policy, nodes: Collection[str], goal: Goal
) -> list[Objection]:
    """A goal without a driver still cordons nodes. Unless it is a drain or a test, it may reboot them."""
    if goal.driver:
        return objections(snapshot, policy, nodes, goal.driver)
    return _grouped(
        zip(nodes, _against_the_work.each(snapshot, policy, nodes, goal in (DRAIN, TEST)), strict=True)
    )


@remembered
def _against_the_work(
    snapshot: Snapshot, policy: Policy, name: str, only_cordon: bool
) -> tuple[Objection, ...]:
    node = snapshot.get(Node, name)
    assert node
    backend = backend_of(snapshot, policy, node)
    return tuple(backend.cordon_objections() if only_cordon else backend.reboot_objections())


def _grouped(by_node: Iterable[tuple[str, Iterable[Objection]]]) -> list[Objection]:
    found: defaultdict[Objection, list[str]] = defaultdict(list)
    for name, against in by_node:
        for objection in against:
            found[objection].append(name)
    return [Objection(f"{some(names)}: {each.problem}", each.remedy) for each, names in found.items()]


def driver_objects(
    snapshot: Snapshot, policy: Policy, nodes: Collection[str], version: str
) -> dict[str, DriverObject]:
    """By title, the objects that must name the version."""
    found = {
        id(each.driver_object): each.driver_object
        for each in backend_findings.each(snapshot, policy, nodes, version)
    }.values()
    return {target.title: target for target in found if target}


def awaited_build(snapshot: Snapshot, policy: Policy, nodes: Collection[str], version: str) -> str | None:
    findings = backend_findings.each(snapshot, policy, nodes, version)
    return next((each.awaited_build for each in findings if each.awaited_build), None)


def gitops_owner(policy: Policy, target: DriverObject) -> str | None:
    """Who sets the object's version, if we do not."""
    if policy.driver.version_set_by == "gpurefit":
        return None
    return gitops_tool(target) or ("Git" if policy.driver.version_set_by == "git" else None)


def helm_reminders(snapshot: Snapshot, policy: Policy, titles: Collection[str]) -> list[str]:
    """For the end of an upgrade, which has kept the objects with these titles."""
    kinds: tuple[type[DriverObject], ...] = (ClusterPolicy, NvidiaDriver, DeviceConfig)
    targets = [each for kind in kinds for each in snapshot.all(kind).values() if each.title in titles]
    return [advice for each in targets if (advice := _helm_reminder(policy, each, each.version))]


def _helm_reminder(policy: Policy, target: DriverObject, version: str) -> str | None:
    return None if gitops_owner(policy, target) else helm_advice(target, target.version_path, version)


def node_refusal(snapshot: Snapshot, policy: Policy, node: Node, version: str) -> str | None:
    """Why this node cannot get the version now."""
    backend = backend_of(snapshot, policy, node)
    if objection := next(backend.objections(version), None):
        return str(objection)
    target = backend.driver_object(version)
    if target and target.version != version:
        return f"{target.title} names driver {target.version}, not {version}"
    return backend.awaited_build(version)


def describe(snapshot: Snapshot, policy: Policy, nodes: Collection[Node], version: str) -> list[BackendNote]:
    groups: defaultdict[tuple[BackendName, str | None], list[Node]] = defaultdict(list)
    for node in nodes:
        backend = backend_of(snapshot, policy, node)
        target = backend.driver_object(version)
        groups[backend.name, target.title if target else None].append(node)
    return [_note(snapshot, policy, groups[key], version) for key in sorted(groups, key=str)]


def _note(snapshot: Snapshot, policy: Policy, nodes: list[Node], version: str) -> BackendNote:
    backends = [backend_of(snapshot, policy, node) for node in nodes]
    first, target = backends[0], backends[0].driver_object(version)
    limits = list(dict.fromkeys(limit for backend in backends for limit in backend.limits(version)))
    if target and not first.rolls_back_one_node:
        others = snapshot.nodes.keys() - {node.name for node in nodes}
        if sharing := [
            name for name in others if target.title in driver_objects(snapshot, policy, [name], version)
        ]:
            limits.append(
                f"{target.title} also sets the version of {some(sharing)}, which the spec leaves out"
            )
    if target and target.version != version and (tool := gitops_owner(policy, target)):
        limits.append(
            f"{tool} keeps {target.title}: no node starts until its {target.version_path} is {version}"
        )
    if target and target.version != version and (advice := _helm_reminder(policy, target, version)):
        limits.append(advice)
    return BackendNote(
        name=first.name,
        driver_object=target.title if target else None,
        nodes=len(nodes),
        reboots=first.reboots,
        rolls_back_one_node=first.rolls_back_one_node,
        limits=limits,
    )
