"""Whether a claim is still held and still wanted. Every step asks before it acts."""

from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.goal import DRAIN, DRIVER, RELEASE, Goal
from models.history import read_baseline
from models.incident import Finding
from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import Ticket
from models.upgrade import UpgradeRecord
from scheduler.fleet.gates import (
    OUT_OF_SCOPE,
    claim_halted,
    in_scope,
    is_urgent,
    repairs_enforced,
    version_refusal,
)
from scheduler.fleet.node_state import is_kept
from scheduler.fleet.taints import emptied_by_taint
from scheduler.fleet.windows import window_refusal
from scheduler.remediation.health import due_faults, is_expected


class Cause(Enum):
    """Why a step may not go on. Each has its error in `activities.errors`, which says what follows."""

    FAILED = auto()
    FAULTED = auto()
    HALTED = auto()
    WITHDRAWN = auto()


class Interruption(NamedTuple):
    cause: Cause
    reason: str


def claim_lost(node: Node | None, ticket: Ticket, *, cordoned: bool) -> str | None:
    """Why a step may no longer write to the node. With `cordoned`, the claim must show on it."""
    claim = ticket.claim
    if node is None or node.uid != claim.uid:
        return "the node was deleted"
    # A release clears the node before the ledger; in between, only its history tells.
    if any(entry.token == claim.token for entry in node.history):
        return "the node has been released"
    if node.token != claim.token:
        return "someone removed the claim from the node" if cordoned else None
    latest = node.annotations.get(keys.STEP, "")
    if latest.isdecimal() and int(latest) > ticket.step:
        return "a later step has the node"
    return None if node.unschedulable else "someone lifted our cordon"


def interruption(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, claim: Claim, node: Node, now: datetime
) -> Interruption | None:
    """Why the holder of a claim may not cordon, evict, install or reboot now."""
    if reason := claim_withdrawn(policy, ledger, claim, node):
        return Interruption(Cause.WITHDRAWN, reason)
    if reason := claim_halted(policy, ledger, claim):
        return Interruption(Cause.HALTED, reason)
    if not in_scope(policy, node):
        return Interruption(Cause.WITHDRAWN, OUT_OF_SCOPE)
    if claim.purpose == "upgrade" and not node.changed and (tainted := emptied_by_taint(node)):
        return Interruption(Cause.WITHDRAWN, tainted)
    if closed := _calendar_refusal(policy, ledger, claim, node, now):
        return Interruption(Cause.WITHDRAWN, closed)
    return other_fault(snapshot, policy, claim, node, now)


def _calendar_refusal(policy: Policy, ledger: Ledger, claim: Claim, node: Node, now: datetime) -> str | None:
    """A notice or a download can outlast the calendar that it was planned by. The node is chosen anew."""
    record = _upgrade_of(ledger, claim)
    if not (record and claim.attempt) or node.changed or is_urgent(policy, record.spec):
        return None
    if claim.goal == RELEASE or is_kept(node):
        return None
    # A gang stays whole, and one of its nodes may be cordoned already.
    begins = claim.evict_after or (now if node.token != claim.token and not claim.group else None)
    closed = begins and window_refusal(policy, begins, timedelta(seconds=1))
    return closed[0] if closed else None


def claim_withdrawn(policy: Policy, ledger: Ledger, claim: Claim, node: Node) -> str | None:
    """Why an upgrade no longer wants what it claimed the node for, whichever attempt made the claim."""
    record = _upgrade_of(ledger, claim)
    if record and record.aborted:
        return f"{record.spec.title} was aborted"
    if record and record.rolling_back and claim.version == record.spec.goal:
        return f"{record.spec.title} is being {'released' if claim.goal == DRAIN else 'rolled back'}"
    if node.changed or claim.version is None:
        # For any lesser reason, a node is better finished than quarantined.
        return None
    if refusal := install_refusal(policy, ledger, claim, node, claim.version):
        return refusal
    if record is None or claim.attempt is None:
        return None
    if not record.rolling_back and claim.version != record.spec.goal:
        return f"upgrade {claim.upgrade} now goes to {record.spec.goal}"
    if record.paused and node.token != claim.token and not claim.group:
        # Its download may have taken long, and it is not in progress before its cordon. A gang stays whole.
        return f"{record.spec.title} is paused"
    return _early_cordon_withdrawn(ledger, record, claim.evict_after) if claim.evict_after else None


def _early_cordon_withdrawn(ledger: Ledger, record: UpgradeRecord, evict_after: datetime) -> str | None:
    """A node whose work may still run is not in progress. It returns, and later gets its notice afresh."""
    title, result, breaker = record.spec.title, record.result, ledger.breaker
    if record.paused and (record.paused_at is None or record.paused_at < evict_after):
        return f"{title} is paused"
    if result and (result.finished_at is None or result.finished_at < evict_after):
        return f"{title} has ended"
    return "the breaker is open" if breaker and breaker.since < evict_after else None


def install_refusal(policy: Policy, ledger: Ledger, claim: Claim, node: Node, version: str) -> str | None:
    """Only going back is exempt from `allowedVersions`: after a failure, or under `rollback`."""
    record, baseline = _upgrade_of(ledger, claim), read_baseline(node.annotations.get(keys.BASELINE))
    wanted = Goal(version).versions.items()
    earlier = baseline.steps | {DRIVER: baseline.version} if baseline else {}
    after_failure = node.changed and bool(wanted) and wanted <= earlier.items()
    if after_failure and (tainted := emptied_by_taint(node)):
        # The taint keeps the operands away under any driver, and its owner may be at work on the machine.
        return f"the node is {tainted}"
    rolling_back = (
        record is not None
        and record.rolling_back
        and wanted
        <= {each for entry in node.history if entry.upgrade == claim.upgrade for each in entry.before.items()}
    )
    return None if after_failure or rolling_back else version_refusal(policy, version)


def other_fault(
    snapshot: Snapshot, policy: Policy, claim: Claim, node: Node, now: datetime
) -> Interruption | None:
    """An upgrade keeps a node through the faults that it causes itself, and gives it up at any other."""
    faults = faults_against_upgrade(snapshot, policy, node, now) if claim.purpose == "upgrade" else []
    # Giving it up would kill an installer half way.
    if not faults or any(
        pod.labels.get(keys.TASK) == "install" and not pod.finished for pod in snapshot.pods_on(node.name)
    ):
        return None
    if node.token != claim.token:
        return Interruption(Cause.WITHDRAWN, f"it has a fault: {faults[0]}")
    return Interruption(Cause.FAULTED, f"handed to a repair: {faults[0]}")


def faults_against_upgrade(snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> list[Finding]:
    faults = due_faults(snapshot, policy, node, now) if repairs_enforced(policy) else []
    return [fault for fault in faults if not is_expected(policy, fault)]


def _upgrade_of(ledger: Ledger, claim: Claim) -> UpgradeRecord | None:
    record = ledger.upgrades.get(claim.upgrade or "")
    # A node's workflow that someone started by hand may borrow the name of an upgrade that has ended.
    return None if record and record.result and claim.attempt is None else record
