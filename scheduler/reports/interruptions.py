"""The jobs that were hit, from the record. Every node of a gang records its stop, and it counts once."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from models.operation import JobInterrupted, Outage
from models.plan import JobHit, costliest_first


def interruptions(outages: Iterable[Outage]) -> Iterator[tuple[Outage, JobInterrupted]]:
    """Oldest first."""
    stopped_at: dict[tuple[str, str], datetime] = {}
    hits = [(outage, job) for outage in outages for job in outage.jobs]
    for outage, job in sorted(hits, key=lambda hit: (hit[1].at, -hit[1].pods)):
        key = job.kind, job.job
        if key in stopped_at and job.running_since <= stopped_at[key]:
            continue
        if len(job.nodes) > 1:
            stopped_at[key] = job.at
        yield outage, job


def jobs_interrupted(outages: Iterable[Outage]) -> list[JobHit]:
    """Each job once, with the sum of what it lost, the costliest first."""
    hits: dict[tuple[str, str], list[JobInterrupted]] = {}
    nodes: dict[tuple[str, str], set[str]] = {}
    outages = list(outages)
    for _, job in interruptions(outages):
        hits.setdefault((job.kind, job.job), []).append(job)
    for outage in outages:
        for job in outage.jobs:
            nodes.setdefault((job.kind, job.job), set()).update([outage.node, *job.nodes])
    return sorted((_summed(each, nodes[key]) for key, each in hits.items()), key=costliest_first)


def _summed(hits: list[JobInterrupted], nodes: set[str]) -> JobHit:
    first, stops = hits[0], sum(each.effect == "stops" for each in hits)
    return JobHit(
        job=first.job,
        kind=first.kind,
        owner=first.owner,
        effect="stops" if stops else "shrinks",
        nodes=sorted(nodes),
        pods=sum(each.pods for each in hits),
        gpus=round(sum(each.gpus for each in hits), 2),
        gpu_hours=round(sum(each.gpu_hours for each in hits), 2),
        notes=first.notes + [f"hit {len(hits)} times"] * (len(hits) > 1),
    )
