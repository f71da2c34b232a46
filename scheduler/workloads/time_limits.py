"""When a pod's work ends at the latest, by the limit that its owner declared."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from models.cluster.owners import Job
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.workloads.lineage import workload_of

_LONGEST = 3650 * 86400
# A controller notices a limit a little late, and then the pod has its grace period.
_NOTICING = 30


def declared_end(snapshot: Snapshot, pod: Pod) -> datetime | None:
    ends = [
        start + timedelta(seconds=max(min(seconds + _NOTICING + pod.grace_seconds, _LONGEST), 0))
        for start, seconds in _limits(snapshot, pod)
        if start and seconds is not None
    ]
    return min(ends, default=None)


def _limits(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[datetime | None, int | None]]:
    yield pod.started_at, pod.deadline_seconds
    workload = workload_of(snapshot, pod)
    for owner in workload.owners:
        if isinstance(owner, Job):
            yield owner.started_at, owner.deadline_seconds
    queued = workload.queued
    if queued and queued.most_seconds is not None and (admitted := queued.condition("Admitted")):
        spent = queued.seconds_spent or queued.seconds_spent_v1beta1
        yield admitted.last_transition_time if queued.has("Admitted") else None, queued.most_seconds - spent
