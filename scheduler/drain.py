"""The next step of a drain, from the node's pods as they are now."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from models import keys
from models.cluster.node import Taint
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.blocker import Blocker
from scheduler.disruption_budgets import budget_blocker, budgets_guarding, budgets_of
from scheduler.gpus import gpu_use
from scheduler.roles import Role, role_of, rule_blocker
from scheduler.wording import stamp

__all__ = ["Blocker", "DrainStep", "budgets_of", "next_drain_step", "operands_on", "operands_to_stop"]

_DRIVER_CHANGE = Taint(key=keys.DRIVER_CHANGE_TAINT, effect="NoSchedule")


@dataclass(frozen=True)
class DrainStep:
    evict: list[Pod] = field(default_factory=list)
    """To evict now. Whether a PodDisruptionBudget allows it is left to the API server."""
    notify: list[Pod] = field(default_factory=list)
    """To be asked for a checkpoint."""
    blockers: list[Blocker] = field(default_factory=list)
    remaining: list[Pod] = field(default_factory=list)
    """Workloads that must still go, terminating ones included. Without any, the node is drained."""
    wake_at: datetime | None = None
    """When the answer changes by time alone."""


def next_drain_step(
    snapshot: Snapshot,
    policy: Policy,
    node: str,
    now: datetime,
    *,
    pods: Collection[Pod] | None = None,
    evict_after: datetime | None = None,
) -> DrainStep:
    """`pods` replaces the snapshot's pods of the node. Until `evict_after`, GPU work may run on."""
    by_role = _by_role(snapshot, policy, node, pods)
    workloads, reservations = by_role[Role.WORKLOAD], by_role[Role.RESERVATION]
    remaining = workloads + reservations
    live = [pod for pod in workloads if not pod.deleted_at]
    blockers = [
        blocker
        for pod in live
        if (
            blocker := rule_blocker(policy, pod)
            or budget_blocker(snapshot, policy, pod, budgets_guarding(snapshot, pod))
        )
    ]
    if evict_after and now < evict_after:
        working = [pod for pod in live if gpu_use(snapshot, policy, pod)]
        if working:
            runs = [
                Blocker(p.key, f"{p.key} may run until {stamp(evict_after)}", until=evict_after)
                for p in working
            ]
            return DrainStep(blockers=runs, remaining=remaining, wake_at=evict_after)
    if any(blocker.lasting for blocker in blockers):
        return DrainStep(blockers=blockers, remaining=remaining)
    evict = live if workloads else [pod for pod in reservations if not pod.deleted_at]
    return DrainStep(evict=evict, blockers=blockers, remaining=remaining)


def operands_on(
    snapshot: Snapshot, policy: Policy, node: str, *, pods: Collection[Pod] | None = None
) -> list[Pod]:
    """The node's DaemonSet pods that use the driver: those the policy names, and any that hold a GPU."""
    by_role = _by_role(snapshot, policy, node, pods)
    return by_role[Role.OPERAND] + by_role[Role.DRA_DRIVER]


def operands_to_stop(
    snapshot: Snapshot, policy: Policy, node: str, *, pods: Collection[Pod] | None = None
) -> list[Pod]:
    """The next tier of operands, terminating ones included.

    The DRA driver comes last, because a pod with a claim cannot finish stopping without it.
    Pods that tolerate the driver-change taint are left out: they would come straight back.
    """
    by_role = _by_role(snapshot, policy, node, pods)
    if operands := [pod for pod in by_role[Role.OPERAND] if not pod.tolerates(_DRIVER_CHANGE)]:
        return operands
    if any(pod.claim_keys for pod in by_role[Role.WORKLOAD] + by_role[Role.RESERVATION]):
        return []
    return [pod for pod in by_role[Role.DRA_DRIVER] if not pod.tolerates(_DRIVER_CHANGE)]


def _by_role(
    snapshot: Snapshot, policy: Policy, node: str, pods: Collection[Pod] | None
) -> dict[Role, list[Pod]]:
    by_role: dict[Role, list[Pod]] = {role: [] for role in Role}
    for pod in sorted(snapshot.pods_on(node) if pods is None else pods, key=lambda pod: pod.key):
        by_role[role_of(snapshot, policy, pod)].append(pod)
    return by_role
