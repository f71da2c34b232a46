"""`node list`: one row for each GPU node."""

from datetime import datetime

from models.cluster.node import Node
from models.fleet import IN_SERVICE, Health, NodeRow
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.times import EARLIEST
from scheduler.claims.budget_labels import with_lost_labels
from scheduler.common.collector import collector_paused
from scheduler.common.memo import remembered
from scheduler.fleet.gpus import fleet
from scheduler.fleet.holders import gpus_in_use
from scheduler.fleet.inventory import physical_gpus
from scheduler.fleet.node_state import driver_version, has_no_schedule_taint
from scheduler.fleet.pools import pool_of
from scheduler.fleet.topology import racks
from scheduler.operators import backend_of
from scheduler.remediation.health import is_expected, node_faults
from scheduler.reports.status import node_out
from scheduler.rollout.assessment import assess
from scheduler.rollout.progress import has_work_for, node_progress


@collector_paused()
def list_nodes(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> list[NodeRow]:
    """By name. A second call works out again only the nodes that have changed."""
    nodes = fleet(snapshot, policy)
    rack_of = {
        name: rack for rack, names in racks(snapshot, policy, nodes.values()).items() for name in names
    }
    requests = {each.node: (owner, each) for owner, each in ledger.requests.items()}
    rollouts, rows = _next_rollouts(snapshot, policy, ledger, now), []
    for plain in _as_if_in_service.each(snapshot, policy, sorted(nodes)):
        node = nodes[plain.node]
        row = plain.model_copy(
            update={"rack": rack_of[node.name] or None, "rollout": rollouts.get(node.name)}
        )
        if node.name in ledger.claims or node.unschedulable or not node.ready:
            row = row.model_copy(update=dict(node_out(snapshot, policy, ledger, node)))
        elif node.name in requests:
            owner, request = requests[node.name]
            row.since, row.reason = request.since, f"{owner} waits: {request.cause}"
        if row.faults or node.changed or may_be_faulty(snapshot, policy, node.name):
            row.faults = list(dict.fromkeys(row.faults + _faults(snapshot, policy, node, now)))
            row.health = _health(node, row.faults)
        rows.append(row)
    return rows


@remembered
def may_be_faulty(snapshot: Snapshot, policy: Policy, name: str) -> bool:
    """Time only ends faults, so a node that has none at the earliest moment has none now."""
    node = snapshot.get(Node, name)
    return bool(node and node_faults(snapshot, policy, node, EARLIEST))


@remembered
def _as_if_in_service(snapshot: Snapshot, policy: Policy, name: str) -> NodeRow:
    node = snapshot.get(Node, name)
    assert node
    return NodeRow(
        node=name,
        pool=pool_of(policy, with_lost_labels(node) if node.unschedulable else node),
        state=IN_SERVICE,
        driver=driver_version(node, policy) or backend_of(snapshot, policy, node).reported_version(),
        gpus=physical_gpus(snapshot, policy, node),
        gpus_in_use=round(gpus_in_use(snapshot, policy, snapshot.pods_on(name)), 2),
        closed=has_no_schedule_taint(node),
    )


def _faults(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[str]:
    """Without those that our own work on the node causes."""
    found = node_faults(snapshot, policy, node, now)
    return [each.name for each in found if not (node.token and is_expected(policy, each))]


def _health(node: Node, faults: list[str]) -> Health:
    if set(faults) - {"NotReady"}:
        return "faulty"
    if node.changed and (node.token or node.ready):
        return "unvalidated"
    return "healthy" if node.ready else "not-ready"


def _next_rollouts(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> dict[str, str]:
    found: dict[str, str] = {}
    running = (record for record in ledger.upgrades.values() if not (record.result or record.aborted))
    for record in sorted(running, key=lambda record: (record.due_at, record.spec.name), reverse=True):
        if record.spec.action == "test":
            # Only the results so far say which nodes a test still wants.
            tested = assess(snapshot, policy, ledger, record, now).nodes
            wanted = [*tested["waiting"], *tested["blocked"]]
        else:
            wanted = [
                name
                for name, (kind, _) in node_progress(snapshot, policy, ledger, record).items()
                if kind in ("pending", "blocked")
                or (
                    kind == "skipped"
                    and name in ledger.claims
                    and has_work_for(snapshot, policy, ledger, record, snapshot.nodes[name])
                )
            ]
        found |= dict.fromkeys(wanted, record.spec.name)
    return found
