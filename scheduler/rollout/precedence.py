"""Which of several upgrades has the say over a node. An older one never undoes a later one."""

from datetime import datetime
from typing import NamedTuple

from models.cluster.node import Node
from models.goal import DRAIN, Goal
from models.history import HistoryEntry, Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.upgrade import UpgradeRecord
from scheduler.claims.membership import Membership, entries_for
from scheduler.fleet.versions import has_reached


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
        changes = [entry for entry in node.history if changed(entry, goal)]
        if changes and not self.upgrade.made(last := changes[-1]):
            other = next((each for each in self.others if each.upgrade.made(last)), None)
            if other and last.attempt is not None:
                # A later upgrade that has been rolled back has nothing left to undo.
                later = other.later and last.target == other.upgrade.goal
            else:
                later = last.since > self.asked_at
            # A new start makes an upgrade the later one, but its rollback still undoes only its own work.
            between = self.rolling_back and bool(_differences(Goal(last.target or ""), goal))
            # The way back also comes from starts that the ledger has forgotten.
            ours = (self.upgrade.made(each) or each in entries_for(node, self.upgrade) for each in changes)
            if later or (between and any(ours)):
                return f"{last.owner} has since taken it to {last.target}"
        for other in self.others:
            wanted = other.later and not other.rolling_back and other.upgrade.selects(node)
            if wanted and has_reached(policy, node, theirs := _differences(other.upgrade.goal, goal)):
                return f"the later upgrade {other.upgrade.name} wants it at {theirs}"
        return None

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
    touched = entry.changed or entry.outcome in (Outcome.UPGRADED, Outcome.QUARANTINED)
    return touched and goal.overlaps(entry.target or "")


def _differences(theirs: Goal, ours: Goal) -> Goal:
    return Goal.of(
        {name: each for name, each in theirs.versions.items() if ours.versions.get(name, each) != each}
    )
