"""Whether more nodes may go out of service."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from typing import Self

from models.ledger import Ledger, Purpose
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeSpec
from models.values import share_of
from scheduler.claims.budget_labels import with_lost_labels
from scheduler.claims.membership import nodes_of
from scheduler.common.text import counted, some
from scheduler.fleet.gpus import fleet
from scheduler.fleet.node_state import is_kept
from scheduler.fleet.topology import level_label


@dataclass(frozen=True, eq=False)
class _Cap:
    """A limit on how many of some nodes are unavailable."""

    name: str
    nodes: Set[str]
    limit: int


@dataclass(frozen=True, eq=False)
class _Level:
    name: str
    domain_of: dict[str, str]
    caps: dict[str, _Cap]
    max_domains: int | None

    def domains(self, nodes: Collection[str]) -> set[str]:
        return {self.domain_of[node] for node in nodes if node in self.domain_of}


class Budget:
    """Every limit of the policy, and of an upgrade's spec, against the nodes that are out now."""

    limit: int
    """`budget.maxUnavailable`, as a count."""
    unavailable: set[str]
    """Fleet-wide: claimed, cordoned or NotReady."""

    def __init__(
        self, snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec | None = None
    ) -> None:
        nodes = fleet(snapshot, policy)
        self.fleet_size = len(nodes)
        self.limit = share_of(policy.budget.max_unavailable, len(nodes))
        self._max_parallel = policy.budget.max_parallel
        self._claimed = set(ledger.claims)
        down = {name for name, node in nodes.items() if node.unschedulable or not node.ready}
        self.unavailable = down | self._claimed
        cordoned = (nodes[name] for name in down if nodes[name].unschedulable)
        self._ours = {node.name: node.state for node in cordoned if node.state}
        # A kept node holds the place of the claim that is to come.
        self._kept = {name for name in self._ours if is_kept(nodes[name])}
        if policy.budget.pools or policy.budget.levels:
            nodes |= {name: with_lost_labels(nodes[name]) for name in down}
        self._verdicts: dict[tuple[_Cap, int], str | None] = {}

        def cap(name: str, members: Set[str], share: int | str) -> _Cap:
            return _Cap(name, members, share_of(share, len(members)))

        def labelled(selector: dict[str, str]) -> set[str]:
            return {name for name, node in nodes.items() if node.has_labels(selector)}

        # These hold for every node that the caller may ask about; the others, for some.
        self._overall = [_Cap("the budget", nodes.keys() | self._claimed, self.limit)]
        if spec and spec.max_unavailable is not None:
            ours = nodes_of(snapshot, policy, ledger, spec).keys()
            self._overall.append(cap(f"the budget of {spec.title}", ours, spec.max_unavailable))
        self._pools = [
            cap(f"the budget of pool {pool.name}", labelled(pool.node_selector), pool.max_unavailable)
            for pool in policy.budget.pools
        ]
        self._levels = []
        for level in policy.budget.levels:
            label = level_label(snapshot, level.level)
            domain_of = {name: node.labels[label] for name, node in nodes.items() if label in node.labels}
            members: defaultdict[str, set[str]] = defaultdict(set)
            for name, domain in domain_of.items():
                members[domain].add(name)
            caps = {
                domain: cap(f"the budget of {level.level} {domain}", names, level.max_unavailable)
                for domain, names in members.items()
            }
            self._levels.append(_Level(level.level, domain_of, caps, level.max_domains))

    def refusal(self, nodes: Collection[str], purpose: Purpose) -> str | None:
        """Why these nodes cannot all be claimed now, or None if they can."""
        unclaimed = set(nodes) - self._claimed
        in_service = unclaimed - self.unavailable
        for cap in self._caps_over(in_service):
            # A node outside the fleet is not ours to take, and at least gets no free pass.
            wanted = len(in_service if cap is self._overall[0] else in_service & cap.nodes)
            if verdict := self._verdict(cap, wanted):
                return verdict
        if unclaimed and self._in_work(unclaimed) > self._places(purpose):
            return self._crowded(purpose, len(unclaimed))
        for level in self._levels:
            if level.max_domains is not None:
                in_work, asked = level.domains(self._claimed | self._kept), level.domains(unclaimed)
                if asked - in_work and len(asked | in_work) > level.max_domains:
                    state = f"work is under way in {some(in_work)}" if in_work else f"these span {len(asked)}"
                    return (
                        f"the budget allows work in {level.max_domains} of {level.name} at once, and {state}"
                    )
        return None

    def take(self, nodes: Collection[str]) -> None:
        """Counts these nodes as claimed."""
        self._claimed.update(nodes)
        self.unavailable.update(nodes)
        self._verdicts.clear()

    def slots(self, purpose: Purpose) -> int:
        """How many more nodes in service may be claimed, before pools and levels have their say."""
        left = [cap.limit - len(self.unavailable & cap.nodes) for cap in self._overall]
        return max(min(*left, self._places(purpose) - self._in_work()), 0)

    def exhausted(self, purpose: Purpose) -> str | None:
        """Why not one more node in service may be claimed, if so."""
        for cap in self._overall:
            if verdict := self._verdict(cap, 1):
                return verdict
        return self._crowded(purpose, 1) if self._in_work() >= self._places(purpose) else None

    def after_returning(self, nodes: Collection[str]) -> Self:
        """A copy in which these nodes are back in service."""
        other = copy.copy(self)
        other._claimed = self._claimed.difference(nodes)
        other._kept = self._kept.difference(nodes)
        other.unavailable = self.unavailable.difference(nodes)
        other._verdicts = {}
        return other

    def waves_for(self, groups: Sequence[Collection[str]]) -> int:
        """About how many times the budget must fill and empty to take these groups whole, in order."""
        width = max(self.slots("upgrade"), 1)
        waves = left = 0
        for size in map(len, groups):
            if size > left:
                more = math.ceil(size / width)
                waves, left = waves + more, more * width
            left -= size
        if not (self._pools or self._levels):
            return waves
        nodes = set[str]().union(*groups)

        def under(cap: _Cap) -> int:
            return math.ceil(len(nodes & cap.nodes) / max(cap.limit - len(self.unavailable & cap.nodes), 1))

        bounds = [waves, *map(under, self._pools)]
        for level in self._levels:
            each = [under(cap) for cap in level.caps.values()]
            bounds += [*each, math.ceil(sum(each) / level.max_domains) if level.max_domains else 0]
        return max(bounds)

    def _in_work(self, unclaimed: Set[str] = frozenset()) -> int:
        return len(self._claimed) + len((self._kept - self._claimed) | unclaimed)

    def _caps_over(self, nodes: Collection[str]) -> list[_Cap]:
        domains = [level.caps[each] for level in self._levels for each in sorted(level.domains(nodes))]
        return self._overall + self._pools + domains

    def _places(self, purpose: Purpose) -> int:
        return self._max_parallel if purpose == "repair" else max(self._max_parallel - 1, 1)

    def _verdict(self, cap: _Cap, wanted: int) -> str | None:
        if (cap, wanted) not in self._verdicts:
            self._verdicts[cap, wanted] = self._over(cap, wanted)
        return self._verdicts[cap, wanted]

    def _over(self, cap: _Cap, wanted: int) -> str | None:
        out = self.unavailable & cap.nodes
        if not wanted or len(out) + wanted <= cap.limit:
            return None
        allows = f"{cap.name} allows {counted(cap.limit, 'unavailable node')}"
        if wanted > cap.limit:
            return f"{allows}, and this needs {wanted}"
        down = out - self._claimed - self._kept
        needs = f"; this needs {wanted} at once" if wanted > 1 else ""
        if len(down) + wanted > cap.limit:
            used = "is used up" if len(down) >= cap.limit else "is partly taken"
            if self._ours.keys().isdisjoint(down):
                cause = f"nodes that are cordoned or NotReady, not by our work: {some(down)}"
                return f"{allows}, and {used} by {cause}{needs}"
            return f"{allows}, and {used}: {self._by_state(down)}{needs}"
        also = f", {self._by_state(down)}" if down else ""
        return f"{allows}: {len(out) - len(down)} being worked on{also}{needs}"

    def _by_state(self, down: Collection[str]) -> str:
        names: defaultdict[str, list[str]] = defaultdict(list)
        for name in down:
            names[self._ours.get(name, "cordoned or NotReady")].append(name)
        return ", ".join(f"{len(each)} {state} ({some(each)})" for state, each in sorted(names.items()))

    def _crowded(self, purpose: Purpose, wanted: int) -> str:
        kept = ", one of them kept for repairs" if self._places(purpose) < self._max_parallel else ""
        allows = f"budget.maxParallel allows work on {counted(self._max_parallel, 'node')}{kept}"
        if wanted > self._places(purpose):
            return f"{allows}, and this needs {wanted}"
        return f"{allows}: {self._in_work()} being worked on"
