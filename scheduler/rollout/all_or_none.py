"""A drain takes all its nodes or none."""

from collections.abc import Mapping

from models import keys
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeStatus
from scheduler.claims.membership import members
from scheduler.common.text import some
from scheduler.fleet.node_state import is_kept
from scheduler.rollout.ending import ABORTED
from scheduler.rollout.state import NodesByProgress, Rollout


def hold_back(snapshot: Snapshot, ledger: Ledger, nodes: NodesByProgress) -> Mapping[str, str]:
    """If a node cannot be had, gives the waiting ones that as their reason, and returns them.

    They are blocked, unless all that is missing is in our own hands and so will come back.
    """
    missing = nodes["failed"] | nodes["skipped"] | nodes["blocked"]
    if not missing:
        return {}
    reason = "the drain takes all or none, and cannot take {}: {}".format(*min(missing.items()))
    held_back = nodes["waiting"] = dict.fromkeys(nodes["waiting"], reason)
    if not all(name in ledger.claims or is_kept(snapshot.nodes[name]) for name in missing):
        nodes["blocked"], nodes["waiting"] = nodes["blocked"] | held_back, {}
    return held_back


def reason_to_give_up(snapshot: Snapshot, rollout: Rollout) -> str | None:
    """Why a drain must return the nodes that it has, because it cannot have them all."""
    record, nodes = rollout.record, rollout.nodes
    if record.spec.action != "drain" or record.rolling_back or rollout.phase == "completed":
        return None
    if not (nodes["active"] or held_by(snapshot, record)):
        return None
    missing = nodes["failed"] or (record.result and (nodes["skipped"] | nodes["blocked"]))
    return ABORTED if record.aborted else "{} {}".format(*min(missing.items())) if missing else None


def held_by(snapshot: Snapshot, record: UpgradeRecord) -> set[str]:
    hold = keys.drain_hold(record.spec.name)
    nodes = snapshot.nodes.values() if record.spec.action == "drain" else ()
    return {node.name for node in nodes if node.hold == hold and node.unschedulable}


def result_now(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> UpgradeStatus | None:
    """People switch machines off on a drain's word, so it is `completed` only while its nodes are out."""
    result = record.result
    if not (result and result.phase == "completed" and record.spec.action == "drain"):
        return result
    back = [
        name for name, node in members(snapshot, policy, ledger, record).items() if not node.unschedulable
    ]
    if not back:
        return result
    reason = f"it no longer holds {some(back)}; `gpurefit rollout retry {record.spec.name}` drains again"
    counts = result.counts | {"done": max(result.counts["done"] - len(back), 0), "skipped": len(back)}
    return result.model_copy(update={"phase": "incomplete", "reason": reason, "counts": counts})
