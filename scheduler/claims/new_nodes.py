"""Keeps a node that has just joined closed, until a release has run its benchmarks."""

from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.history import State
from models.ledger import Ledger
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.common.text import stamp
from scheduler.fleet.gpus import gpu_count, in_fleet
from scheduler.fleet.node_state import is_parked
from scheduler.fleet.other_controllers import opt_out
from scheduler.placement.giving_way import has_gpu_work

# A node may take this long to show its GPUs, and a worker to come back.
NEW_FOR = timedelta(hours=1)
HELD_AS_NEW: Index[Node, None] = Index(
    Node, lambda node: node.hold == keys.NEW_NODE_HOLD or None, lambda _: None
)


def closing(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node, since: datetime, now: datetime
) -> NodeChange | None:
    """For a node that joined at `since` or later. It never served, so the budget loses nothing by it."""
    joined = node.created_at and node.created_at >= max(since, now - NEW_FOR)
    known = (
        keys.HISTORY in node.annotations or node.state or node.hold is not None or node.name in ledger.claims
    )
    if not joined or known or node.unschedulable or not in_fleet(snapshot, policy, node.name):
        return None
    if has_gpu_work(snapshot, policy, node.name):
        return None
    labels, annotations = opt_out(node)
    # With a history, even an empty one, it is not closed again after a person has opened it.
    marks = {keys.HISTORY: "[]", keys.CORDONED: "true", keys.SINCE: stamp(now)}
    marks |= dict.fromkeys([keys.HOLD, keys.REASON], keys.NEW_NODE_HOLD)
    return NodeChange(labels | {keys.STATE: State.HELD}, annotations | marks, unschedulable=True)


def is_due_for_release(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> bool:
    """One try is made. A node that never shows a GPU gets it too, and so comes to a person's notice."""
    if node.hold != keys.NEW_NODE_HOLD or node.history or not is_parked(node):
        return False
    overdue = node.created_at is not None and now - node.created_at > NEW_FOR
    return overdue or (node.ready and gpu_count(snapshot, policy, node) > 0)
