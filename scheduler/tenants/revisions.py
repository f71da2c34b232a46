"""When a notice's Event is written again, and when that is news. A forecast changes at every look."""

from datetime import datetime, timedelta

from models.notice import Told, WorkloadNotice
from scheduler.tenants.notices import called_off

# Kubernetes drops an Event an hour after its last write, and some clusters do so sooner.
RENEW_AFTER = timedelta(minutes=25)
# A service's nodes change with every wave, and a blocker may come and go.
_REWORD_AFTER = timedelta(minutes=2)
_EARLIER, _LATER = timedelta(minutes=2), timedelta(minutes=15)
# The time of a rollout that is stuck slips for as long as it is stuck.
_DELAY_IS_NEWS_AFTER = timedelta(hours=6)


def revised(told: Told | None, notice: WorkloadNotice, now: datetime) -> Told | None:
    """What to store for a notice that holds now. None if what was told is still good enough."""
    if told is None or told.over:
        return _news(told, notice, now)
    old, age = told.notice, now - told.written
    sooner = _is_sooner(notice.at, told.promised, now, _LATER, 5)
    delayed = _is_sooner(told.promised, notice.at, now, _LATER, 5)
    if sooner or (delayed and now - told.announced >= _DELAY_IS_NEWS_AFTER):
        return _news(told, notice, now)
    moved = _is_sooner(notice.at, old.at, now, _EARLIER, 20) or _is_sooner(old.at, notice.at, now, _LATER, 20)
    differs = (old.nodes, old.node_count) != (notice.nodes, notice.node_count)
    differs = differs or (notice.at is None and old.message != notice.message)
    urgent = moved or old.why != notice.why or (differs and notice.stage == "held" and notice.node_count == 1)
    if urgent or age >= (_REWORD_AFTER if differs else RENEW_AFTER):
        return told.model_copy(update={"notice": notice, "written": now})
    return None


def begun(told: Told | None, notice: WorkloadNotice, now: datetime) -> Told | None:
    """For one node's drain, which knows of no other nodes. It only brings the time forward."""
    if told is None or told.over or _is_sooner(notice.at, told.notice.at, now, _EARLIER, 20):
        return revised(told, notice, now)
    return None


def stopped_again(
    told: Told | None, notice: WorkloadNotice, started: datetime | None, now: datetime, *, service: bool
) -> Told | None:
    """`started` is when the stopped pod was made. A job that had started anew has been stopped anew."""
    if told is None:
        return _news(told, notice, now)
    if started and started >= told.written.replace(microsecond=0) and not (service and notice.rollout):
        return _news(told, notice, now)
    if now - told.written >= _REWORD_AFTER:
        return told.model_copy(update={"notice": notice, "written": now})
    return None


def closed(
    told: Told | None, stop: Told | None, now: datetime, *, running: bool = True, aborted: bool = False
) -> Told | None:
    """For a notice that no longer holds. `stop` is what its workload was told when it was stopped."""
    if told is None or told.over:
        return None
    hit = stop is not None and stop.written >= told.opened - _REWORD_AFTER
    partly_spared = aborted and told.notice.node_count > 1
    if told.notice.stage == "scheduled" and running and (partly_spared or not hit):
        return _news(told, called_off(told.notice), now).model_copy(update={"over": True})
    return told.model_copy(update={"over": True, "written": now})


def _news(told: Told | None, notice: WorkloadNotice, now: datetime) -> Told:
    return Told(
        notice=notice,
        opened=told.opened if told and not told.over else now,
        written=now,
        announced=now,
        promised=notice.at,
        count=told.count + 1 if told else 1,
    )


def _is_sooner(
    one: datetime | None, other: datetime | None, now: datetime, least: timedelta, part: int
) -> bool:
    """By enough to matter: by `least`, and by a `part` of the time that is left. No time is the latest."""
    if one is None or other is None:
        return one is not None
    return other - one > max(least, (one - now) / part)
