"""How likely a node is to run empty, judged by its jobs' ages and declared limits."""

import math
from datetime import datetime
from typing import NamedTuple

from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.drain.slurm import runs_slurm_jobs, slurm_jobs_end
from scheduler.drain.victims import work_on
from scheduler.fleet.holders import gpus_in_use
from scheduler.fleet.inventory import physical_gpus
from scheduler.workloads.time_limits import declared_end

# Job lengths have a long tail: a job that has run for a time is about as likely as not to run as long again.
_TAIL = 0.8


class Occupant(NamedTuple):
    """One job's pods on one node. Times are in seconds since 1970."""

    since: float
    until: float
    """Infinite if it has declared no limit."""
    gpus: float


class Prospect(NamedTuple):
    gpus: float
    free: float
    occupants: tuple[Occupant, ...]

    @property
    def until(self) -> float:
        return max((each.until for each in self.occupants), default=0)

    @property
    def most_free(self) -> float:
        """The fewest GPUs that can stand idle while its last job runs."""
        return self.gpus - max((each.gpus for each in self.occupants), default=0)

    def chance(self, now: float, by: float) -> float:
        """That all its jobs will have ended by then."""
        chance, left = 1.0, max(by - now, 1)
        for since, until, _ in self.occupants:
            if until > by:
                age = max(now - since, 1)
                chance *= 1 - (age / (age + left)) ** _TAIL
        return chance


@remembered
def prospect_of(snapshot: Snapshot, policy: Policy, name: str) -> Prospect:
    node, jobs = snapshot.get(Node, name), dict[tuple[str, str], Occupant]()
    gpus = physical_gpus(snapshot, policy, node) if node else 0
    victims = work_on(snapshot, policy, name).victims
    for victim in victims:
        pod, slurm = victim.pod, runs_slurm_jobs(victim.pod)
        if victim.is_work or slurm:
            end = slurm_jobs_end(pod) if slurm else declared_end(snapshot, pod)
            since, until = _seconds(pod.started_at or pod.created_at, 0), _seconds(end, math.inf)
            known = jobs.get(victim.job, Occupant(since, until, 0))
            share = gpus if slurm else victim.gpus
            jobs[victim.job] = Occupant(min(known.since, since), max(known.until, until), known.gpus + share)
    used = gpus_in_use(snapshot, policy, [victim.pod for victim in victims if victim.use])
    slurm_has_it = any(runs_slurm_jobs(victim.pod) for victim in victims)
    return Prospect(gpus, 0 if slurm_has_it else round(max(gpus - used, 0), 3), tuple(jobs.values()))


def _seconds(time: datetime | None, default: float) -> float:
    return time.timestamp() if time else default
