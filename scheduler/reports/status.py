"""The fleet at a glance."""

from collections import Counter
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.fleet import BudgetUse, ChangedWorkload, FleetStatus, NodeOut
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.budget import Budget
from scheduler.claims.stalls import waits_for
from scheduler.drain.putting_back import marked_workloads, put_back
from scheduler.fleet.gpus import fleet
from scheduler.fleet.node_state import awaits_repair, driver_version, is_parked
from scheduler.fleet.quarantine import quarantine_of

_PATIENCE = timedelta(seconds=10)


def overview(snapshot: Snapshot, policy: Policy, ledger: Ledger, policy_error: str | None) -> FleetStatus:
    nodes, budget = fleet(snapshot, policy), Budget(snapshot, policy, ledger)
    return FleetStatus(
        mode=policy.mode,
        stopped=ledger.stop or None,
        breaker=ledger.breaker,
        policy_error=policy_error,
        nodes=len(nodes),
        budget=BudgetUse(
            max_unavailable=budget.limit,
            unavailable=len(budget.unavailable),
            max_parallel=policy.budget.max_parallel,
            claims=len(ledger.claims),
        ),
        drivers=dict(Counter(driver_version(node, policy) or "unknown" for node in nodes.values())),
        upgrades=sorted(name for name, record in ledger.upgrades.items() if not record.result),
        out_of_service=[
            node_out(snapshot, policy, ledger, snapshot.nodes[name])
            for name in sorted(budget.unavailable & snapshot.nodes.keys())
        ],
        stalled=[
            NodeOut(node=name, state="stalled", since=stall.since, reason=stall.cause)
            for name, stall in sorted(ledger.stalls.items())
        ],
        requests=ledger.requests,
    )


def changed_workloads(snapshot: Snapshot, ledger: Ledger, now: datetime) -> list[ChangedWorkload]:
    return [
        ChangedWorkload(
            workload=item.key,
            change="surged" if due.key == keys.SURGED else "suspended",
            node=due.mark.node,
            since=due.mark.at,
            overdue=due.at is not None and due.at + _PATIENCE < now,
        )
        for item in sorted(marked_workloads(snapshot), key=lambda item: item.key)
        if (due := put_back(snapshot, ledger, item)) and due.undo
    ]


def node_out(snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node) -> NodeOut:
    """For a node that is claimed, cordoned or NotReady."""
    out = _holder(snapshot, policy, ledger, node)
    # Under a claim, the node's reason is what its step waits for.
    out.faults = node.incident.names if node.incident and node.unschedulable else []
    return out


def _holder(snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node) -> NodeOut:
    if claim := ledger.claims.get(node.name):
        state, reason = node.state or "claimed", waits_for(snapshot, policy, ledger, claim, node)
        return NodeOut(node=node.name, state=state, owner=claim.owner, since=claim.since, reason=reason)
    if node.state and is_parked(node):
        since = node.history[-1].at if node.history else None
        if node.incident and awaits_repair(node):
            since = node.incident.since
        owner = node.annotations.get(keys.OWNER)
        out = NodeOut(node=node.name, state=node.state, owner=owner, since=since, reason=node.reason)
        if quarantine := quarantine_of(node):
            out.since, out.ticket = quarantine.since, quarantine.ticket or None
        return out
    if node.unschedulable:
        return NodeOut(node=node.name, state="cordoned", reason="by someone else")
    ready = node.condition("Ready")
    return NodeOut(node=node.name, state="NotReady", since=ready.last_transition_time if ready else None)
