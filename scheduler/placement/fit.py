"""Whether a pod would fit on one node, and which pods wait for a node."""

from collections.abc import Iterator

from models.cluster.node import Node
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.fleet.requests import may_run_on
from scheduler.placement.capacity import Need, NodeCapacity

_LIFTED_ON_RETURN = (
    "gpurefit/",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
)


def waiting_pods(snapshot: Snapshot) -> Iterator[Pod]:
    """Those that the scheduler may bind now."""
    return (pod for pod in snapshot.pods_on("") if not (pod.gates or pod.finished or pod.deleted_at))


def template_key(pod: Pod) -> tuple[object, ...]:
    """Pods of one template share these parts, so that thousands in a queue are judged as one."""
    return id(pod.containers), id(pod.node_terms), id(pod.tolerations), *(pod.node_selector or {}).items()


def fits(pod: Pod, need: Need, capacity: NodeCapacity | None) -> bool:
    return capacity is not None and not (
        capacity.lacks(need) or mismatch(pod, pod.node_selector or {}, capacity.node)
    )


def mismatch(pod: Pod, selector: dict[str, str], node: Node) -> str | None:
    if not may_run_on(node, selector, pod.node_terms):
        return "do not match its selector"
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not pod.tolerates(taint):
            return "have a taint that it does not tolerate"
    return None


def without_our_taints(node: Node) -> Node:
    """The node as it will be when we give it back."""
    kept = tuple(taint for taint in node.taints if not taint.key.startswith(_LIFTED_ON_RETURN))
    return node.model_copy(update={"taints": kept})
