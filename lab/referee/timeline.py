"""The record, arranged to answer what a node looked like at some time, and who held it."""

import bisect
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from lab.api import Object


@dataclass(frozen=True)
class Change:
    kind: str
    uid: str
    revision: int
    at: float
    gone: bool
    facts: Object


@dataclass(eq=False)
class Claim:
    node: str
    entry: Object
    """As the ledger first had it."""
    granted: Change
    ended: Change | None = None
    handed_over: bool = False

    @property
    def until(self) -> float:
        return self.ended.at if self.ended else float("inf")


@dataclass(frozen=True)
class LedgerState:
    change: Change
    content: Object
    claims: dict[str, Claim]

    def section(self, name: str) -> Object:
        return self.content.get(name) or {}

    def newly_granted(self) -> list[Claim]:
        return [claim for claim in self.claims.values() if claim.granted is self.change]


class Timeline:
    def __init__(self, changes: list[Change]) -> None:
        self.nodes: defaultdict[str, list[Change]] = defaultdict(list)
        self.ledgers: list[LedgerState] = []
        self._claims: dict[tuple[str, str | None], Claim] = {}
        for change in changes:
            if change.kind == "node":
                self.nodes[change.facts["name"]].append(change)
            elif change.kind == "ledger" and not change.gone:
                self._follow_ledger(change)

    @property
    def claims(self) -> list[Claim]:
        return list(self._claims.values())

    def node_before(self, name: str, change: Change) -> Change | None:
        """The node's latest state when that change was made, or None if it did not exist."""
        states = self.nodes.get(name, [])
        return _existing(states, bisect.bisect(states, change.revision, key=lambda each: each.revision))

    def node_at(self, name: str, at: float) -> Change | None:
        states = self.nodes.get(name, [])
        return _existing(states, bisect.bisect(states, at, key=lambda each: each.at))

    def views(self, change: Change, moment: float) -> Iterator[tuple[str, list[Object]]]:
        """Each GPU node, with every state that the engine could have believed it in at that change."""
        for name, states in self.nodes.items():
            last = bisect.bisect(states, change.revision, key=lambda each: each.revision)
            first = min(bisect.bisect(states, change.at - moment, key=lambda each: each.at), last)
            believed = states[max(first - 1, 0) : last]
            if views := [each.facts for each in believed if each.facts["gpu"] and not each.gone]:
                yield name, views

    def _follow_ledger(self, change: Change) -> None:
        try:
            content = ledger_content(change.facts)
            entries = {node: dict(entry) for node, entry in (content.get("claims") or {}).items()}
        except (ValueError, TypeError, AttributeError):
            return
        claims = {}
        for node, entry in entries.items():
            # A claim that is entered again after the ledger was lost is the same claim.
            claims[node] = self._claims.setdefault((node, entry.get("token")), Claim(node, entry, change))
            claims[node].ended = None
        for node, claim in self.ledgers[-1].claims.items() if self.ledgers else ():
            if claims.get(node) is not claim:
                claim.ended, claim.handed_over = change, node in claims
        self.ledgers.append(LedgerState(change, content, claims))


def ledger_content(data: Object) -> Object:
    content = dict(json.loads(data.get("ledger.json") or "{}"))
    if apart := json.loads(data.get("rollouts.json") or "{}"):
        content["upgrades"] = apart | (content.get("upgrades") or {})
    return content


def matches(selector: dict[str, str], facts: Object) -> bool:
    """Release 0.1.0 recorded no labels, so every node of its labs matches."""
    return bool(selector.items() <= facts.get("labels", selector).items())


def _existing(states: list[Change], count: int) -> Change | None:
    return states[count - 1] if count and not states[count - 1].gone else None
