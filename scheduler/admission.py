"""Whether one node may be claimed, when it is asked for by name."""

from models.cluster.node import Node
from models.document import InputError
from models.ledger import Ledger, Purpose
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.budget import Budget
from scheduler.gpus import fleet
from scheduler.steering import halted


def gpu_node(snapshot: Snapshot, policy: Policy, name: str) -> Node:
    if node := fleet(snapshot, policy).get(name):
        return node
    problem = "is no GPU node in the policy's scope" if name in snapshot.nodes else "does not exist"
    raise InputError(f"node: {name} {problem}")


def claim_obstacle(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: str, purpose: Purpose
) -> str | None:
    if reason := halted(policy, ledger):
        return reason
    if rival := ledger.claims.get(node):
        return f"in use by {rival.owner}"
    return Budget(snapshot, policy, ledger).refusal([node], purpose)
