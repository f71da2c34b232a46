"""Stopping a node's operands in order, and letting them back."""

from collections.abc import Collection

from models.cluster.node import Node
from models.cluster.pod import DisruptionBudget, Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.drain.pdb import pdbs_guarding
from scheduler.drain.roles import Role, role_of
from scheduler.operators import backend_of
from scheduler.operators.amd import UPGRADE_TAINT
from scheduler.operators.backend import DRIVER_CHANGE, Barrier
from scheduler.operators.nvidia import PAUSED
from scheduler.operators.nvidia_pods import is_imex_daemon


def next_operands(
    snapshot: Snapshot, policy: Policy, node: Node, pods: Collection[Pod] | None = None
) -> tuple[Barrier, list[Pod]]:
    """The next tier to stop, terminating pods included, and the barrier to raise first.

    The DRA driver comes last, because a pod with a claim cannot finish stopping without it.
    Operands that no barrier keeps away are left out: they would come straight back. NVIDIA's IMEX
    daemon is a tier of its own, which leaves by itself and is only waited for.
    """
    backend = backend_of(snapshot, policy, node)
    here = sorted(snapshot.pods_on(node.name) if pods is None else pods, key=lambda pod: pod.key)
    roles = [(pod, role_of(snapshot, policy, pod)) for pod in here]
    first = [pod for pod, role in roles if role is Role.OPERAND and backend.keeps_away(pod)]
    work = (Role.WORKLOAD, Role.RESERVATION, Role.GPU_DAEMON)
    if first or any(pod.claim_keys for pod, role in roles if role in work):
        return backend.barrier(first, dra_driver=False), first
    last = [pod for pod, role in roles if role is Role.DRA_DRIVER and backend.keeps_away(pod)]
    holders = [pod for pod, role in roles if role not in (Role.DRA_DRIVER, Role.FINISHED) and pod.claims]
    if last and (leaving := [pod for pod in holders if pod.deleted_at or is_imex_daemon(pod)]):
        return backend.barrier([], dra_driver=False), leaving
    return backend.barrier(last, dra_driver=True), last


def operand_pdbs(snapshot: Snapshot, policy: Policy, pod: Pod) -> list[DisruptionBudget]:
    """The PDBs that stopping the operand must get past. One that is never stopped has none."""
    pdbs = pdbs_guarding(snapshot, pod)
    node = snapshot.get(Node, pod.node_name) if pdbs else None
    return pdbs if node and backend_of(snapshot, policy, node).keeps_away(pod) else []


def lifted(node: Node) -> Barrier:
    """Undoes any back end's barrier, from the node alone: by now its operator may be gone."""
    # driver-manager appends a mark of its own to ours while it works, and takes that off itself.
    labels = {
        key: "true" if value == PAUSED else value.removeprefix(f"{PAUSED}_")
        for key, value in node.labels.items()
        if value.startswith(PAUSED)
    }
    taints = [DRIVER_CHANGE.key, UPGRADE_TAINT.key] if node.token else [DRIVER_CHANGE.key]
    return Barrier(dict.fromkeys(taints), labels)
