"""The pods that closing a node to new work must not keep out."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from models import keys
from models.cluster.node import Node, Taint
from models.cluster.operators import DaemonSet
from models.cluster.owners import Job
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.drain.victims import work_on
from scheduler.fleet.holders import gpu_use
from scheduler.fleet.requests import may_run_on
from scheduler.fleet.taints import foreign_taints
from scheduler.gangs import gang_of
from scheduler.placement.capacity import Need, NodeCapacity, capacity_in_service, capacity_of, need_of
from scheduler.placement.fit import fits, template_key, waiting_pods, without_our_taints
from scheduler.workloads.lineage import workload_of

# A controller makes a workload's first pods within this time.
_FIRST_PODS = timedelta(seconds=5)
_CLOSED = Taint(key=keys.OUTDATED_TAINT, effect="NoSchedule")


class _Waiting(NamedTuple):
    pod: Pod
    need: Need
    replaces: bool
    has_gpus: bool


def owed_to_replacements(snapshot: Snapshot, policy: Policy, nodes: Collection[str]) -> dict[str, str]:
    """By node, a waiting pod that has room there, and that is no new work."""
    owed = {}
    for (pod, need, replaces, has_gpus), _ in _waiting(snapshot, policy, None):
        for name in nodes if replaces and has_gpus else ():
            if name not in owed and has_room_if_open(snapshot, policy, pod, need, name):
                owed[name] = pod.key
    for name, pinned in zip(nodes, _pinned.each(snapshot, policy, nodes), strict=True):
        owed |= {name: pinned} if pinned else {}
    return owed


def owed_one_each(snapshot: Snapshot, policy: Policy, nodes: Collection[str]) -> set[str]:
    """The first of `nodes` that suit: one for each preemptor, and one for each kind of GPU-less pod."""
    owed: set[str] = set()
    for (pod, need, _, has_gpus), count in _waiting(snapshot, policy, None):
        priority = pod.priority or 0
        if not has_gpus:
            roomy = (each for each in nodes if has_room_if_open(snapshot, policy, pod, need, each))
            owed.update(islice(roomy, 1))
        elif pod.preemption_policy != "Never":
            lesser = (
                each
                for each in nodes
                if each not in owed and _least_priority(snapshot, policy, each) < priority
            )
            roomy = (
                each for each in lesser if fits(pod, need, _as_if_open(snapshot, policy, each, priority))
            )
            owed.update([*islice(roomy, count)])
    return owed


@remembered
def lacks_a_daemon(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    """A DaemonSet makes no pod for a node whose taint it does not tolerate, so no pod shows that it waits."""
    node = snapshot.get(Node, name)
    pods = (pod for pod in snapshot.pods_on(name) if not (pod.finished or pod.deleted_at))
    present = {f"{pod.namespace}/{pod.daemon_set}" for pod in pods}
    return node is not None and any(
        key not in present and _belongs_on(each, node) and not _tolerates(each, [_CLOSED])
        for key, each in snapshot.all(DaemonSet).items()
    )


def _belongs_on(daemons: DaemonSet, node: Node) -> bool:
    selected = may_run_on(node, daemons.node_selector, daemons.node_terms)
    return selected and _tolerates(daemons, foreign_taints(node))


def _tolerates(daemons: DaemonSet, taints: Iterable[Taint]) -> bool:
    return all(any(each.tolerates(taint) for each in daemons.tolerations) for taint in taints)


@remembered
def _waiting(snapshot: Snapshot, policy: Policy, _: None) -> list[tuple[_Waiting, int]]:
    """One of each kind of pod that has no node, with how many there are."""
    kinds: dict[object, _Waiting] = {}
    counts: Counter[object] = Counter()
    for pod in waiting_pods(snapshot):
        if pod.namespace == keys.NAMESPACE:
            continue
        replaces = _is_replacement(snapshot, policy, pod)
        counts[kind := (replaces, pod.priority, pod.preemption_policy, template_key(pod))] += 1
        if kind not in kinds:
            use = gpu_use(snapshot, policy, pod)
            kinds[kind] = _Waiting(pod, need_of(snapshot, policy, pod, use), replaces, use is not None)
    return [
        (each, counts[kind])
        for kind, each in kinds.items()
        if each.has_gpus or _is_stuck(snapshot, policy, each)
    ]


def has_room_if_open(snapshot: Snapshot, policy: Policy, pod: Pod, need: Need, node: str) -> bool:
    return fits(pod, need, _as_if_open(snapshot, policy, node, None))


def _is_stuck(snapshot: Snapshot, policy: Policy, waiting: _Waiting) -> bool:
    """A pod without GPUs would fit on every closed node, and usually on others too."""
    capacities = capacity_of.each(snapshot, policy, snapshot.nodes.keys())
    return not any(fits(waiting.pod, waiting.need, each) for each in capacities)


def _is_replacement(snapshot: Snapshot, policy: Policy, pod: Pod) -> bool:
    gang = gang_of(snapshot, policy, pod)
    if gang and gang.nodes:
        return True
    owner = next(iter(workload_of(snapshot, pod).owners), None)
    began = owner.started_at if isinstance(owner, Job) else owner and owner.created_at
    if isinstance(owner, Job) and (owner.failed or owner.uncounted):
        return True
    # The pod that follows one which succeeded is new work.
    if isinstance(owner, Job) and owner.succeeded:
        return False
    return bool(began and pod.created_at and pod.created_at > began + _FIRST_PODS)


@remembered
def _pinned(snapshot: Snapshot, policy: Policy, name: str) -> str | None:
    for victim in work_on(snapshot, policy, name).pinned:
        pod, need = victim.pod, need_of(snapshot, policy, victim.pod, victim.use)
        # One that is nominated has preempted there, and waits for its victims to go.
        if pod.nominated_node or has_room_if_open(snapshot, policy, pod, need, name):
            return pod.key
    return None


@remembered
def _as_if_open(snapshot: Snapshot, policy: Policy, name: str, priority: int | None) -> NodeCapacity | None:
    """With a priority, also as if the pods below it had been preempted."""
    node, pods = snapshot.get(Node, name), snapshot.pods_on(name)
    staying = [pod for pod in pods if priority is None or (pod.priority or 0) >= priority]
    return capacity_in_service(snapshot, policy, without_our_taints(node), staying) if node else None


@remembered
def _least_priority(snapshot: Snapshot, policy: Policy, name: str) -> float:
    work = (victim.pod for victim in work_on(snapshot, policy, name).victims if victim.use)
    return min((pod.priority or 0 for pod in work), default=float("inf"))
