"""Fills the budget's free places at one moment, one unit after another."""

from collections.abc import Collection

from scheduler.budget import Budget
from scheduler.lineup import Lineup
from scheduler.units import Unit, together, unit_of

_CANARY_FIRST = "the canary goes first"


class Intake:
    taken: list[Unit]
    crowded: list[Unit]
    """Those that were refused because their pods would have nowhere to go."""
    full: str | None
    """Why no unit at all can be taken any more."""
    split_off: set[str]
    """The other nodes of a gang that was split here."""

    def __init__(self, lineup: Lineup, budget: Budget, claimed: Collection[str], at_most: int | None) -> None:
        """`budget` changes as units are taken. `at_most` is the number of canaries still wanted."""
        self.taken, self.crowded, self.split_off = [], [], set()
        self._lineup, self._budget, self._canaries_wanted = lineup, budget, at_most
        self._leaving = set(claimed)
        self._kept: tuple[Unit, Budget] | None = None
        self.full = self._why_full()

    def offer(self, unit: Unit) -> str | None:
        """Takes the unit, or the first part of one that must be split. Otherwise says why not."""
        if self.full:
            return self.full
        if unit in self._lineup.to_split:
            return self._split(unit)
        wanted = self._canaries_wanted
        # Only the first canary may be a gang that is larger than what was asked for.
        if wanted is not None and len(unit.nodes) > wanted and (self.taken or self._canary_is_out()):
            return _CANARY_FIRST
        if refusal := self._refusal(unit):
            return refusal
        self._take(unit)
        return None

    def keep_canary_place(self, unit: Unit) -> None:
        """For a unit that the spec names as a canary, and that cannot go yet."""
        if self._canaries_wanted is not None:
            self._canaries_wanted -= len(unit.nodes)
            self.full = self._why_full()

    def _canary_is_out(self) -> bool:
        claims = self._lineup.ledger.claims
        return any(
            claims[node].upgrade == self._lineup.record.spec.name for node in self._leaving & claims.keys()
        )

    def _refusal(self, unit: Unit) -> str | None:
        if refusal := self._budget.refusal(unit.nodes, "upgrade"):
            if len(unit.nodes) == 1:
                return refusal
            if self._kept is None:
                # Or single nodes would take each place as it frees, and the gang would starve.
                self._kept = unit, self._budget.after_returning(())
                self._kept[1].take(unit.nodes)
                self.full = self._why_full()
            return f"waits to take {unit.describe()} at once; {refusal}"
        if self._kept and self._kept[1].refusal(unit.nodes, "upgrade"):
            return self._kept_reason(self._kept[0])
        for gang in unit.shrunk if unit.nodes[0] not in self._lineup.fenced else ():
            if not gang.survives(self._leaving.union(unit.nodes)):
                return f"{gang} has shrunk as far as it can; it waits for its other nodes to return"
        if self._lineup.needs_room(unit):
            rivals = [each for each in self.taken if each.jobs or each.guarded]
            if shortage := self._lineup.shortage(unit) or self._lineup.what_if.shortage(
                *rivals, unit, work_only=True
            ):
                self.crowded.append(unit)
                return f"no spare capacity: {shortage}"
        return None

    def _take(self, unit: Unit) -> None:
        self.taken.append(unit)
        self._leaving.update(unit.nodes)
        self._budget.take(unit.nodes)
        if self._kept:
            self._kept[1].take(unit.nodes)
        if self._canaries_wanted is not None:
            self._canaries_wanted -= len(unit.nodes)
        self.full = self._why_full()

    def _split(self, unit: Unit) -> str | None:
        lineup = self._lineup
        if self.split_off or lineup.fenced:
            return "another gang that is larger than the budget is being upgraded in waves"
        budget = self._kept[1] if self._kept else self._budget
        nodes: list[str] = []
        refusal = None
        # The first wave must be one that stops the gang, or its other pods would stay behind the fence.
        critical = {node for gang in unit.stopped for node in gang.critical}
        for part in sorted(together(lineup.snapshot, lineup.policy, unit.nodes), key=critical.isdisjoint):
            if self._canaries_wanted is not None and len(nodes) >= self._canaries_wanted:
                break
            refusal = budget.refusal([*nodes, *part], "upgrade")
            if refusal is None:
                nodes += part
        if not nodes:
            return refusal
        self._take(unit_of(lineup.snapshot, lineup.policy, tuple(sorted(nodes))))
        self.split_off = set(unit.nodes).difference(nodes)
        return None

    def _why_full(self) -> str | None:
        if self._canaries_wanted is not None and self._canaries_wanted <= 0:
            return _CANARY_FIRST
        if exhausted := self._budget.exhausted("upgrade"):
            return exhausted
        return self._kept_reason(self._kept[0]) if self._kept and self._kept[1].exhausted("upgrade") else None

    @staticmethod
    def _kept_reason(unit: Unit) -> str:
        return f"the free places are kept for {unit.describe()}"
