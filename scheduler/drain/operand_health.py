"""Operands that are broken already, or that could not return, so that no change of ours is blamed."""

from models.cluster.node import Node, Taint
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.drain.blocker import Blocker
from scheduler.fleet.taints import foreign_taints, spelt
from scheduler.operators import backend_of, nvidia_pods
from scheduler.operators.amd import UPGRADE_TAINT
from scheduler.operators.backend import DRIVER_CHANGE

_STARTING = ("", "ContainerCreating", "PodInitializing")
# Only the taints are kept, so that no other change to a node disturbs what is remembered of its pods.
_TAINTS: Index[Node, tuple[Taint, ...]] = Index(Node, lambda node: node.name, foreign_taints)


def unready_reason(pod: Pod) -> str | None:
    """The kubelet's word for why the pod is not ready, unless it is only starting."""
    if pod.has("Ready"):
        return None
    statuses = pod.init_statuses + pod.statuses
    for status in statuses:
        if status.waiting_reason not in _STARTING:
            return status.waiting_reason
    # Between two waits, a container that keeps crashing shows only its exit.
    return "CrashLoopBackOff" if any(each.restart_count and each.exit_code for each in statuses) else None


def stranding_taint(snapshot: Snapshot, pod: Pod) -> Taint | None:
    """A taint that came after the pod, and that would keep its replacement off the node."""
    for taint in snapshot.find(_TAINTS, pod.node_name).get(pod.node_name, ()):
        if not pod.tolerates(taint):
            return taint
    return None


def stranded_blocker(snapshot: Snapshot, _: Policy, pod: Pod) -> Blocker | None:
    if (taint := stranding_taint(snapshot, pod)) is None:
        return None
    maker = f"DaemonSet {pod.daemon_set}" if pod.daemon_set else "its NVIDIADriver"
    reason = (
        f"{pod.key} could not return once stopped, as it does not tolerate the taint {spelt(taint)}; "
        f"remove the taint, or let {maker} tolerate it"
    )
    return Blocker(pod.key, reason, lasting=True)


def stranded_driver_blocker(snapshot: Snapshot, policy: Policy, pod: Pod) -> Blocker | None:
    """NVIDIA's driver pod outlasts the drain, but a driver change replaces it."""
    return stranded_blocker(snapshot, policy, pod) if nvidia_pods.is_driver_pod(pod) else None


def broken_blocker(snapshot: Snapshot, policy: Policy, pod: Pod) -> Blocker | None:
    """It holds a node back from a rollout, but stops no drain: another driver may be what cures it."""
    trouble = unready_reason(pod) if policy.drain.broken_operands == "block" else None
    node = snapshot.get(Node, pod.node_name) if trouble else None
    if node is None or node.changed:
        return None
    reason = (
        f"operand {pod.key} is broken already ({trouble}); "
        "mend or delete its DaemonSet, or set drain.brokenOperands: ignore"
    )
    return Blocker(pod.key, reason, lasting=True, waived_for="rollback")


def operand_warnings(snapshot: Snapshot, policy: Policy, pod: Pod) -> list[str]:
    """They name the DaemonSet and not the pod, so that a fleet's are few."""
    problems = []
    if not pod.has("Ready"):
        problems.append("is not ready already; where that is so, validation will not wait for it")
    if pod.tolerates(DRIVER_CHANGE) or pod.tolerates(UPGRADE_TAINT):
        node = snapshot.get(Node, pod.node_name)
        if node and not backend_of(snapshot, policy, node).keeps_away(pod):
            problems.append("tolerates the taint that keeps operands away, so it runs until the reboot")
    return [f"operand {pod.namespace}/{pod.daemon_set} {problem}" for problem in problems]
