"""Whose a node's taints are: ours, a passing condition's, a pool's, or a person's."""

from models import keys
from models.cluster.node import Node, Taint

_OURS = (keys.DRIVER_CHANGE_TAINT, keys.OUTDATED_TAINT, "amd-gpu-driver-upgrade")
# Kubernetes and node agents set these while the node is down or starting, and lift them by themselves.
_PASSING_PREFIXES = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_PASSING_SUFFIXES = ("/agent-not-ready", "karpenter.sh/unregistered")
_SET_BY_HAND = "node.kubernetes.io/out-of-service"


def foreign_taints(node: Node) -> tuple[Taint, ...]:
    """Those that keep new pods away, and that will still be there when we are done."""
    return tuple(
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and taint.key not in _OURS and not _is_passing(taint.key)
    )


def _is_passing(key: str) -> bool:
    return key != _SET_BY_HAND and (key.startswith(_PASSING_PREFIXES) or key.endswith(_PASSING_SUFFIXES))


def emptied_by_taint(node: Node) -> str | None:
    """Why the node counts as cordoned by someone else, though it is schedulable.

    A pool's standing taint is told by its key, which is also one of the node's labels or resources.
    """
    for taint in foreign_taints(node) if node.taints else ():
        if taint.effect == "NoExecute" and taint.key not in node.labels and taint.key not in node.capacity:
            return f"tainted {spelt(taint)} by someone else"
    return None


def spelt(taint: Taint) -> str:
    """Writes a taint as `kubectl taint` takes it."""
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"
