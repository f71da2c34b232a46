"""Pods that a cordon does not keep away, and that would be back on the node before its reboot."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from models.cluster.base import Requirement
from models.cluster.node import Node
from models.cluster.owners import Job, PodOwner, ReplicaSet, StatefulSet
from models.cluster.pod import Pod
from models.node_change import CORDON
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.drain.blocker import Blocker
from scheduler.fleet.holders import gpu_use
from scheduler.fleet.requests import may_run_on
from scheduler.fleet.taints import foreign_taints
from scheduler.fleet.topology import HOSTNAME
from scheduler.operators import backend_of

# One replacement may have been placed by a scheduler that had not yet seen the cordon.
_MOST_RETURNS = 1
# A StatefulSet makes the next pod only when the last has gone, so for a moment the node looks empty.
_REPLACEMENT_GAP = timedelta(seconds=5)
_NAMING_A_NODE: dict[str, Index[PodOwner, str]] = {
    model.__name__: Index(model, lambda owner: owner.template_node or None, lambda owner: owner.uid)
    for model in (Job, ReplicaSet, StatefulSet)
}


def may_come_back(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether the workload's controller could put its replacement on the same node, cordon or not."""
    if pod.controller is None or pod.mirror or pod.daemon_set:
        return False
    return _names_its_node(snapshot, pod) or ignores_cordon(snapshot, pod, pod.node_name)


def workload_comeback(snapshot: Snapshot, policy: Policy, pod: Pod) -> Blocker | None:
    node = snapshot.get(Node, pod.node_name) if may_come_back(snapshot, pod) else None
    # A changed node has no other work to lose, and would be quarantined if we did not try.
    if node is None or node.changed:
        return None
    if _names_its_node(snapshot, pod):
        reason = "would come straight back, as its template sets spec.nodeName; its owner must use a selector"
    elif _is_pinned(pod):
        reason = (
            "tolerates the cordon and can run on no other node, so it would come straight back; "
            "its owner must narrow its tolerations"
        )
    elif policy.drain.cordon_tolerant_pods == "block":
        reason = (
            "tolerates the cordon, so it could come straight back; "
            "narrow its tolerations, or set drain.cordonTolerantPods: evict to try it"
        )
    else:
        return None
    return Blocker(pod.key, f"{pod.key} {reason}", lasting=True)


def _names_its_node(snapshot: Snapshot, pod: Pod) -> bool:
    owner = pod.controller
    index = _NAMING_A_NODE.get(owner.kind) if owner else None
    return bool(owner and index and owner.uid in snapshot.find(index, pod.node_name).values())


def arrival_blocker(snapshot: Snapshot, pod: Pod, node: str) -> Blocker | None:
    """The blocker for a pod that waits for this node, and would start in the room that a drain makes."""
    if not ignores_cordon(snapshot, pod, node):
        return None
    reason = "waits for this node and tolerates the cordon, so it would start there during the drain"
    return Blocker(pod.key, f"{pod.key} {reason}; its owner must narrow its tolerations", lasting=True)


def ignores_cordon(snapshot: Snapshot, pod: Pod, name: str) -> bool:
    """Whether the scheduler could put a pod like this on the node while it is cordoned."""
    node = snapshot.get(Node, name) if pod.tolerates(CORDON) else None
    return (
        node is not None
        and may_run_on(node, pod.node_selector, pod.node_terms)
        and all(map(pod.tolerates, foreign_taints(node)))
    )


def _is_pinned(pod: Pod) -> bool:
    def names_one_node(each: Requirement) -> bool:
        return each.key in (HOSTNAME, "metadata.name") and each.operator == "In" and len(each.values) == 1

    if HOSTNAME in (pod.node_selector or {}):
        return True
    terms = pod.node_terms
    return len(terms) == 1 and any(map(names_one_node, terms[0].match_expressions + terms[0].match_fields))


def daemon_comeback(snapshot: Snapshot, policy: Policy, pod: Pod) -> Blocker | None:
    """The blocker for a DaemonSet's pod that holds GPUs. One that only watches them may run on."""
    use = gpu_use(snapshot, policy, pod)
    node = snapshot.get(Node, pod.node_name) if use and use.gpus else None
    if node is None or not pod.tolerates(taint := backend_of(snapshot, policy, node).taint):
        return None
    reason = (
        f"{pod.key} holds GPUs, and DaemonSet {pod.daemon_set} tolerates the taint {taint.key}, "
        "so nothing keeps it off the node; its owner must narrow its tolerations"
    )
    return Blocker(pod.key, reason, lasting=True)


class Returns:
    """One drain's memory of its evictions, which catches the comebacks that nobody could foresee."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}
        self._evicted: defaultdict[str, int] = defaultdict(int)
        self._expected: str | None = None
        self._gone_at: datetime | None = None

    def see(self, snapshot: Snapshot, pods: Iterable[Pod]) -> None:
        """A pod is one generation after the latest of its controller's pods that had been evicted."""
        for pod in pods:
            if pod.controller:
                self._seen.setdefault(pod.uid, self._evicted[pod.controller.uid])
                if may_come_back(snapshot, pod):
                    self._expected, self._gone_at = pod.key, None

    def gap(self, now: datetime) -> Blocker | None:
        """The blocker for a node that is empty, but perhaps only between a pod and its replacement."""
        self._gone_at = self._gone_at or now
        until = self._gone_at + _REPLACEMENT_GAP
        if self._expected is None or now >= until:
            return None
        return Blocker(self._expected, f"waiting to see whether {self._expected} comes back", until=until)

    def evicted(self, pod: Pod) -> None:
        if pod.controller and pod.uid in self._seen:
            owner = pod.controller.uid
            self._evicted[owner] = max(self._evicted[owner], self._seen[pod.uid] + 1)

    def blockers(self, pods: Iterable[Pod]) -> list[Blocker]:
        return [
            Blocker(
                pod.key,
                f"{pod.key} is back: {owner.kind} {owner.name} puts a pod on the node after each eviction",
                lasting=True,
            )
            for pod in pods
            if (owner := pod.controller) and self._seen.get(pod.uid, 0) > _MOST_RETURNS and not pod.deleted_at
        ]
