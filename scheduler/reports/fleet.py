"""`fleet report`: what a period's outages cost, for the fleet and for each pool."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import fmean

from models.fleet_report import Figures, FleetReport, Interval, Offender
from models.history import Outcome
from models.operation import JobInterrupted, Outage
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.budget_labels import with_lost_labels
from scheduler.fleet.gpus import fleet
from scheduler.fleet.inventory import installed_gpus
from scheduler.fleet.node_state import driver_version
from scheduler.fleet.pools import pool_of
from scheduler.reports.interruptions import interruptions

_HOUR = timedelta(hours=1)
_INTERVALS = (timedelta(minutes=1), timedelta(minutes=10), _HOUR, timedelta(days=1), timedelta(days=7))
_MOST_INTERVALS = 400
_EPOCH = datetime(1970, 1, 5, tzinfo=UTC)
"""A Monday."""


@dataclass(frozen=True)
class Period:
    since: datetime
    until: datetime

    def hours(self, start: datetime | None, end: datetime | None) -> float:
        """How much of a span lies within it. None leaves that side open."""
        return max((min(end or self.until, self.until) - max(start or self.since, self.since)) / _HOUR, 0)

    def lost(self, outage: Outage) -> float:
        return outage.gpus * self.hours(outage.started_at, outage.finished_at)

    def __contains__(self, time: datetime) -> bool:
        return self.since <= time < self.until


@dataclass
class _Member:
    """A node that was in the fleet at some time in the period."""

    pool: str
    gpus: int
    joined_at: datetime | None
    version: str | None = None
    """Only a node that is still in the fleet has one."""
    outages: list[Outage] = field(default_factory=list)
    jobs: list[JobInterrupted] = field(default_factory=list)

    def gpu_hours(self, period: Period) -> float:
        joined = min([self.joined_at or period.since, *(each.started_at for each in self.outages[:1])])
        left = None if self.version else self.outages[-1].finished_at
        return max([self.gpus, *(each.gpus for each in self.outages)]) * period.hours(joined, left)


def report_fleet(
    snapshot: Snapshot, policy: Policy, outages: Sequence[Outage], period: Period
) -> FleetReport:
    """`outages` are in the order of their start."""
    members = {
        node.uid: _Member(
            pool_of(policy, with_lost_labels(node)) or "",
            installed_gpus(snapshot, policy, node),
            node.created_at,
            driver_version(node, policy) or "unknown",
        )
        for node in fleet(snapshot, policy).values()
    }
    outages = [each for each in outages if each.started_at < period.until]
    for each in outages:
        if each.node_uid not in members:
            members[each.node_uid] = _Member(each.pool, each.gpus, each.node_created_at)
        member = members[each.node_uid]
        member.outages.append(each)
        member.pool = member.pool if member.version else each.pool
    for each, job in interruptions(outages):
        if job.at in period:
            members[each.node_uid].jobs.append(job)
    pools = defaultdict(list)
    for member in members.values():
        pools[member.pool].append(member)
    span = period.until - period.since
    interval = next((each for each in _INTERVALS if span / each < _MOST_INTERVALS), _INTERVALS[-1])
    return FleetReport(
        **dict(_figures(list(members.values()), period)),
        cluster=policy.cluster_name,
        since=period.since,
        until=period.until,
        pools={name: _figures(pool, period) for name, pool in sorted(pools.items())},
        repeat_offenders=_offenders(members.values(), period),
        interval=interval,
        series=_series(outages, period, interval),
    )


def _figures(members: list[_Member], period: Period) -> Figures:
    lost: defaultdict[str, float] = defaultdict(float)
    for member in members:
        for outage in member.outages:
            lost[outage.cause] += period.lost(outage)
    repairs = [repair for member in members for repair in _repairs(member.outages)]
    ended = [(end - start).total_seconds() for start, end in repairs if end and end in period]
    jobs = [job for member in members for job in member.jobs]
    present = [member for member in members if member.version]
    gpu_hours, total = sum(member.gpu_hours(period) for member in members), sum(lost.values())
    return Figures(
        nodes=len(present),
        gpus=sum(member.gpus for member in present),
        availability=max(1 - total / gpu_hours, 0) if gpu_hours else 1,
        gpu_hours=round(gpu_hours, 4),
        gpu_hours_lost=round(total, 4),
        gpu_hours_lost_by_cause={
            cause: round(hours, 4)
            for cause, hours in sorted(lost.items(), key=lambda each: -each[1])
            if hours
        },
        mean_time_to_repair_seconds=round(fmean(ended), 3) if ended else None,
        repairs=len(ended),
        open_repairs=sum(end is None or end >= period.until for _, end in repairs),
        faults=_commonest(
            name for member in members for each in _incidents(member, period) for name in each.faults
        ),
        jobs_hit=len({(job.kind, job.job) for job in jobs}),
        job_gpu_hours_lost=round(sum(job.gpu_hours for job in jobs), 2),
        versions=_commonest(member.version or "" for member in present),
    )


def _repairs(outages: list[Outage]) -> Iterator[tuple[datetime, datetime | None]]:
    """One node's. A repair lasts until the node is back, or is sound and kept empty for a rollout."""
    began = None
    for outage in outages:
        began = began or (outage.started_at if outage.faults else None)
        if began and outage.ending and (outage.ending != "taken-over" or outage.outcome == Outcome.REPAIRED):
            yield began, outage.finished_at
            began = None
    if began:
        yield began, None


def _incidents(member: _Member, period: Period) -> list[Outage]:
    return [each for each in member.outages if each.faults and each.started_at in period]


def _offenders(members: Iterable[_Member], period: Period) -> list[Offender]:
    records: defaultdict[tuple[str, str], list[tuple[Outage, str, list[str]]]] = defaultdict(list)
    for member in members:
        for each in _incidents(member, period):
            records["node", each.node].append((each, member.pool, each.faults))
            for culprit in each.culprits:
                if culprit.gpu.identified:
                    part = culprit.gpu.serial or culprit.gpu.uuid
                    records["gpu", part].append((each, member.pool, culprit.faults))
    offenders = []
    for (kind, name), record in records.items():
        latest, pool, _ = max(record, key=lambda each: each[0].started_at)
        if (incidents := len({each.id for each, _, _ in record})) > 1:
            offender = Offender(
                node=latest.node,
                gpu=name if kind == "gpu" else None,
                pool=pool,
                incidents=incidents,
                faults=_commonest(fault for _, _, faults in record for fault in faults),
                gpu_hours_lost=round(sum(period.lost(each) for each, _, _ in record), 4),
            )
            offenders.append(offender)
    return sorted(
        offenders, key=lambda each: (-each.incidents, -each.gpu_hours_lost, each.node, each.gpu or "")
    )


def _series(outages: Iterable[Outage], period: Period, interval: timedelta) -> list[Interval]:
    first = period.since - (period.since - _EPOCH) % interval
    lost = [0.0] * -((first - period.until) // interval)
    for outage in outages:
        start, end = (
            max(outage.started_at, period.since),
            min(outage.finished_at or period.until, period.until),
        )
        while start < end:
            place = (start - first) // interval
            stop = min(end, first + (place + 1) * interval)
            lost[place] += outage.gpus * ((stop - start) / _HOUR)
            start = stop
    return [
        Interval(start=first + at * interval, gpu_hours_lost=round(each, 4)) for at, each in enumerate(lost)
    ]


def _commonest(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items(), key=lambda each: (-each[1], each[0])))
