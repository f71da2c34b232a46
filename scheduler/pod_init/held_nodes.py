"""The pods that cannot start because gpurefit holds every node that they may run on."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import State
from models.ledger import Ledger
from models.snapshot import Index, Snapshot, itself
from scheduler.common.text import some

_CHOOSY: Index[Pod, Pod] = Index(
    Pod,
    lambda pod: (
        (
            bool(pod.node_selector or pod.node_terms)
            and not (pod.node_name or pod.finished or pod.deleted_at or pod.daemon_set)
        )
        or None
    ),
    itself,
)
_HELD: Index[Node, Node] = Index(Node, lambda node: bool(node.state and node.unschedulable) or None, itself)


class Hold(NamedTuple):
    nodes: list[str]
    why: str
    """It names no pod, so any tenant may read it."""
    claimed_at: datetime | None
    """Set if all the nodes are being worked on, and so will be back by themselves."""

    def __str__(self) -> str:
        return f"can run only on {some(self.nodes)}, which gpurefit has taken out of service: {self.why}"


def holds(snapshot: Snapshot, ledger: Ledger) -> dict[str, Hold]:
    """By the key of the pod."""
    held = snapshot.find(_HELD, True)
    answers: dict[object, Hold | None] = {}
    found = {}
    for key, pod in snapshot.find(_CHOOSY, True).items() if held else ():
        # A queue may hold thousands of pods of one template.
        choice = (frozenset((pod.node_selector or {}).items()), pod.node_terms)
        if choice not in answers:
            answers[choice] = _hold(snapshot, ledger, held, pod)
        if hold := answers[choice]:
            found[key] = hold
    return found


def _hold(snapshot: Snapshot, ledger: Ledger, held: Mapping[str, Node], pod: Pod) -> Hold | None:
    def suits(node: Node) -> bool:
        by_terms = not pod.node_terms or any(term.matches(node) for term in pod.node_terms)
        return node.has_labels(pod.node_selector or {}) and by_terms

    names = sorted(name for name, node in held.items() if suits(node))
    if not names or any(name not in held and suits(node) for name, node in snapshot.nodes.items()):
        return None
    began = [ledger.claims[name].since for name in names if name in ledger.claims]
    why = some({_why(ledger, held[name]) for name in names}, 2)
    return Hold(names, why, max(began) if len(began) == len(names) else None)


def _why(ledger: Ledger, node: Node) -> str:
    faults = f" ({node.incident.summary[:200]})" if node.incident and node.incident.summary else ""
    if claim := ledger.claims.get(node.name):
        return (
            f"rollout {claim.upgrade} is at work"
            if claim.upgrade
            else f"{claim.purpose} is under way{faults}"
        )
    if node.hold and node.state == State.HELD:
        return f"held: {node.hold[:300]}"
    return f"{node.state}{faults}" + (f", and held: {node.hold[:300]}" if node.hold else "")
