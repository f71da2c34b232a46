"""The whole decision of a drain at one moment: which pods go, in what way, and what is left."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.marks import read_mark
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.drain.blocker import Blocker, first_end, in_force, with_notices_merged
from scheduler.drain.comeback import Returns
from scheduler.drain.faulty import binding, with_faulty_node_limits
from scheduler.drain.filters import blockers_of
from scheduler.drain.operands import next_operands
from scheduler.drain.pdb import pdb_blocker, pdbs_guarding, pdbs_of
from scheduler.drain.removal import Removal, Way, by_drain, drain_grace_seconds
from scheduler.drain.roles import Role, role_of
from scheduler.drain.step import DrainStep, next_drain_step
from scheduler.drain.stops import Method, Stop
from scheduler.drain.surge import Surge
from scheduler.operators import backend_of
from scheduler.operators.backend import Barrier
from scheduler.operators.nvidia_pods import is_imex_daemon
from scheduler.workloads.lineage import workload_of


class Refusal(NamedTuple):
    """The API server's no to a removal."""

    by_pdb: bool
    message: str = ""


@dataclass
class DrainState:
    """What the cluster does not show: what this drain is for, and what it has been answered."""

    stop_operands: bool = True
    repair: bool = False
    evict_after: datetime | None = None
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """By UID, the pods whose latest removal was refused."""
    returns: Returns = field(default_factory=Returns)
    unchangeable: dict[str, str] = field(default_factory=dict)
    """By UID, why a job could not be suspended, or a Deployment surged."""
    removed: set[str] = field(default_factory=set)
    """The UIDs of the pods whose removal was accepted."""

    def answered(self, removal: Removal, refusal: Refusal | None) -> None:
        if refusal:
            self.refusals[removal.pod.uid] = refusal
        else:
            self.refusals.pop(removal.pod.uid, None)
            self.returns.evicted(removal.pod)
            self.removed.add(removal.pod.uid)


@dataclass(frozen=True)
class Verdict:
    """It is carried out in this order: the barrier, the notices, the surges, the stops, the removals."""

    barrier: Barrier = field(default_factory=Barrier)
    notify: list[Pod] = field(default_factory=list)
    """To be asked for a checkpoint."""
    removals: list[Removal] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    remaining: list[Pod] = field(default_factory=list)
    """What this stage of the drain waits for, terminating pods included."""
    of_operands: bool = False
    """The work has gone, and this stage stops the operands."""
    wake_at: datetime | None = None
    """When the verdict changes by time alone."""
    stops: list[Stop] = field(default_factory=list)
    """How each job goes. The pods of those that are evicted are among `removals`."""
    surges: list[Surge] = field(default_factory=list)

    @property
    def drained(self) -> bool:
        return not (self.remaining or self.blockers)

    @property
    def suspensions(self) -> list[Stop]:
        """The stops that are carried out on a workload rather than on its pods."""
        return [stop for stop in self.stops if stop.method in (Method.SUSPEND, Method.END)]

    @property
    def needs_only_the_kubelet(self) -> bool:
        """Every eviction of work has been accepted, and nothing forbids stopping the operands."""
        return not self.blockers and (self.of_operands or all(pod.deleted_at for pod in self.remaining))

    def waiting_for(self, state: DrainState) -> str | None:
        """What is left, in words for the node's owner. None if the node is drained."""
        if self.drained:
            return None
        reasons = {
            each.pod.key: f"{each.pod.key}: {refusal.message}"
            for each in self.removals
            if (refusal := state.refusals.get(each.pod.uid))
        }
        reasons |= {blocker.pod: blocker.reason for blocker in reversed(with_notices_merged(self.blockers))}
        if reasons:
            return first_few([reason for _, reason in sorted(reasons.items())])
        pods = first_few(sorted(pod.key for pod in self.remaining))
        return f"waiting for {'operand ' if self.of_operands else ''}{pods} to stop"

    def is_blocked(self, state: DrainState) -> bool:
        return bool(self.blockers) or any(each.pod.uid in state.refusals for each in self.removals)

    def only_gives_notice(self, state: DrainState) -> bool:
        """Whether all that holds it up is time that the work was promised, which calls for nobody."""
        refused = any(each.pod.uid in state.refusals for each in self.removals)
        return not refused and all(each.notice for each in self.blockers)


def judge_drain(
    snapshot: Snapshot,
    policy: Policy,
    node: Node,
    now: datetime,
    state: DrainState,
    *,
    pods: Collection[Pod] | None = None,
) -> Verdict:
    """What to do now to empty the node. Ask again on every change, and at `wake_at`.

    `pods` replaces the snapshot's pods of the node. `state` remembers the pods that it is shown.
    """
    here = snapshot.pods_on(node.name) if pods is None else pods
    workloads = [pod for pod in here if role_of(snapshot, policy, pod) is Role.WORKLOAD]
    state.returns.see(snapshot, workloads)
    step = next_drain_step(
        snapshot,
        policy,
        node.name,
        now,
        pods=pods,
        evict_after=state.evict_after,
        stop_operands=state.stop_operands,
        repair=state.repair,
        known=state.returns.blockers(workloads),
        refused=state.unchangeable.get,
    )
    if step.remaining or step.blockers:
        return _on_work(snapshot, policy, node, step)
    if gap := state.returns.gap(now):
        return Verdict(blockers=[gap], wake_at=gap.until)
    if not state.stop_operands:
        return _on_work(snapshot, policy, node, step)
    tidying = [by_drain(policy, pod, Way.EVICT) for pod in step.evict]
    return _on_operands(snapshot, policy, node, now, pods, tidying, repair=state.repair)


def _on_work(snapshot: Snapshot, policy: Policy, node: Node, step: DrainStep) -> Verdict:
    barrier = Barrier()
    # A DaemonSet tolerates the cordon, so only a taint keeps its pod from coming straight back.
    if any(pod.daemon_set and not pod.finished for pod in step.evict):
        taint = backend_of(snapshot, policy, node).taint
        barrier = Barrier({taint.key: taint})
    removals = [
        by_drain(policy, pod, Way.EVICT) for pod in step.evict + _slow_to_stop(snapshot, policy, step)
    ]
    return Verdict(
        barrier,
        step.notify,
        removals,
        step.blockers,
        step.remaining,
        False,
        step.wake_at,
        step.stops,
        step.surges,
    )


def _slow_to_stop(snapshot: Snapshot, policy: Policy, step: DrainStep) -> list[Pod]:
    """A suspended job's pods are deleted with their own grace period, which an eviction shortens."""
    if (longest := drain_grace_seconds(policy)) is None:
        return []
    slow = (pod for pod in step.remaining if pod.deletion_grace_seconds > longest)
    return [
        pod
        for pod in slow
        if (switch := workload_of(snapshot, pod).switch) and read_mark(switch, keys.SUSPENDED)
    ]


def _on_operands(
    snapshot: Snapshot,
    policy: Policy,
    node: Node,
    now: datetime,
    pods: Collection[Pod] | None,
    tidying: list[Removal],
    *,
    repair: bool,
) -> Verdict:
    barrier, tier = next_operands(snapshot, policy, node, pods)
    live = [pod for pod in tier if not (pod.deleted_at or is_imex_daemon(pod))]
    # A repair has moved the work off the faulty node without asking the operands, and asks them now.
    standing = [
        each for pod in live for each in blockers_of(snapshot, policy, pod, role_of(snapshot, policy, pod))
    ]
    standing = binding(policy, standing, repair=repair)
    if blockers := in_force(standing, now, policy.scheduling.longest_protection):
        return Verdict(blockers=blockers, remaining=tier, of_operands=True, wake_at=first_end(blockers))
    guarded = [(pod, pdbs) for pod in live if (pdbs := pdbs_guarding(snapshot, pod))]
    refused = [each for pod, pdbs in guarded if (each := pdb_blocker(snapshot, policy, pod, pdbs))]
    removals = [by_drain(policy, pod, Way.EVICT) for pod, _ in guarded]
    if refused:
        # Under the barrier's labels, the DaemonSet's controller would delete the pod past its PDB.
        barrier = Barrier(barrier.taints)
    else:
        evicted = {pod.uid for pod, _ in guarded}
        removals += [by_drain(policy, pod, Way.DELETE) for pod in live if pod.uid not in evicted]
    return Verdict(barrier, [], removals + tidying, refused, tier, of_operands=True)


def force_at_timeout(
    snapshot: Snapshot, policy: Policy, verdict: Verdict, state: DrainState
) -> list[Removal]:
    """The pods to delete when the time is up, once the verdict has been carried out. Without any, it fails.

    Force overrides PodDisruptionBudgets and nothing else, and only where that would let the drain go on.
    """
    if not (with_faulty_node_limits(policy) if state.repair else policy).drain.force_after_timeout:
        return []
    remaining = {pod.uid for pod in verdict.remaining}
    asked = [each.pod for each in verdict.removals if each.way is Way.EVICT and each.pod.uid in remaining]
    refused = [pod for pod in asked if pod.uid in state.refusals]
    asked_keys = {pod.key for pod in asked}
    if any(blocker.pod not in asked_keys for blocker in verdict.blockers):
        return []
    if not all(state.refusals[pod.uid].by_pdb for pod in refused):
        return []
    return [by_drain(policy, pod, Way.FORCE) for pod in refused if pdbs_guarding(snapshot, pod)]


def refusal_of(snapshot: Snapshot, removal: Removal, answer: str, *, by_pdb: bool) -> Refusal:
    if by_pdb and (pdbs := pdbs_of(snapshot, removal.pod)):
        return Refusal(by_pdb, f"PodDisruptionBudget {pdbs[0].key} refuses its eviction")
    return Refusal(by_pdb, f"{'eviction' if removal.way is Way.EVICT else 'deletion'} refused: {answer}")


def first_few(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
