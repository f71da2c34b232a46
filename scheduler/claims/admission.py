"""Whether one node may be claimed, when it is asked for by name."""

from collections.abc import Iterable

from models.cluster.node import Node
from models.document import InputError
from models.history import State
from models.ledger import Ledger, Purpose
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import ClaimRequest
from scheduler.claims.budget import Budget
from scheduler.fleet.gates import OUT_OF_SCOPE, halted, in_scope, repairs_halted, version_refusal
from scheduler.fleet.gpus import in_fleet
from scheduler.fleet.node_state import automation_refusal, awaits_repair
from scheduler.fleet.taints import emptied_by_taint
from scheduler.remediation.triage import repairs_full


def gpu_node(snapshot: Snapshot, policy: Policy, name: str) -> Node:
    if name in snapshot.nodes and in_fleet(snapshot, policy, name):
        return snapshot.nodes[name]
    problem = "is no GPU node in the policy's scope" if name in snapshot.nodes else "does not exist"
    raise InputError(f"node: {name} {problem}")


def request_refusal(policy: Policy, ledger: Ledger, request: ClaimRequest, node: Node) -> str | None:
    """Why a request is refused outright, rather than kept waiting."""
    if any(entry.token == request.token for entry in node.history):
        return "this claim has already been granted and ended"
    if request.version is None:
        return None
    skip = None if node.name in ledger.claims else automation_refusal(node)
    return version_refusal(policy, request.version) or (skip and f"node: {node.name} is {skip}")


def repair_refusal(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node, *, by_person: bool
) -> str | None:
    if reason := repairs_halted(policy, ledger, by_person=by_person) or repairs_full(
        policy, ledger, node.name
    ):
        return reason
    return _not_ours_to_repair(policy, node, by_person=by_person) or claim_refusal(
        snapshot, policy, ledger, node.name, "repair"
    )


def in_line_for_repair(snapshot: Snapshot, policy: Policy, ledger: Ledger, among: Iterable[str]) -> list[str]:
    """The faulty nodes whose repairs wait for nothing but their turn."""
    nodes = () if repairs_halted(policy, ledger) else filter(None, map(snapshot.nodes.get, among))
    return [
        node.name
        for node in nodes
        if node.state == State.FAULTY
        and awaits_repair(node)
        and node.name not in ledger.stalls
        and not _not_ours_to_repair(policy, node, by_person=False)
    ]


def _not_ours_to_repair(policy: Policy, node: Node, *, by_person: bool) -> str | None:
    if node.hold is not None and not by_person:
        return f"held: {node.hold}"
    if not by_person and (tainted := emptied_by_taint(node)):
        return tainted
    return None if in_scope(policy, node) else OUT_OF_SCOPE


def claim_refusal(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: str, purpose: Purpose
) -> str | None:
    if reason := halted(policy, ledger):
        return reason
    if rival := ledger.claims.get(node):
        return f"in use by {rival.owner}"
    return Budget(snapshot, policy, ledger).refusal([node], purpose)
