"""A simulated fleet that runs a list of jobs while a policy upgrades it."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

GPUS_PER_NODE = 8
NODE_DURATION = timedelta(minutes=30)
TAINT_DELAY = timedelta(seconds=1)


class Job(NamedTuple):
    name: str
    submitted: datetime
    duration: timedelta
    gpus: int
    limit: timedelta | None = None
    """What its owner declared."""


class Run(NamedTuple):
    """All that a policy may know of a running job: its end is not here."""

    job: str
    started: datetime
    gpus_on: dict[str, int]
    limit: timedelta | None = None


class Policy(Protocol):
    def act(self, cluster: "Cluster") -> datetime | None:
        """Cordons and upgrades nodes. It is asked after every event, and at the time that it answers."""


@dataclass
class Outcome:
    stops: Counter[str] = field(default_factory=Counter)
    """By job."""
    idle_gpu_hours: float = 0
    """While closed or cordoned, and not yet being upgraded."""
    taint_writes: int = 0
    stopped: list[Run] = field(default_factory=list)
    took: timedelta = timedelta()

    @property
    def interruptions(self) -> int:
        return self.stops.total()


class Cluster:
    """Best-fit placement, first come first served with backfill. An evicted job resumes where it was."""

    def __init__(
        self,
        size: int,
        jobs: Sequence[Job],
        start: datetime,
        *,
        steer: bool,
        queue_first: bool = True,
        node_duration: timedelta = NODE_DURATION,
    ) -> None:
        """With `queue_first`, waiting jobs take a node that empties before the upgrade can."""
        self.start = self.now = start
        self.free = {f"gpu-{index:04}": GPUS_PER_NODE for index in range(size)}
        self.pending = set(self.free)
        """Not yet upgraded, nor cordoned."""
        self.cordoned: set[str] = set()
        self.upgrading: set[str] = set()
        self.no_schedule: frozenset[str] = frozenset()
        self.closed: set[str] = set()
        """Closed to new work, as the scheduler sees it."""
        self.runs: dict[str, Run] = {}
        self.outcome = Outcome()
        self._steer, self._queue_first, self._node_duration = steer, queue_first, node_duration
        self._events: list[tuple[datetime, int, Callable[..., None], tuple[object, ...]]] = []
        self._sequence = itertools.count()
        self._ends: dict[str, datetime] = {}
        self._jobs = {job.name: job for job in jobs}
        self._queue: dict[str, timedelta] = {}
        for job in sorted(jobs, key=lambda job: job.submitted):
            if job.submitted > start:
                self._at(job.submitted, self._queue.__setitem__, job.name, job.duration)
            elif job.submitted + job.duration > start:
                self._queue[job.name] = job.submitted + job.duration - start
        self._schedule()
        self.runs = {
            name: run._replace(started=self._jobs[name].submitted) for name, run in self.runs.items()
        }

    def begin_rollout(self) -> None:
        """Every node is due again. The outcome goes on counting."""
        self.start, self.pending, self.no_schedule = self.now, set(self.free), frozenset()

    def replay(self, policy: Policy) -> Outcome:
        alarms: set[datetime] = set()
        while self.pending or self.cordoned or self.upgrading:
            wake_at = policy.act(self)
            self._schedule()
            if wake_at and wake_at not in alarms:
                alarms.add(wake_at)
                self._at(wake_at, alarms.discard, wake_at)
            if not self._events:
                raise RuntimeError(f"the policy left {len(self.pending)} nodes behind")
            hours = (self._events[0][0] - self.now) / timedelta(hours=1)
            self.outcome.idle_gpu_hours += hours * sum(
                self.free[node] for node in self.cordoned | self.closed
            )
            self.now = self._events[0][0]
            while self._events and self._events[0][0] == self.now:
                _, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            if self._queue_first:
                self._schedule()
        self.outcome.took += self.now - self.start
        return self.outcome

    def is_idle(self, node: str) -> bool:
        return self.free[node] == GPUS_PER_NODE

    def cordon(self, node: str) -> None:
        self.pending.remove(node)
        self.closed.discard(node)
        self.cordoned.add(node)

    def set_closed(self, node: str, closed: bool) -> None:
        self.outcome.taint_writes += 1
        self._at(self.now + TAINT_DELAY, self._taint, node, closed)

    def _taint(self, node: str, closed: bool) -> None:
        (self.closed.add if closed and node in self.pending else self.closed.discard)(node)

    def upgrade(self, node: str) -> None:
        """Stops whatever has a pod on the cordoned node."""
        for run in [run for run in self.runs.values() if node in run.gpus_on]:
            self.outcome.stops[run.job] += 1
            self.outcome.stopped.append(run)
            self._queue = {run.job: self._ends[run.job] - self.now} | self._queue
            self._end(run.job, self._ends[run.job])
        self.cordoned.remove(node)
        self.upgrading.add(node)
        self._at(self.now + self._node_duration, self.upgrading.remove, node)

    def _at(self, time: datetime, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (time, next(self._sequence), action, arguments))

    def _end(self, job: str, due: datetime) -> None:
        if self._ends.get(job) == due:
            del self._ends[job]
            for node, gpus in self.runs.pop(job).gpus_on.items():
                self.free[node] += gpus

    def _schedule(self) -> None:
        closed = self.cordoned | self.upgrading | self.no_schedule | self.closed
        too_large = 1 + sum(free for node, free in self.free.items() if node not in closed)
        for name, left in list(self._queue.items()) if too_large > 1 else ():
            gpus = self._jobs[name].gpus
            if gpus >= too_large:
                continue
            placed = self._place(gpus, closed)
            if placed is None:
                too_large = gpus
                continue
            del self._queue[name]
            for node, taken in placed.items():
                self.free[node] -= taken
            self.runs[name], self._ends[name] = (
                Run(name, self.now, placed, self._jobs[name].limit),
                self.now + left,
            )
            self._at(self.now + left, self._end, name, self.now + left)

    def _place(self, gpus: int, closed: set[str]) -> dict[str, int] | None:
        nodes = [node for node, free in self.free.items() if free and node not in closed]
        nodes.sort(key=lambda node: (self._steer and node in self.pending, self.free[node]))
        placed: dict[str, int] = {}
        while gpus:
            share = min(gpus, GPUS_PER_NODE)
            node = next((node for node in nodes if self.free[node] >= share and node not in placed), None)
            if node is None:
                return None
            placed[node], gpus = share, gpus - share
        return placed
