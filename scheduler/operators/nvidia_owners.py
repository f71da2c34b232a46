"""Which of NVIDIA's driver objects a node belongs to, and where the operator has yet to agree."""

from collections.abc import Iterator
from functools import cache

from models.cluster.node import Node
from models.cluster.operators import ClusterPolicy, NvidiaDriver
from models.snapshot import Index, Snapshot
from scheduler.common.text import some
from scheduler.operators import nvidia_pods as pods
from scheduler.operators.backend import Objection

OWNER = "nvidia.com/gpu-operator.driver.owner"

Owner = ClusterPolicy | NvidiaDriver
_Selectors = tuple[tuple[str, frozenset[tuple[str, str]]], ...]


def owner_of(snapshot: Snapshot, node: Node) -> Owner | None:
    if node.labels.get(f"{pods.DEPLOY}driver") != "true":
        return None
    cluster_policy = cluster_policy_of(snapshot)
    if cluster_policy and not cluster_policy.delegates:
        return cluster_policy if cluster_policy.enabled else None
    # By selector: the owner label is absent before v26.7, and lags behind a move between a pair.
    matching = [each for each in _with_selectors(snapshot) if node.has_labels(each.node_selector)]
    named = [each for each in matching if each.name == node.labels.get(OWNER)]
    defaults = [each for each in snapshot.all(NvidiaDriver).values() if each.is_default]
    return next(iter(named or matching or defaults), None)


def cluster_policy_of(snapshot: Snapshot) -> ClusterPolicy | None:
    return min(snapshot.all(ClusterPolicy).values(), key=lambda each: str(each.created_at), default=None)


def is_being_changed(node: Node) -> bool:
    """We have drained it, so its driver pod may come and go."""
    return node.changed and node.unschedulable


def conflicts(snapshot: Snapshot) -> Iterator[Objection]:
    """One such node, in the spec or not, stops the operator from giving any node another owner."""
    for rivals, names in _disputed(snapshot, "conflict").items():
        yield Objection(
            f"NVIDIADrivers {' and '.join(rivals)} select the same node ({some(names)}), "
            "which stops the operator from assigning any",
            "make their nodeSelectors disjoint",
        )


def pending_moves(snapshot: Snapshot) -> Iterator[Objection]:
    """The operator makes them all at once: when any driver object changes, or any driver pod starts."""
    for (present, selecting), names in _disputed(snapshot, "move").items():
        # An orphan has no DaemonSet to remove it.
        if exposed := [
            name
            for name in names
            if any(pod.daemon_set for pod in pods.driver_pods(snapshot, snapshot.nodes[name]))
        ]:
            yield Objection(
                f"NVIDIADriver {selecting} selects {some(exposed)}, whose label {OWNER} still names "
                f"{present}, so any change would make the operator replace their driver pods undrained",
                f"take off the labels by which {selecting} selects them, and then move one node at a time: "
                f"`gpurefit node drain`, set those labels and {OWNER}={selecting}, `gpurefit node release`",
            )


def _with_selectors(snapshot: Snapshot) -> list[NvidiaDriver]:
    drivers = sorted(snapshot.all(NvidiaDriver).items())
    return [each for _, each in drivers if not (each.is_default or each.deleted_at)]


def _disputed(snapshot: Snapshot, kind: str) -> dict[tuple[str, ...], list[str]]:
    """The names of the nodes, by the names of the objects concerned."""
    selectors = tuple(
        (each.name, frozenset(each.node_selector.items())) for each in _with_selectors(snapshot)
    )
    default = next((each.name for each in snapshot.all(NvidiaDriver).values() if each.is_default), None)
    found: dict[tuple[str, ...], list[str]] = {}
    for name, objects in sorted(snapshot.find(_disputes(selectors, default), kind).items()):
        found.setdefault(objects, []).append(name)
    return found


@cache
def _disputes(selectors: _Selectors, default: str | None) -> Index[Node, tuple[str, ...]]:
    """An index, so that no node's findings depend on the labels of all the others."""

    def dispute(node: Node) -> tuple[str | None, tuple[str, ...]]:
        if "true" not in map(node.labels.get, ("nvidia.com/gpu.present", f"{pods.DEPLOY}driver")):
            return None, ()
        selecting = tuple(name for name, selector in selectors if selector <= node.labels.items())
        if len(selecting) > 1:
            return "conflict", selecting
        present, due = node.labels.get(OWNER), selecting[0] if selecting else default
        if present and due and present != due and not is_being_changed(node):
            return "move", (present, due)
        return None, ()

    return Index(Node, lambda node: dispute(node)[0], lambda node: dispute(node)[1])
