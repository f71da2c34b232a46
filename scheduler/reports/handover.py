"""`gpurefit status`: all that the next person on call must know."""

from datetime import datetime, timedelta

from models.fleet import FleetStatus, RolloutSummary
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.common.collector import collector_paused
from scheduler.fleet.gates import as_workers_have_it
from scheduler.reports.attention import needs_a_person
from scheduler.reports.commands import commands_since
from scheduler.reports.failures import failures_since
from scheduler.reports.queued import queued_work
from scheduler.reports.standing import status_now, time_left
from scheduler.reports.status import changed_workloads, overview
from scheduler.reports.versions import drift
from scheduler.rollout.all_or_none import held_by
from scheduler.rollout.assessment import assess
from scheduler.rollout.state import Rollout

RECENT = timedelta(hours=24)


@collector_paused()
def handover(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, policy_error: str | None, now: datetime
) -> FleetStatus:
    mode, policy = policy.mode, as_workers_have_it(policy, policy_error)
    status = overview(snapshot, policy, ledger, policy_error)
    status.mode = mode
    records = sorted(ledger.upgrades.values(), key=lambda record: (bool(record.result), record.asked_at))
    running = {
        record.spec.name: assess(snapshot, policy, ledger, record, now)
        for record in records
        if not record.result
    }
    status.cluster = policy.cluster_name
    status.changed_workloads = changed_workloads(snapshot, ledger, now)
    status.drift = drift(snapshot, policy, ledger)
    status.rollouts = [
        _summary(snapshot, policy, ledger, record, running.get(record.spec.name), now)
        for record in records
        if not record.result
        or (record.result.finished_at or now) >= now - RECENT
        or held_by(snapshot, record)
    ]
    status.queued = queued_work(snapshot, policy, ledger, status, running, now)
    status.failures = failures_since(snapshot, policy, ledger, now - RECENT)
    status.commands = commands_since(snapshot, ledger, now - RECENT)
    status.attention = needs_a_person(snapshot, policy, ledger, status, running, now)
    return status


def _summary(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    running: Rollout | None,
    now: datetime,
) -> RolloutSummary:
    status = status_now(snapshot, policy, ledger, record, running, now)
    return RolloutSummary(
        name=status.name,
        action=record.spec.action,
        version=status.version,
        rolling_back=record.rolling_back,
        phase=status.phase,
        reason=status.reason,
        counts=status.counts,
        started_at=status.started_at,
        finished_at=status.finished_at,
        time_left=time_left(snapshot, policy, ledger, running, now) if running else None,
        deadline=status.deadline,
        deadline_missed=status.deadline_missed,
    )
