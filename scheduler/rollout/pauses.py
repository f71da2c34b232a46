"""Why a rollout must pause itself, and wait for a person."""

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.values import share_of
from scheduler.claims.admission import in_line_for_repair
from scheduler.claims.budget import Budget
from scheduler.fleet.gates import benchmark_refusal, version_refusal
from scheduler.fleet.node_state import is_quarantined
from scheduler.rollout.driver_objects import VersionChanges
from scheduler.rollout.state import KINDS, Rollout


def reason_to_pause(policy: Policy, ledger: Ledger, rollout: Rollout, versions: VersionChanges) -> str | None:
    return (
        versions.refusal
        or _version_struck(policy, rollout, versions)
        or _too_many_failures(policy, ledger, rollout)
    )


def quarantines_fill_budget(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, rollout: Rollout
) -> str | None:
    left = rollout.nodes["waiting"] | rollout.nodes["blocked"]
    if ledger.claims or not left:
        return None
    budget = Budget(snapshot, policy, ledger, rollout.record.spec)
    budget = budget.after_returning(in_line_for_repair(snapshot, policy, ledger, budget.unavailable))
    quarantined = sorted(name for name in budget.unavailable if is_quarantined(snapshot.nodes[name]))
    if not quarantined or not all(budget.refusal([name], "upgrade") for name in left):
        return None
    return f"quarantined nodes fill the budget ({', '.join(quarantined[:5])}); release or retry them"


def _version_struck(policy: Policy, rollout: Rollout, versions: VersionChanges) -> str | None:
    if rollout.record.rolling_back or not (rollout.nodes["waiting"] or versions.changes):
        return None
    spec = rollout.record.spec
    refusal = version_refusal(policy, spec.goal) or benchmark_refusal(policy, spec)
    return refusal and f"{refusal}; allow it and resume, or roll back, or abort"


def _too_many_failures(policy: Policy, ledger: Ledger, rollout: Rollout) -> str | None:
    record, nodes = rollout.record, rollout.nodes
    new = len(record.failures) - record.failures_accepted
    # A node that was cordoned early has yet to start.
    early = any(claim.evict_after for name, claim in ledger.claims.items() if name in nodes["active"])
    if new <= 0 or not (nodes["waiting"] or early):
        return None
    example = "{} {}".format(*max(nodes["failed"].items())) if nodes["failed"] else "since deleted"
    if record.in_canary:
        return f"the canary failed: {example}"
    allowed = share_of(policy.upgrade.max_failures, sum(len(nodes[kind]) for kind in KINDS))
    return f"{new} failed, and the failure budget is {allowed}: {example}" if new > allowed else None
