"""Where a rollout stands. Every view takes its times and counts from here, so that they agree."""

from datetime import datetime, timedelta

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeStatus
from scheduler.rollout.all_or_none import result_now
from scheduler.rollout.estimate import expected_finish
from scheduler.rollout.state import Rollout


def status_now(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    rollout: Rollout | None,
    now: datetime,
) -> UpgradeStatus:
    """`rollout` is its assessment, which one that has ended does not need."""
    status = result_now(snapshot, policy, ledger, record) or (rollout and rollout.status())
    assert status
    # Release 0.1.0 stored the time of the last `retry` as the start.
    times = {"started_at": record.began_at, "deadline": record.deadline}
    return status.model_copy(update={**times, "deadline_missed": record.missed_deadline(now)})


def time_left(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, rollout: Rollout, now: datetime
) -> timedelta | None:
    finish = expected_finish(snapshot, policy, ledger, rollout, now)
    return timedelta(seconds=round((finish - now).total_seconds())) if finish else None
