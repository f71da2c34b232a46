"""Plays an upgrade through in waves, as it would go if no job ended or started."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scheduler.intake import Intake
from scheduler.lineup import Lineup
from scheduler.units import Unit, together, unit_of
from scheduler.windows import next_start, window_refusal


@dataclass
class PlannedWave:
    units: list[Unit]
    start: datetime
    duration: timedelta
    canary: bool


@dataclass
class Forecast:
    waves: list[PlannedWave] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)


def forecast(lineup: Lineup) -> Forecast:
    """By the same order and the same admissions as `choose`, but with each wave waiting for the last."""
    return _Forecaster(lineup).run()


class _Forecaster:
    def __init__(self, lineup: Lineup) -> None:
        self.lineup, self.time = lineup, lineup.now
        self.result = Forecast(blocked=dict(lineup.blocked))
        canary = lineup.record.spec.canary
        self.canaries_wanted = canary.nodes if canary else None
        self.soak = canary.soak if canary else timedelta()
        self.queue = deque(lineup.in_order(lineup.units, canary=bool(canary)))
        self.begin = lineup.evictions_begin(self.queue, canary=bool(canary))

    def run(self) -> Forecast:
        lineup = self.lineup
        if lineup.ledger.claims and lineup.budget.exhausted("upgrade"):
            self.time += lineup.policy.upgrade.node_duration
        while self.queue:
            opens = next_start(lineup.calendar, self.time, lineup.policy.upgrade.node_duration)
            if opens is None:
                closed = window_refusal(lineup.calendar, self.time)
                self._block({unit: closed[0] for unit in self.queue if closed})
                break
            self.time = opens
            self._next_wave()
        return self.result

    def _next_wave(self) -> None:
        lineup = self.lineup
        # The nodes that others are working on may still be out during the first wave.
        first = self.time == lineup.now
        budget = (lineup.budget if first else lineup.at_rest).after_returning(())
        intake = Intake(lineup, budget, lineup.ledger.claims if first else (), self.canaries_wanted)
        passed: list[Unit] = []
        refused: dict[Unit, str] = {}
        later: list[datetime] = []
        while self.queue and not intake.full:
            unit = self.queue.popleft()
            if (free_at := self._free_at(unit)) > self.time:
                later.append(free_at)
                passed.append(unit)
                if lineup.is_named(unit):
                    intake.keep_canary_place(unit)
            elif reason := intake.offer(unit):
                refused[unit] = reason
                passed.append(unit)
        self.queue.extendleft(reversed(passed))
        if intake.taken:
            self._record(intake)
        elif first and lineup.ledger.claims:
            self.time += lineup.policy.upgrade.node_duration
        elif self.begin < (
            begin := lineup.evictions_begin(self.queue, canary=self.canaries_wanted is not None)
        ):
            # The nodes that are done by now need no time before the deadline.
            self.begin = begin
        elif later:
            self.time = min(later)
        else:
            self._block(refused or dict.fromkeys(self.queue, intake.full or ""))

    def _free_at(self, unit: Unit) -> datetime:
        lineup = self.lineup
        free_at = self.time
        if unit.jobs and unit.nodes[0] not in lineup.fenced:
            free_at = max(free_at, self.begin)
        if (blocker := lineup.held.get(unit)) and blocker.until:
            free_at = max(free_at, blocker.until)
        if unit.notice:
            free_at = next_start(lineup.calendar, free_at, lineup.duration(unit)) or free_at
        return free_at

    def _record(self, intake: Intake) -> None:
        lineup = self.lineup
        duration = max(map(lineup.duration, intake.taken))
        if (notice := lineup.policy.scheduling.notice) and any(unit.jobs for unit in intake.taken):
            duration += (next_start(lineup.calendar, self.time + notice, duration) or self.time) - self.time
        self.result.waves.append(
            PlannedWave(intake.taken, self.time, duration, self.canaries_wanted is not None)
        )
        self.time += duration
        lineup.fenced.difference_update(node for unit in intake.taken for node in unit.nodes)
        if intake.split_off:
            lineup.fenced |= intake.split_off
            parts = together(lineup.snapshot, lineup.policy, intake.split_off)
            self.queue.extendleft(unit_of(lineup.snapshot, lineup.policy, part) for part in reversed(parts))
        if self.canaries_wanted is not None:
            self.canaries_wanted -= sum(len(unit.nodes) for unit in intake.taken)
            if self.canaries_wanted <= 0:
                self.canaries_wanted = None
                self.time += self.soak
                self.queue = deque(lineup.in_order(self.queue))
                self.begin = lineup.evictions_begin(self.queue, canary=False)

    def _block(self, reasons: dict[Unit, str]) -> None:
        self.result.blocked |= {node: reason for unit, reason in reasons.items() for node in unit.nodes}
        self.lineup.fenced -= self.result.blocked.keys()
        self.queue = deque(unit for unit in self.queue if unit not in reasons)
