"""What the back ends of a set of nodes have against a driver change, for `start`, `plan` and `doctor`."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from models.cluster.node import Node
from models.cluster.operators import DriverObject
from models.plan import BackendNote
from models.policy import Policy
from models.policy.host import BackendName, Vendor
from models.snapshot import Snapshot
from scheduler.gpus import vendor_of
from scheduler.memo import remembered
from scheduler.operators import backend_of
from scheduler.operators.backend import Objection
from scheduler.wording import some

_GITOPS_MARKS = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
}


class Outlook(NamedTuple):
    """For one node and one version."""

    home: DriverObject | None
    objections: tuple[Objection, ...]
    vendor: Vendor | None


@remembered
def outlook(snapshot: Snapshot, policy: Policy, name: str, version: str | None) -> Outlook:
    node = snapshot.get(Node, name)
    if node is None:
        return Outlook(None, (), None)
    backend = backend_of(snapshot, policy, node)
    home = backend.home(version) if version else None
    vendor = vendor_of(snapshot, node) if backend.name == "host" else backend.name
    return Outlook(home, tuple(backend.objections(version)), vendor)


def objections(
    snapshot: Snapshot, policy: Policy, nodes: Collection[str], version: str | None
) -> list[Objection]:
    """Each once, with the nodes that it concerns."""
    found: defaultdict[Objection, list[str]] = defaultdict(list)
    outlooks = dict(zip(nodes, outlook.each(snapshot, policy, nodes, version), strict=True))
    for name, each in outlooks.items():
        for objection in each.objections:
            found[objection].append(name)
    vendors = {each.vendor for each in outlooks.values()} - {None}
    if len(vendors) > 1 and any(each.home for each in outlooks.values()):
        mixed = Objection(
            f"they have AMD GPUs and others NVIDIA's, and {version} cannot be the driver of both",
            "give each vendor an upgrade with a nodeSelector of its own",
        )
        found[mixed] = [name for name, each in outlooks.items() if each.vendor == "amd"]
    return [Objection(f"{some(names)}: {each.problem}", each.remedy) for each, names in found.items()]


def homes(
    snapshot: Snapshot, policy: Policy, nodes: Collection[str], version: str
) -> dict[str, DriverObject]:
    """By title, the objects that must name the version."""
    found = {id(each.home): each.home for each in outlook.each(snapshot, policy, nodes, version)}.values()
    return {home.title: home for home in found if home}


def keeper(policy: Policy, target: DriverObject) -> str | None:
    """Who sets the object's version, if we do not."""
    if policy.driver.version_set_by == "gpurefit":
        return None
    marks = target.labels | target.annotations
    tool = next((tool for mark, tool in _GITOPS_MARKS.items() if mark in marks), None)
    return tool or ("Git" if policy.driver.version_set_by == "git" else None)


def node_obstacle(snapshot: Snapshot, policy: Policy, node: Node, version: str) -> str | None:
    """Why this node cannot get the version now."""
    backend = backend_of(snapshot, policy, node)
    if objection := next(backend.objections(version), None):
        return str(objection)
    home = backend.home(version)
    if home and home.version != version:
        return f"{home.title} names driver {home.version}, not {version}"
    return None


def describe(snapshot: Snapshot, policy: Policy, nodes: Collection[Node], version: str) -> list[BackendNote]:
    groups: defaultdict[tuple[BackendName, str | None], list[Node]] = defaultdict(list)
    for node in nodes:
        backend = backend_of(snapshot, policy, node)
        home = backend.home(version)
        groups[backend.name, home.title if home else None].append(node)
    return [_note(snapshot, policy, groups[key], version) for key in sorted(groups, key=str)]


def _note(snapshot: Snapshot, policy: Policy, nodes: list[Node], version: str) -> BackendNote:
    backends = [backend_of(snapshot, policy, node) for node in nodes]
    first, home = backends[0], backends[0].home(version)
    limits = list(dict.fromkeys(limit for backend in backends for limit in backend.limits(version)))
    if home and not first.rolls_back_one_node:
        others = snapshot.nodes.keys() - {node.name for node in nodes}
        if sharing := [name for name in others if home.title in homes(snapshot, policy, [name], version)]:
            limits.append(f"{home.title} also sets the version of {some(sharing)}, which the spec leaves out")
    if home and home.version != version and (tool := keeper(policy, home)):
        limits.append(f"{tool} keeps {home.title}: no node starts until its {home.version_path} is {version}")
    return BackendNote(
        name=first.name,
        driver_object=home.title if home else None,
        nodes=len(nodes),
        reboots=first.reboots,
        rolls_back_one_node=first.rolls_back_one_node,
        limits=limits,
    )
