"""The pods that cannot start because gpurefit holds, or has closed, the nodes that they would run on."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import State
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Index, Snapshot, itself
from scheduler.common.text import some, stamp
from scheduler.fleet.holders import gpu_use
from scheduler.fleet.node_state import closure_of, has_no_schedule_taint
from scheduler.fleet.requests import may_run_on
from scheduler.placement.capacity import need_of
from scheduler.placement.fit import template_key, waiting_pods
from scheduler.placement.owed_places import has_room_if_open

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
_CLOSED: Index[Node, Node] = Index(Node, lambda node: has_no_schedule_taint(node) or None, itself)


class Hold(NamedTuple):
    nodes: list[str]
    why: str
    """It names no pod, so any tenant may read it."""
    claimed_at: datetime | None
    """Set if all the nodes are being worked on, and so will be back by themselves."""
    closed: bool = False
    """Whether the nodes are in service, and only closed to new work."""

    def __str__(self) -> str:
        if self.closed:
            return f"would run on {some(self.nodes)}, which gpurefit has closed to new work: {self.why}"
        return f"can run only on {some(self.nodes)}, which gpurefit has taken out of service: {self.why}"


def holds(snapshot: Snapshot, ledger: Ledger, policy: Policy | None = None) -> dict[str, Hold]:
    """By the key of the pod. With a policy, closed nodes count too."""
    held = snapshot.find(_HELD, True)
    answers: dict[object, Hold | None] = {}
    found = _kept_out(snapshot, policy, ledger) if policy else {}
    for key, pod in snapshot.find(_CHOOSY, True).items() if held else ():
        # A queue may hold thousands of pods of one template.
        choice = (frozenset((pod.node_selector or {}).items()), pod.node_terms)
        if choice not in answers:
            answers[choice] = _hold(snapshot, ledger, held, pod)
        if hold := answers[choice]:
            found[key] = hold
    return found


def _kept_out(snapshot: Snapshot, policy: Policy, ledger: Ledger) -> dict[str, Hold]:
    """The pods that the scheduler has found no place for, though a closed node has room."""
    # If nothing may idle, a node that a deadline has closed has room only for a moment.
    idles = policy.budget.max_idle_gpus not in (0, "0%")
    closed = {
        name: node for name, node in snapshot.find(_CLOSED, True).items() if idles or not closure_of(node)
    }
    answers: dict[object, Hold | None] = {}
    found = {}
    for pod in waiting_pods(snapshot) if closed else ():
        if not pod.condition("PodScheduled"):
            continue
        if (kind := template_key(pod)) not in answers:
            need = need_of(snapshot, policy, pod, gpu_use(snapshot, policy, pod))
            names = sorted(name for name in closed if has_room_if_open(snapshot, policy, pod, need, name))
            why = some({_why_closed(ledger, closed[name]) for name in names}, 2)
            answers[kind] = Hold(names, why, None, closed=True) if names else None
        if hold := answers[kind]:
            found[pod.key] = hold
    return found


def _why_closed(ledger: Ledger, node: Node) -> str:
    name = next(taint.value or "" for taint in node.taints if taint.key == keys.OUTDATED_TAINT)
    deadline = ledger.upgrades[name].deadline if name in ledger.upgrades else None
    return f"rollout {name} lets the work there run out" + (f", by {stamp(deadline)}" if deadline else "")


def _hold(snapshot: Snapshot, ledger: Ledger, held: Mapping[str, Node], pod: Pod) -> Hold | None:
    def suits(node: Node) -> bool:
        return may_run_on(node, pod.node_selector, pod.node_terms)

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
