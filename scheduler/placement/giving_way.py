"""Whether real work has, or waits for, a node that a test would use."""

from models.cluster.node import Node
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.drain.roles import Role, is_task_pod, role_of
from scheduler.fleet.holders import gpu_holders, gpu_use
from scheduler.placement.capacity import Need, capacity_in_service, need_of
from scheduler.placement.fit import fits, template_key, waiting_pods, without_our_taints


def has_gpu_work(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    roles = (role_of(snapshot, policy, pod) for pod in gpu_holders(snapshot, policy, name))
    return any(role in (Role.WORKLOAD, Role.GPU_DAEMON, Role.RESERVATION) for role in roles)


@remembered
def wanted_by_work(snapshot: Snapshot, policy: Policy, name: str) -> str | None:
    node = snapshot.get(Node, name)
    if node is None:
        return None
    if has_gpu_work(snapshot, policy, name):
        return "its GPUs are in use"
    if not (waiting := _waiting(snapshot, policy, None)):
        return None
    others = [pod for pod in snapshot.pods_on(name) if not is_task_pod(pod)]
    capacity = capacity_in_service(snapshot, policy, without_our_taints(node), others)
    for pod, need in waiting:
        if fits(pod, need, capacity):
            return f"{pod.key} waits for GPUs, and would fit on it"
    return None


@remembered
def _waiting(snapshot: Snapshot, policy: Policy, _: None) -> list[tuple[Pod, Need]]:
    """One of each kind of pod that asks for GPUs and has no node."""
    kinds: dict[object, tuple[Pod, Need]] = {}
    for pod in waiting_pods(snapshot):
        kind = template_key(pod)
        if kind not in kinds and not is_task_pod(pod) and (use := gpu_use(snapshot, policy, pod)):
            kinds[kind] = pod, need_of(snapshot, policy, pod, use)
    return list(kinds.values())
