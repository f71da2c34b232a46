"""Which waiting nodes a deadline closes to new work, so that a queue cannot refill them as they empty.

A closed node stays in service and takes no place in the budget. Its price is its free GPUs.
"""

from collections.abc import Collection, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Index, Snapshot
from models.upgrade import Idle, UpgradeRecord
from models.values import share_of
from scheduler.common.memo import remembered
from scheduler.fleet.gpus import fleet
from scheduler.fleet.node_state import Closure, closure_of, has_no_schedule_taint
from scheduler.operators import backend_of
from scheduler.placement.owed_places import lacks_a_daemon, owed_one_each, owed_to_replacements
from scheduler.placement.prospects import prospect_of
from scheduler.rollout.queue import CandidateQueue

# A closed node gives way only to one that is this many times the better bargain, so that taints do not flap.
_STICKINESS = 4
# A canary needs one node to empty, and the rest would only be opened again for its soak.
_FOR_EACH_CANARY = 16
CLOSURES: Index[Node, Closure | None] = Index(Node, lambda node: closure_of(node) and True, closure_of)


class Closing(NamedTuple):
    nodes: frozenset[str] = frozenset()
    idle_gpus: float = 0
    wake_at: datetime | None = None


def may_close(policy: Policy, record: UpgradeRecord, now: datetime) -> bool:
    """A drain closes its nodes by `upgrade.closeAhead`, and a test waits for none."""
    ahead = record.deadline is not None and now < record.deadline
    return ahead and policy.upgrade.steer and record.spec.action in ("upgrade", "reboot")


def most_idle_gpus(snapshot: Snapshot, policy: Policy) -> int:
    share = policy.budget.max_idle_gpus
    nodes = fleet(snapshot, policy).keys() if isinstance(share, str) else ()
    return share_of(share, int(sum(each.gpus for each in prospect_of.each(snapshot, policy, nodes))))


def rest_after_reopening(policy: Policy) -> timedelta:
    return policy.upgrade.node_duration / 6


def idle_after(idle: Idle | None, gpus: float, now: datetime) -> Idle | None:
    """It changes only when the number of idle GPUs does, since each change is a write to the ledger."""
    if gpus == (idle.gpus if idle else 0):
        return idle
    hours = idle.gpu_hours_at(now) if idle else 0
    return Idle(gpus=gpus, since=now, gpu_hours=hours, most=max(gpus, idle.most if idle else 0))


def close(
    queue: CandidateQueue, waiting: Collection[str], starting: Set[str], canaries: int | None
) -> Closing:
    """`waiting` are the nodes that it may close. Those of `starting` stay closed until they are cordoned."""
    snapshot, policy, name, now = queue.snapshot, queue.policy, queue.record.spec.name, queue.now
    if not may_close(policy, queue.record, now):
        return Closing()
    closures = {node: each for node, each in snapshot.find(CLOSURES, True).items() if each}
    ours = {node for node, each in closures.items() if each.closed and each.rollout == name}
    theirs = [node for node, each in closures.items() if each.closed and each.rollout != name]
    cap = most_idle_gpus(snapshot, policy)
    room = cap - sum(each.free for each in prospect_of.each(snapshot, policy, theirs))
    rests = {
        node: each.since + rest_after_reopening(policy) for node, each in closures.items() if not each.closed
    }

    # 1. Leave out the nodes that cost too much, and those that were reopened a moment ago or in vain.
    prospects = {
        node: prospect
        for node, prospect in zip(waiting, prospect_of.each(snapshot, policy, waiting), strict=True)
        if prospect.free <= max(room, 0)
        and (node not in rests or (rests[node] <= now and prospect.most_free <= cap))
        and (node in ours or _takes_the_taint(snapshot, policy, node))
    }

    # 2. Leave out those that a pod is owed. A preemptor gets a node that is open anyway, if there is one.
    owed = set(owed_to_replacements(snapshot, policy, prospects.keys()))
    by_preference = sorted(waiting, key=lambda node: (node in prospects, node in ours, node))
    owed |= owed_one_each(snapshot, policy, by_preference)
    names = [node for node in prospects.keys() - owed if not lacks_a_daemon(snapshot, policy, node)]

    # 3. Take the best bargains that fit: the fewest free GPUs for the best chance of emptying in time.
    moment, by = now.timestamp(), queue.evictions_due(canary=canaries is not None).timestamp()

    def price(node: str) -> tuple[float, bool, float, str]:
        chance = max(prospects[node].chance(moment, by), 1e-9)
        return (
            prospects[node].free / chance / (_STICKINESS if node in ours else 1),
            node not in ours,
            -chance,
            node,
        )

    closed, idle = [], 0.0
    for node in sorted(names, key=price):
        if idle + prospects[node].free <= max(room, 0):
            closed.append(node)
            idle += prospects[node].free
        if canaries is not None and len(closed) >= _FOR_EACH_CANARY * canaries:
            break
    wake_at = min((time for node, time in rests.items() if time > now and node in waiting), default=None)
    return Closing(frozenset(closed) | (ours & starting), idle, wake_at)


@remembered
def _takes_the_taint(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    node = snapshot.get(Node, name)
    if node is None or node.unschedulable or has_no_schedule_taint(node):
        return False
    return backend_of(snapshot, policy, node).bears_closing
