"""Which of several upgrades has the say over a node. An older one never undoes a later one."""

from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from models.cluster.node import Node
from models.goal import DRAIN, Goal
from models.history import HistoryEntry, Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.upgrade import UpgradeRecord
from scheduler.claims.membership import Membership
from scheduler.fleet.versions import has_reached, is_version


class _Other(NamedTuple):
    upgrade: Membership
    later: bool
    running: bool
    rolling_back: bool


class Precedence(NamedTuple):
    """One upgrade among the others in the ledger that change the same things."""

    upgrade: Membership
    asked_at: datetime
    rolling_back: bool
    others: tuple[_Other, ...]

    @classmethod
    def of(cls, ledger: Ledger, record: UpgradeRecord) -> "Precedence":
        others = tuple(
            _Other(Membership.of(other), is_later(other, record), not other.result, other.rolling_back)
            for name, other in ledger.upgrades.items()
            if name != record.spec.name and contend(record.spec.goal, other.spec.goal)
        )
        return cls(Membership.of(record), record.asked_at, record.rolling_back, others)

    def superseded(self, policy: Policy, node: Node) -> str | None:
        """Why the node's versions are no longer this upgrade's to change."""
        goal = self.upgrade.goal
        for part in goal.versions:
            changes = self.standing(node, part)
            if changes and self._gives_way(changes):
                return f"{changes[-1].owner} has since taken it to {changes[-1].target}"
        for other in self.others:
            wanted = other.later and not other.rolling_back and other.upgrade.selects(node)
            if wanted and has_reached(policy, node, theirs := _differences(other.upgrade.goal, goal)):
                return f"the later upgrade {other.upgrade.name} wants it at {theirs}"
        return None

    def standing(self, node: Node, part: str) -> list[HistoryEntry]:
        """The changes of the driver or of one step, without those that another upgrade has taken back."""
        changes: list[HistoryEntry] = []
        for entry in node.history:
            if part in entry.sets:
                undone = _undone(changes, entry, part) if self._may_be_a_rollback(entry) else 0
                changes = changes[:-undone] if undone else [*changes, entry]
        return changes

    def _may_be_a_rollback(self, entry: HistoryEntry) -> bool:
        """Of another upgrade, which the ledger may have forgotten."""
        if entry.outcome != Outcome.UPGRADED or entry.attempt is None or entry.upgrade == self.upgrade.name:
            return False
        return not any(each.upgrade.aims_as(entry) for each in self.others)

    def _gives_way(self, changes: list[HistoryEntry]) -> bool:
        last = changes[-1]
        if self._is_ours(last):
            return False
        other = next((each for each in self.others if each.upgrade.made(last)), None)
        if other and last.attempt is not None:
            if not other.upgrade.aims_as(last) and not _differences(
                Goal(last.target or ""), self.upgrade.goal
            ):
                # A rollback that has failed, or whose way there is no longer in the history.
                return False
            later = other.later and other.upgrade.aims_as(last)
        else:
            later = last.since > self.asked_at
        # A new start makes an upgrade the later one, but its rollback still undoes only its own work.
        return later or (self.rolling_back and any(map(self._is_ours, changes)))

    def _is_ours(self, entry: HistoryEntry) -> bool:
        """The way back also comes from starts that the ledger has forgotten."""
        return self.upgrade.made(entry) or self.upgrade.aims_as(entry)

    def rival(self, node: Node) -> str | None:
        """The running upgrade that goes first, where a change of labels has put a node in two.

        That is the one that has claimed it before, and otherwise the later one.
        """
        for other in self.others:
            if other.running:
                claimed = other.upgrade.has_claimed(node)
                wanted = claimed or (not other.rolling_back and other.upgrade.selects(node))
                if wanted and (claimed, other.later) > (self.upgrade.has_claimed(node), False):
                    return other.upgrade.name
        return None


def is_later(record: UpgradeRecord, than: UpgradeRecord) -> bool:
    return (record.asked_at, record.spec.name) > (than.asked_at, than.spec.name)


def contend(goal: Goal, other: Goal) -> bool:
    """Whether two rollouts cannot both have one node. All others share it."""
    return goal.overlaps(other) or goal == other == DRAIN


def changed(entry: HistoryEntry, goal: Goal) -> bool:
    """Whether an upgrade may have left other versions of the goal's things than the ones it found."""
    return not goal.versions.keys().isdisjoint(entry.sets)


def _undone(changes: list[HistoryEntry], entry: HistoryEntry, part: str) -> int:
    """How many of the last changes an entry takes back: its own upgrade's, to what they had found."""
    own = takewhile(lambda each: each.upgrade == entry.upgrade, reversed(changes))
    version = entry.sets[part]
    depths = (
        depth
        for depth, each in enumerate(own, 1)
        if each.sets[part] != version and is_version(part, each.before.get(part), version)
    )
    return max(depths, default=0)


def _differences(theirs: Goal, ours: Goal) -> Goal:
    return Goal.of(
        {name: each for name, each in theirs.versions.items() if ours.versions.get(name, each) != each}
    )
