"""Which nodes an upgrade takes next."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from models.values import share_of
from scheduler.intake import Intake
from scheduler.lineup import Lineup
from scheduler.units import Unit
from scheduler.windows import next_start, window_refusal
from scheduler.wording import stamp
from scheduler.work import work_on

_FENCED = "its gang has been stopped, and it is kept free for one of the next waves"


@dataclass(frozen=True)
class Start:
    nodes: tuple[str, ...]
    """To be claimed in one compare-and-swap."""
    evict_after: datetime | None = None
    """Set for an early cordon: until then the GPU work on the nodes may run to its end."""


@dataclass(frozen=True)
class Choice:
    """Every pending node is in exactly one of `start`, `waiting` and `blocked`."""

    start: list[Start] = field(default_factory=list)
    waiting: Mapping[str, str] = field(default_factory=dict)
    blocked: Mapping[str, str] = field(default_factory=dict)
    """These will not clear by themselves."""
    wake_at: datetime | None = None
    """When the answer changes by time alone."""
    fence: frozenset[str] = frozenset()
    """Waiting nodes of a split gang. Their `keys.OUTDATED_TAINT` must be NoSchedule before any start."""


def choose(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    pending: Collection[str],
    now: datetime,
    *,
    at_most: int | None = None,
) -> Choice:
    """Call it again whenever the cluster or the ledger changes, and at `wake_at`.

    `pending` are the nodes that need the upgrade, are in service and are unclaimed. `at_most` is the number
    of canaries still wanted; it is exceeded only where nothing smaller than a gang is to be had.
    """
    return _Chooser(Lineup(snapshot, policy, ledger, record, pending, now), at_most).choose()


class _Chooser:
    def __init__(self, lineup: Lineup, at_most: int | None) -> None:
        self.lineup, self.policy, self.now = lineup, lineup.policy, lineup.now
        self.canary = at_most is not None
        self.intake = Intake(lineup, lineup.budget, lineup.ledger.claims, at_most)
        self.start: list[Start] = []
        self.waiting: dict[str, str] = {}
        self.wake_at: list[datetime] = []
        self.evictions = Counter[str]()
        """By PodDisruptionBudget, those that drains under way have yet to make."""
        for node, claim in lineup.ledger.claims.items():
            if not claim.evict_after or claim.evict_after <= self.now:
                guarded = work_on(lineup.snapshot, self.policy, node).guarded
                self.evictions.update({budget: len(pods) for budget, pods in guarded.items()})

    def choose(self) -> Choice:
        lineup = self.lineup
        if closed := window_refusal(lineup.calendar, self.now):
            reason, opens = closed
            everyone = dict.fromkeys((node for unit in lineup.units for node in unit.nodes), reason)
            if opens is None:
                return Choice(blocked=everyone | lineup.blocked)
            return Choice([], everyone, lineup.blocked, opens, frozenset(lineup.fenced & everyone.keys()))

        begin = lineup.evictions_begin(lineup.units, canary=self.canary)
        ready, later = [], []
        patient = f"waits for its work to end, until {stamp(begin)}"
        for unit in lineup.units:
            if blocker := lineup.held.get(unit):
                self._wait(unit, blocker.reason, blocker.until)
                if blocker.until:
                    later.append((unit, max(blocker.until, begin)))
            elif unit.jobs and self.now < begin and unit.nodes[0] not in lineup.fenced:
                self._wait(unit, patient, begin)
                later.append((unit, begin))
            else:
                ready.append(unit)
        if self.canary:
            ready = self._canaries_among(ready)
        self._start_in_order(ready)
        if not self.canary:
            self._cordon_early(later)
        return self._conclude(ready)

    def _canaries_among(self, ready: list[Unit]) -> list[Unit]:
        """A named node that must wait keeps its place, and a gang is not taken while a single node waits."""
        waiting = set(self.lineup.units).difference(ready)
        for unit in filter(self.lineup.is_named, waiting):
            self.intake.keep_canary_place(unit)
        if any(len(unit.nodes) == 1 for unit in self.lineup.units):
            for unit in ready:
                if len(unit.nodes) > 1 and not self.lineup.is_named(unit):
                    self._wait(unit, "the canary goes first, on nodes outside gangs")
        return [unit for unit in ready if unit.nodes[0] not in self.waiting]

    def _start_in_order(self, ready: list[Unit]) -> None:
        intake = self.intake
        for unit in () if intake.full else self.lineup.in_order(ready, canary=self.canary):
            evict_after = self._after_notice(unit)
            # Work that is given notice is evicted in a later window, which it is known to fit.
            closed = (
                unit.notice
                and not evict_after
                and window_refusal(self.lineup.calendar, self.now, self.lineup.duration(unit))
            )
            if closed:
                self._wait(unit, *closed)
            elif reason := self._budgets_spent(unit) or intake.offer(unit):
                self._wait(unit, reason)
            else:
                taken = intake.taken[-1]
                self.start.append(Start(taken.nodes, evict_after))
                self.evictions.update({budget: len(pods) for budget, pods in taken.guarded.items()})
            if intake.full:
                break

    def _after_notice(self, unit: Unit) -> datetime | None:
        notice = self.policy.scheduling.notice
        if not (notice and unit.jobs) or unit.nodes[0] in self.lineup.fenced:
            return None
        return next_start(self.lineup.calendar, self.now + notice, self.lineup.duration(unit))

    def _budgets_spent(self, unit: Unit) -> str | None:
        """A node that would only queue behind other drains for a budget should not hold a place."""
        for budget in () if self.policy.drain.force_after_timeout else unit.guarded:
            if self.evictions[budget] >= self.lineup.allowance(budget):
                return f"PodDisruptionBudget {budget} allows no more evictions than are already under way"
        return None

    def _cordon_early(self, later: list[tuple[Unit, datetime]]) -> None:
        """Stops new work from landing where the old could otherwise never run out."""
        lineup = self.lineup
        claims = lineup.ledger.claims.values()
        places = share_of(self.policy.budget.max_early_cordons, lineup.budget.fleet_size)
        places -= sum(bool(claim.evict_after and claim.evict_after > self.now) for claim in claims)
        if places <= 0 or self.intake.full:
            return
        # Job lengths have a long tail, so the youngest work is the likeliest to end soon and free its place.
        for unit, until in sorted(later, key=lambda each: (-each[0].since, each[0].nodes)):
            if len(unit.nodes) > places or unit in lineup.to_split:
                continue
            earliest = max(until, self.now + self.policy.scheduling.notice)
            evict_after = next_start(lineup.calendar, earliest, lineup.duration(unit))
            if evict_after and not self.intake.offer(unit):
                self.start.append(Start(unit.nodes, evict_after))
                places -= len(unit.nodes)

    def _wait(self, unit: Unit, reason: str, until: datetime | None = None) -> None:
        for node in unit.nodes:
            self.waiting[node] = reason
        if until:
            self.wake_at.append(until)

    def _conclude(self, ready: list[Unit]) -> Choice:
        lineup, intake = self.lineup, self.intake
        waiting = (
            dict.fromkeys([node for unit in ready for node in unit.nodes], intake.full or "") | self.waiting
        )
        waiting |= dict.fromkeys(intake.split_off, _FENCED)
        for start in self.start:
            for node in start.nodes:
                waiting.pop(node, None)
        blocked = lineup.blocked
        if not (self.start or lineup.ledger.claims):
            # No node is on its way back, so nothing that we do will make room.
            blocked |= {node: waiting.pop(node) for unit in intake.crowded for node in unit.nodes}
        fence = frozenset((lineup.fenced | intake.split_off) & waiting.keys())
        return Choice(self.start, waiting, blocked, min(self.wake_at, default=None), fence)
