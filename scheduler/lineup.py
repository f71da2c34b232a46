"""An upgrade's pending nodes as units: which can never go, and in what order the others should."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from operator import attrgetter

from models.cluster.pod import DisruptionBudget
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from models.values import format_duration
from scheduler.blocker import Blocker, in_force
from scheduler.budget import Budget
from scheduler.fence import is_fenced
from scheduler.units import Unit, together, units_of
from scheduler.what_if import WhatIf
from scheduler.windows import last_start, next_start

# Nodes take longer than expected more often than not.
_DEADLINE_MARGIN = 1.25


class Lineup:
    """What `choose` and `plan_upgrade` both start from."""

    calendar: Policy
    """The policy, without its windows and freezes if the upgrade is urgent."""
    at_rest: Budget
    """The budget as it will be once the claimed nodes are back."""
    blocked: dict[str, str]
    units: list[Unit]
    """Those that are not blocked, in no order."""
    held: dict[Unit, Blocker]
    """Those of them that must wait, with what they will wait for longest."""
    to_split: set[Unit]
    """Those of them that are larger than the budget."""
    fenced: set[str]
    """The nodes left of a gang that is being split."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        ledger: Ledger,
        record: UpgradeRecord,
        pending: Collection[str],
        now: datetime,
    ) -> None:
        if record.spec.urgent:
            always = policy.scheduling.model_copy(update={"windows": [], "freezes": []})
            self.calendar = policy.model_copy(update={"scheduling": always})
        else:
            self.calendar = policy
        self.snapshot, self.policy, self.ledger, self.record, self.now = snapshot, policy, ledger, record, now
        self.budget = Budget(snapshot, policy, ledger, record.spec)
        self.at_rest = self.budget.after_returning(ledger.claims)
        self.what_if = WhatIf(snapshot, policy, ledger.claims)
        self._shortages: dict[Unit, str | None] = {}
        self._first = {name: place for place, name in reversed(list(enumerate(record.spec.first)))}
        self.blocked, self.units, self.held, self.to_split = {}, [], {}, set()
        nodes = snapshot.nodes
        splitting = policy.scheduling.split_gangs
        self.fenced = {name for name in pending if is_fenced(nodes.get(name))} if splitting else set()
        # With room for a node and no narrower limit, single nodes need not be asked about one by one.
        singles_fit = self.at_rest.room("upgrade") and not (policy.budget.pools or policy.budget.levels)
        for unit in units_of(snapshot, policy, set(pending), self.fenced):
            plain = singles_fit and len(unit.nodes) == 1 and not (unit.blockers or unit.notice)
            if not plain and (reason := self._why_blocked(unit)):
                self.blocked.update(dict.fromkeys(unit.nodes, reason))
            else:
                self.units.append(unit)

    def _why_blocked(self, unit: Unit) -> str | None:
        blockers = in_force(unit.blockers, self.now, self.policy.scheduling.longest_protection)
        if blockers and blockers[0].lasting:
            more = sum(each.lasting for each in blockers) - 1
            return blockers[0].reason + (f" (and {more} more; see `gpurefit node explain`)" if more else "")
        if unit.notice and not next_start(self.calendar, self.now, self.duration(unit)):
            needed = format_duration(self.duration(unit))
            return f"no maintenance window is as long as the {needed} that it needs with checkpoint notice"
        if refusal := self.at_rest.refusal(unit.nodes, "upgrade"):
            parts = together(self.snapshot, self.policy, unit.nodes)
            if len(parts) == 1 or any(self.at_rest.refusal(part, "upgrade") for part in parts):
                return refusal if len(unit.nodes) == 1 else f"cannot take {unit.describe()}: {refusal}"
            if not self.policy.scheduling.split_gangs:
                remedy = "raise the budget, or set scheduling.splitGangs"
                return f"cannot take {unit.describe()}: {refusal}; {remedy}"
            self.to_split.add(unit)
        if blockers:
            self.held[unit] = blockers[0]
        return None

    def duration(self, unit: Unit) -> timedelta:
        return self.policy.upgrade.node_duration + unit.notice

    def is_named(self, unit: Unit) -> bool:
        """Whether the spec wants it first."""
        return not self._first.keys().isdisjoint(unit.nodes)

    def ranked(self, units: Iterable[Unit], *, canary: bool = False) -> list[list[Unit]]:
        """Tiers of units, each with its cheapest first."""
        return [sorted(tier, key=attrgetter("cost")) for tier in self._tiers(units, canary)]

    def _tiers(self, units: Iterable[Unit], canary: bool) -> list[list[Unit]]:
        tiers: defaultdict[tuple[int, ...], list[Unit]] = defaultdict(list)
        special = canary or self._first or self.fenced
        for unit in units:
            usual = unit.non_preemptible, unit.jobs > 0
            tiers[self._precedence(unit, canary) + usual if special else usual].append(unit)
        return [tiers[tier] for tier in sorted(tiers)]

    def _precedence(self, unit: Unit, canary: bool) -> tuple[int, ...]:
        """Ahead of idle and busy nodes: named ones, then the rest of a split gang. A canary avoids gangs."""
        unnamed = len(self._first)
        place = min(self._first.get(node, unnamed) for node in unit.nodes) if unnamed else 0
        in_gang = canary and any(len(gang.nodes) > 1 for gang in unit.stopped + unit.shrunk)
        size = len(unit.nodes) if canary else 0
        return place, unit.nodes[0] not in self.fenced, size, in_gang

    def in_order(self, units: Iterable[Unit], *, canary: bool = False) -> Iterator[Unit]:
        """As ranked, except that work with nowhere to go comes last in its tier."""
        for tier in self._tiers(units, canary):
            # Usually only the first few of thousands are wanted.
            heap, crowded = [(unit.cost, unit) for unit in tier], []
            heapq.heapify(heap)
            while heap:
                _, unit = heapq.heappop(heap)
                if unit.jobs and len(tier) > 1 and self.shortage(unit):
                    crowded.append(unit)
                else:
                    yield unit
            yield from crowded

    def shortage(self, unit: Unit) -> str | None:
        """Why the unit's work would not fit elsewhere, were it taken alone."""
        if unit not in self._shortages:
            self._shortages[unit] = self.what_if.shortage(unit, work_only=True)
        return self._shortages[unit]

    def needs_room(self, unit: Unit) -> bool:
        """By the policy, or because a budget lets the next pod go only once the last runs again."""
        if unit.jobs and self.policy.scheduling.require_spare_capacity:
            return True
        return not self.policy.drain.force_after_timeout and any(
            len(pods) > max(self.allowance(budget), 1) for budget, pods in unit.guarded.items()
        )

    def allowance(self, budget: str) -> int:
        found = self.snapshot.get(DisruptionBudget, budget)
        return found.disruptions_allowed if found else 0

    def evictions_begin(self, units: Collection[Unit], *, canary: bool) -> datetime:
        """The last moment from which evicting what still runs lets the upgrade meet its deadline."""
        deadline, spec = self.record.deadline, self.record.spec
        if deadline is None or deadline <= self.now or not units:
            return self.now
        # Nodes in progress need a turn too, and those cordoned early have theirs still to come.
        groups: list[Collection[str]] = [(node,) for node in self.ledger.claims]
        groups += [unit.nodes for tier in self.ranked(units) for unit in tier]
        waves = self.at_rest.waves_for(groups) + canary
        turns = math.ceil(waves * _DEADLINE_MARGIN) + 1
        begin = last_start(self.calendar, self.now, deadline, turns, max(map(self.duration, units)))
        soak = spec.canary.soak if canary and spec.canary else timedelta()
        return self.now + max(begin - self.now - soak - waves * self.policy.scheduling.notice, timedelta())
