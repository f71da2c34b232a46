"""Turns an assessment into the ledger that a worker should store."""

from collections.abc import Callable
from datetime import datetime

from models import keys
from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.rollout.assessment import assess
from scheduler.rollout.closing import idle_after
from scheduler.rollout.retention import pruned
from scheduler.rollout.state import Rollout
from scheduler.rollout.targets import target_version


def advanced(
    snapshot: Snapshot, ledger: Ledger, rollout: Rollout, now: datetime, new_token: Callable[[], str]
) -> Ledger:
    """The ledger with the upgrade's record as it now is, and a claim for each node that starts."""
    record, claims = rollout.record, {}
    for start in rollout.start:
        group = new_token() if len(start.nodes) > 1 else None
        for name in start.nodes:
            if node := snapshot.nodes.get(name):
                claims[name] = Claim(
                    uid=node.uid,
                    token=new_token(),
                    owner=keys.node_upgrade_id(record.spec.name, name),
                    purpose="maintenance" if record.spec.action == "drain" else "upgrade",
                    since=now,
                    upgrade=record.spec.name,
                    attempt=record.attempt,
                    version=target_version(node, record),
                    group=group,
                    evict_after=start.evict_after,
                )
    ledger = ledger.with_upgrade(record).with_claims(claims)
    return pruned(ledger, keep=record.spec.name) if record.result else ledger


def terminated(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
) -> Ledger:
    """Ends the record of an upgrade whose workflow is closed, unless it has been started again since."""
    current = ledger.upgrades.get(record.spec.name)
    if not current or current.result or current.attempt != record.attempt:
        return ledger
    result = assess(snapshot, policy, ledger, current, now).brief_status()
    result.phase, result.reason, result.finished_at = "aborted", "its workflow was terminated", now
    # A drain's nodes in progress go on, and end up held.
    holds = current.spec.action == "drain" or None
    return ledger.with_upgrade(
        current.model_copy(
            update={"result": result, "holds_nodes": holds, "idle": idle_after(current.idle, 0, now)}
        )
    )
