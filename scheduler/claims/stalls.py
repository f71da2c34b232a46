"""Work that makes no progress: what it waits for, and when a stall is over."""

from datetime import datetime

from models import keys
from models.cluster.node import Node, Taint
from models.cluster.pod import Pod
from models.history import State
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.membership import members
from scheduler.drain.roles import is_task_pod
from scheduler.fleet.gates import claim_halted, repairs_enforced
from scheduler.fleet.node_state import awaits_repair
from scheduler.remediation.health import due_faults

REFUSED = "the API server refuses a write: "
TRIAL = NodeChange(
    labels={keys.STATE: State.CORDONED},
    annotations={keys.REASON: "a dry run"},
    taints={keys.OUTDATED_TAINT: Taint(key=keys.OUTDATED_TAINT, value="dry-run", effect="PreferNoSchedule")},
    unschedulable=True,
)
"""For dry runs only. It touches each part of a node that the engine writes."""


def waits_for(snapshot: Snapshot, policy: Policy, ledger: Ledger, claim: Claim, node: Node) -> str:
    """What holds up a claim. It is empty for a step that is simply at work, which the node's state names."""
    if stall := ledger.stalls.get(node.name):
        return stall.cause
    before_cordon = "" if node.token == claim.token else _preparation(snapshot, node)
    return claim_halted(policy, ledger, claim) or node.reason or before_cordon


def _preparation(snapshot: Snapshot, node: Node) -> str:
    for pod in snapshot.pods_on(node.name):
        if pod.namespace == keys.NAMESPACE and pod.labels.get(keys.TASK) == "prepare" and not pod.finished:
            return (
                f"it is being prepared; `kubectl -n {pod.namespace} logs {pod.name}` shows what it waits for"
            )
    return "it is being prepared, or no worker has taken it up"


def stall_shown(node: Node, cause: str, token: str | None) -> NodeChange | None:
    """The reason for a quarantine, a hold or another claim's wait is not written over."""
    return (
        NodeChange(annotations={keys.REASON: cause})
        if node.token == token and (token or not node.state)
        else None
    )


def stall_unshown(ledger: Ledger, node: Node) -> NodeChange | None:
    over = node.reason.startswith(REFUSED) and not node.state and node.name not in ledger.stalls
    return NodeChange(annotations={keys.REASON: None}) if over else None


def leftover_tasks(snapshot: Snapshot, ledger: Ledger) -> list[Pod]:
    """Our pods on stalled nodes that nobody holds: a release could not delete them."""
    return [
        pod
        for name in ledger.stalls.keys() - ledger.claims.keys()
        for pod in snapshot.pods_on(name)
        if is_task_pod(pod) and "job-name" not in pod.labels
    ]


def moot_stalls(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> set[str]:
    """The stalled nodes to which nothing wants to write any more."""
    upgrading: set[str] = set()
    for record in ledger.upgrades.values():
        if ledger.stalls and not record.result:
            upgrading |= members(snapshot, policy, ledger, record).keys()

    def is_wanted(node: Node) -> bool:
        faulty = repairs_enforced(policy) and bool(due_faults(snapshot, policy, node, now))
        to_tidy = node.tainted(keys.OUTDATED_TAINT) or bool(node.state and not node.unschedulable)
        return node.name in upgrading or faulty or to_tidy or awaits_repair(node)

    def stands(name: str, token: str | None) -> bool:
        if token:
            return ledger.holds(name, token)
        return name in snapshot.nodes and is_wanted(snapshot.nodes[name])

    return {name for name, stall in ledger.stalls.items() if not stands(name, stall.token)}
