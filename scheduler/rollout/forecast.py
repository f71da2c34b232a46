"""Plays an upgrade through, as it would go if no job ended or started and no node failed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from models.ledger import Claim
from scheduler.benchmarks.soak import soak_length
from scheduler.fleet.windows import next_start
from scheduler.placement.candidates import Candidate, candidate_of
from scheduler.rollout.batch import Batch
from scheduler.rollout.canary import CanaryStage
from scheduler.rollout.order import Selection, choice_of, select
from scheduler.rollout.queue import CandidateQueue

# A node that is overdue is taken to need this part of a node's duration more.
_OVERDUE = 0.1


@dataclass
class PlannedWave:
    """What one selection starts."""

    candidates: list[Candidate]
    start: datetime
    duration: timedelta
    canary: bool
    evict_after: Mapping[Candidate, datetime] = field(default_factory=dict)


@dataclass
class Forecast:
    waves: list[PlannedWave] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)
    finish: datetime | None = None
    """When the upgrade's last node is back, if any is out or still to go."""


class _Absence(NamedTuple):
    """One node's time out of service."""

    claim: Claim
    work_begins: datetime
    ends: datetime


def forecast(
    queue: CandidateQueue, canary: CanaryStage | None = None, node_duration: timedelta | None = None
) -> Forecast:
    """Asks `select` what to start, moves the clock on to when its answer can change, and asks again.

    Unless told otherwise, no canary has been started, and a node takes the policy's `upgrade.nodeDuration`.
    """
    record = queue.record
    if canary is None and record.spec.canary and record.in_canary:
        canary = CanaryStage(record.spec.canary.nodes)
    future = _Future(queue, canary, node_duration or queue.policy.upgrade.node_duration)
    waves = []
    while True:
        selection = select(future.queue, future.canary.places if future.canary else None)
        if selection.batch.taken:
            waves.append(future.start(selection.batch))
        if not future.advance(selection):
            left = choice_of(future.queue, selection)
            return Forecast(waves, {**left.waiting, **left.blocked}, future.finish)


class _Future:
    """The simulated state: the queue, the nodes that are out, and how far the canaries have come."""

    def __init__(self, queue: CandidateQueue, canary: CanaryStage | None, node_duration: timedelta) -> None:
        self.queue, self.canary, self._node_duration = queue, canary, node_duration
        self._spec = queue.record.spec
        self._out = {node: self._under_way(node, claim) for node, claim in queue.ledger.claims.items()}
        self.finish = max(
            (each.ends for each in self._out.values() if self._is_ours(each.claim)), default=None
        )
        self._note_soak(queue.now)

    def start(self, batch: Batch) -> PlannedWave:
        queue, now = self.queue, self.queue.now
        # The starts are spread out, so a wide wave of quick nodes takes longer than one of them.
        last_start = now + len(batch.taken) * queue.policy.upgrade.start_interval
        queued, wave_ends = Counter[str](), now
        for candidate in batch.taken:
            evict_after = batch.evict_after.get(candidate)
            begins = evict_after + self._wait_at_pdbs(candidate, queued) if evict_after else now
            ends = max(begins + self._node_duration + self._drain_wait(candidate), last_start)
            claim = Claim(
                uid="",
                token="",
                owner="",
                purpose="upgrade",
                since=now,
                upgrade=self._spec.name,
                evict_after=evict_after,
            )
            self._out |= dict.fromkeys(candidate.nodes, _Absence(claim, begins, ends))
            wave_ends = max(wave_ends, ends)
        self.finish = max(self.finish or now, wave_ends)
        if self.canary:
            started = sum(len(candidate.nodes) for candidate in batch.taken)
            self.canary = CanaryStage(max(self.canary.places - started, 0))
            self._note_soak(now)
        return PlannedWave(batch.taken, now, wave_ends - now, self.canary is not None, batch.evict_after)

    def _note_soak(self, now: datetime) -> None:
        """The soak begins when the last canary is back, and with its end the canary stage is over."""
        if self.canary and self._spec.canary and not self.canary.places:
            soak = soak_length(self.queue.policy.soak, self._spec.canary.soak)
            soaked_at = self.canary.soaked_at or (self.finish or now) + soak
            self.canary = CanaryStage(0, soaked_at) if now < soaked_at else None

    def advance(self, selection: Selection) -> bool:
        """Moves on to the next moment at which a node could start. Returns False if there is none."""
        now = self._next_moment(selection)
        if now is None:
            return False
        self._note_soak(now)
        self._out = {node: each for node, each in self._out.items() if each.ends > now}
        claims = {node: each.claim for node, each in self._out.items()}
        batch = selection.batch
        self.queue = self.queue.later(now, claims, batch.chosen, batch.split_off, canary=bool(self.canary))
        return True

    def _next_moment(self, selection: Selection) -> datetime | None:
        queue, out = self.queue, self._out.values()
        work_begins = min((each.work_begins for each in out), default=None)
        if work_begins is None or work_begins > queue.now:
            wake_ups = [selection.wake_at, self.canary.soaked_at if self.canary else None]
            if any(blocker.until is None for blocker in queue.delayed.values()):
                wake_ups.append(queue.now + self._node_duration)
            wake_at = min(filter(None, wake_ups), default=None)
            if work_begins is None or (wake_at and wake_at <= work_begins):
                return wake_at
        # Nodes that are worked on together return together, with the slowest. That is what makes waves.
        first_end = min(each.ends for each in out)
        return max(each.ends for each in out if each.work_begins < first_end)

    def _is_ours(self, claim: Claim) -> bool:
        return claim.upgrade == self._spec.name

    def _under_way(self, node: str, claim: Claim) -> _Absence:
        """The absence of a node that is claimed already, by this upgrade or by anything else."""
        queue, now = self.queue, self.queue.now
        left = candidate_of(queue.snapshot, queue.policy, (node,))
        if not self._is_ours(claim):
            # Another rollout's early cordon keeps its place in the budget until its work has run out.
            begins = max(now, claim.evict_after if left.jobs and claim.evict_after else now)
            return _Absence(claim, begins, begins + self._node_duration)
        if left.victims:
            ends_of_blockers = filter(None, (blocker.until for blocker in left.blockers))
            begins = max(
                [now, *ends_of_blockers, claim.evict_after if left.jobs and claim.evict_after else now]
            )
            return _Absence(claim, begins, begins + self._node_duration + self._drain_wait(left))
        if claim.evict_after and claim.evict_after > now:
            # It ran empty under an early cordon, and goes on as soon as a window is open.
            begins = next_start(queue.calendar, now, queue.policy.upgrade.node_duration) or now
            return _Absence(claim, begins, begins + self._node_duration)
        due = min(claim.evict_after or claim.since, now) + self._node_duration
        return _Absence(claim, now, max(due, now + self._node_duration * _OVERDUE))

    def _drain_wait(self, candidate: Candidate) -> timedelta:
        return self.queue.policy.drain.timeout if candidate.forced else candidate.notice

    def _wait_at_pdbs(self, candidate: Candidate, queued: Counter[str]) -> timedelta:
        """Nodes that were cordoned ahead of their evictions take turns at a PDB when those are due."""
        turns, allowances = 0, self.queue.allowances
        for pdb, pods in candidate.guarded.items():
            turns = max(turns, queued[pdb] // allowances.usual(pdb))
            queued[pdb] += min(len(pods), allowances.usual(pdb))
        return turns * self._node_duration
