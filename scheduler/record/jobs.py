"""Which jobs a drain has interrupted.

A job is noted before it is touched, so that a crash loses none, and is struck out if it proves to be spared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from models import keys
from models.cluster.node import Node
from models.node_change import NodeChange
from models.operation import JobInterrupted, read_journal, write_journal
from models.plan import costliest_first
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.drain.stops import Method
from scheduler.drain.verdict import DrainState, Verdict
from scheduler.placement.candidates import candidate_of
from scheduler.reports.impact import jobs_hit

_MOST_JOBS, _MOST_NODES = 50, 8


@dataclass(frozen=True)
class JobAtRisk:
    job: JobInterrupted
    pods: frozenset[str]
    """The UIDs of those that its drain would remove."""


def jobs_at_risk(
    snapshot: Snapshot, policy: Policy, node: str, verdict: Verdict, now: datetime
) -> list[JobAtRisk]:
    candidate = candidate_of(snapshot, policy, (node,))
    # With other nodes leaving too, a drain may suspend a job that this node alone would only shrink.
    candidate = replace(candidate, stops=(*candidate.stops, *verdict.suspensions))
    at_risk = []
    for hit in jobs_hit(snapshot, policy, [candidate], now):
        pods = [victim.pod for victim in candidate.victims if victim.job == (hit.kind, hit.job)]
        # A suspension also stops the pods of other nodes, which this one's victims leave out.
        uids = {pod.uid for pod in pods}
        stops = (stop for stop in candidate.stops if stop.method is Method.SUSPEND)
        pods += [
            pod for stop in stops if not pods or uids & {each.uid for each in stop.pods} for pod in stop.pods
        ]
        since = min((pod.started_at or now for pod in pods), default=now)
        fields = dict(hit) | {"nodes": hit.nodes[:_MOST_NODES], "notes": hit.notes[:2]}
        job = JobInterrupted(**fields, at=now, running_since=since)
        at_risk.append(JobAtRisk(job, frozenset(pod.uid for pod in pods)))
    return at_risk


def with_jobs(
    node: Node, at_risk: Sequence[JobAtRisk], verdict: Verdict, state: DrainState
) -> NodeChange | None:
    """For before the verdict is carried out, and again for after, when `state` has the refusals."""
    journal = read_journal(node.annotations.get(keys.JOURNAL))
    if not journal or journal[-1].finished_at:
        return None
    going = {each.pod.uid for each in verdict.removals} - state.refusals.keys()
    for stop in verdict.stops:
        switch = stop.workload.switch
        ours = switch is not None and keys.SUSPENDED in switch.annotations
        if stop.method in (Method.SUSPEND, Method.END) or (stop.method is Method.AWAIT and ours):
            going.update(pod.uid for pod in stop.pods)
    going |= state.removed
    noted = {(job.kind, job.job): job for job in journal[-1].jobs}
    for each in at_risk:
        key = each.job.kind, each.job.job
        if each.pods & going:
            noted.setdefault(key, each.job)
        elif key in noted and _is_whole(each, noted[key], verdict):
            del noted[key]
    journal[-1].jobs = sorted(noted.values(), key=costliest_first)[:_MOST_JOBS]
    return NodeChange(annotations={keys.JOURNAL: write_journal(journal)})


def _is_whole(present: JobAtRisk, noted: JobInterrupted, verdict: Verdict) -> bool:
    """Whether it still runs as it did when it was noted, with no pod gone or going."""
    same_run = (present.job.pods, present.job.running_since) == (noted.pods, noted.running_since)
    return same_run and not any(pod.deleted_at for pod in verdict.remaining if pod.uid in present.pods)
