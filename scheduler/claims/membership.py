"""Which nodes belong to an upgrade.

A node belongs from its first claim on, whatever happens to its labels: an upgrade changes some labels itself,
and a node that it breaks loses others.
"""

from itertools import compress
from typing import NamedTuple

from models.cluster.base import Requirement
from models.cluster.node import Node
from models.goal import Goal
from models.history import HistoryEntry, Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec, attempt_at
from scheduler.common.memo import remembered
from scheduler.fleet.gpus import in_fleet
from scheduler.fleet.versions import has_reached


class Selection(NamedTuple):
    """All of a spec's selectors."""

    labels: frozenset[tuple[str, str]]
    expressions: frozenset[Requirement]
    names: frozenset[str] | None

    @classmethod
    def of(cls, spec: UpgradeSpec) -> "Selection":
        expressions = (
            Requirement(key=each.key, operator=each.operator, values=tuple(sorted(each.values)))
            for each in spec.match_expressions
        )
        names = frozenset(spec.nodes) if spec.nodes else None
        return cls(frozenset(spec.node_selector.items()), frozenset(expressions), names)

    def matches(self, node: Node) -> bool:
        named = self.names is None or node.name in self.names
        labelled = named and node.labels.items() >= self.labels
        return labelled and all(each.matches(node.labels) for each in self.expressions)


class Membership(NamedTuple):
    """All of an upgrade's record that says whether a node is its own."""

    name: str
    goal: Goal
    selector: Selection
    attempt: str
    adopted: frozenset[str]
    first_attempt: str
    """Entries of the same name from before this attempt are those of another start."""

    @classmethod
    def of(cls, record: UpgradeRecord) -> "Membership":
        # A new start reads the selector afresh, but a rollback undoes every start.
        since = (record.rolling_back and record.first_start) or record.asked_at
        spec, adopted = record.spec, frozenset(record.adopted)
        return cls(spec.name, spec.goal, Selection.of(spec), record.attempt, adopted, attempt_at(since))

    def is_current(self, entry: HistoryEntry) -> bool:
        """Whether the entry is of the present attempt."""
        return entry.upgrade == self.name and (entry.attempt == self.attempt or entry.token in self.adopted)

    def aims_as(self, entry: HistoryEntry) -> bool:
        """Whether the entry has its name and its goal, whichever start it is of."""
        return (entry.upgrade, entry.target) == (self.name, self.goal)

    def made(self, entry: HistoryEntry) -> bool:
        if entry.attempt is None:
            # Someone started the node's workflow by hand, under this name.
            return self.aims_as(entry)
        return self.is_current(entry) or (entry.upgrade == self.name and entry.attempt >= self.first_attempt)

    def has_claimed(self, node: Node) -> bool:
        return any(map(self.made, node.history))

    def selects(self, node: Node) -> bool:
        return self.selector.matches(node)


def entries_for(node: Node, spec: UpgradeSpec | Membership) -> list[HistoryEntry]:
    ours = spec.name, spec.goal
    return [entry for entry in node.history if (entry.upgrade, entry.target) == ours]


def selected(snapshot: Snapshot, policy: Policy, spec: UpgradeSpec) -> dict[str, Node]:
    """The nodes that match a spec's selector now."""
    nodes, selector = snapshot.nodes, Selection.of(spec)
    return dict(compress(nodes.items(), _is_selected.each(snapshot, policy, nodes, selector)))


def members(snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord) -> dict[str, Node]:
    """The selected nodes, and every other that the upgrade holds or has held."""
    nodes = snapshot.nodes
    found = dict(compress(nodes.items(), is_member.each(snapshot, policy, nodes, Membership.of(record))))
    for name, claim in ledger.claims.items():
        if claim.upgrade == record.spec.name and name in nodes:
            found[name] = nodes[name]
    return found


def running_record(ledger: Ledger, spec: UpgradeSpec) -> UpgradeRecord | None:
    """The record of the upgrade that was started with this very spec, unless it has ended."""
    record = ledger.upgrades.get(spec.name)
    return record if record and not record.result and record.spec == spec else None


def nodes_of(snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec) -> dict[str, Node]:
    """The members of the spec's upgrade if that is running, else the nodes that it would start with."""
    if record := running_record(ledger, spec):
        return members(snapshot, policy, ledger, record)
    return selected(snapshot, policy, spec)


@remembered
def _is_selected(snapshot: Snapshot, policy: Policy, name: str, selector: Selection) -> bool:
    node = snapshot.get(Node, name)
    return bool(node and selector.matches(node) and in_fleet(snapshot, policy, name))


@remembered
def is_member(snapshot: Snapshot, policy: Policy, name: str, upgrade: Membership) -> bool:
    node = snapshot.get(Node, name)
    if node is None:
        return False
    if (upgrade.selects(node) and in_fleet(snapshot, policy, name)) or upgrade.has_claimed(node):
        return True
    # What an earlier start has finished still counts, its canaries above all.
    finished = (upgrade.name, upgrade.goal, Outcome.UPGRADED)
    was_ours = any((entry.upgrade, entry.target, entry.outcome) == finished for entry in node.history)
    return was_ours and not node.changed and has_reached(policy, node, upgrade.goal)
