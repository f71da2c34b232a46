"""What the trials so far show about each node, and about the links between domains."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.benchmarks.pairing import Place, domains

# A node keeps only so many results, and the trials are rebuilt from them.
MOST_TRIALS = 8


class Trial(NamedTuple):
    """One run of one node or pair. With neither `slow` nor `problem`, it passed."""

    nodes: tuple[str, ...]
    slow: str | None = None
    """How it fell short."""
    problem: str | None = None
    """Why it has no result."""


class Setback(NamedTuple):
    """A trial that did not pass, as one of its nodes sees it."""

    at: int
    partner: str
    """The node itself, if it ran alone."""
    slow: bool
    text: str


class Evidence:
    def __init__(self, places: Mapping[str, Place], trials: Sequence[Trial], size: int) -> None:
        self.places = places
        self.size = size
        self.trials: Counter[str] = Counter()
        self.passed_at: dict[str, int] = {}
        self.passed_with: dict[str, str] = {}
        # A slow node slows every trial that it is in, so a pass wipes out what came before it.
        self.setbacks: defaultdict[str, list[Setback]] = defaultdict(list)
        self._members = Counter(domain for place in places.values() for domain in domains(place))
        self._uplinks = {
            node: frozenset(each for each in domains(place)[1:] if self._members[each] > 1)
            for node, place in places.items()
        }
        self._crossed: set[Place] = set()
        for at, trial in enumerate(trials):
            self._record(at, trial)
        self.good = {node for node in self.passed_at if self._still_good(node)}
        self.suspects = sorted(node for node in places if self.trials[node] and node not in self.good)

    def _record(self, at: int, trial: Trial) -> None:
        text = trial.slow if trial.problem is None else trial.problem
        for node, partner in zip(trial.nodes, reversed(trial.nodes), strict=True):
            self.trials[node] += 1
            if text is not None:
                self.setbacks[node].append(Setback(at, partner, trial.problem is None, text))
                continue
            self.passed_at[node], self.passed_with[node] = at, partner
            self.setbacks[node] = []
            if node in self.places and partner in self.places:
                self._crossed |= self._uplinks[node] - self._uplinks[partner]

    def _still_good(self, node: str) -> bool:
        """Whether all that it has failed since its pass is better explained by its partners."""
        return all(
            each.partner not in self.passed_at
            or (number == 0 and not self.cleared(each) and self.setbacks[each.partner][0].at < each.at)
            for number, each in enumerate(self.setbacks[node])
        )

    def room(self, node: str) -> int:
        return MOST_TRIALS - self.trials[node]

    def cleared(self, setback: Setback) -> bool:
        """Whether the partner has passed since, and so had not turned bad."""
        return self.passed_at.get(setback.partner, -1) > setback.at

    def trusted(self, setback: Setback) -> bool:
        return setback.partner in self.good or self.cleared(setback)

    def untried_uplinks(self, node: str) -> frozenset[Place]:
        """Its domains of several nodes that no passing pair has reached out of."""
        return self._uplinks[node] - self._crossed

    def doubts(self, node: str, partner: str) -> frozenset[Place]:
        """The domains whose uplinks would explain a slow trial of the two as well as the nodes would."""
        if partner not in self.places:
            return self.untried_uplinks(node)
        return (self._uplinks[node] ^ self._uplinks[partner]) - self._crossed

    def failures(self, node: str) -> list[Setback]:
        return [each for each in self.setbacks[node] if each.slow]

    def own_failures(self, node: str) -> list[Setback]:
        """Those that neither the partner nor the network explains."""
        return [
            each for each in self.failures(node) if self.trusted(each) and not self.doubts(node, each.partner)
        ]

    def proof(self, node: str) -> tuple[Setback, Setback] | None:
        """Two failures that confirm it as slow.

        Of pairs, they have different partners, and one is a retest whose partner passed afterwards.
        """
        if self.size == 1:
            failures = self.failures(node)
            return (failures[0], failures[1]) if len(failures) > 1 else None
        own = self.own_failures(node)
        for retest in own:
            if retest != self.setbacks[node][0] and self.cleared(retest):
                for other in own:
                    if other.partner != retest.partner:
                        return min(other, retest), max(other, retest)
        return None

    def gives_no_result(self, node: str) -> bool:
        """Whether it has twice had a problem that no partner explains."""
        problems = [each for each in self.setbacks[node] if not each.slow]
        return sum(self.size == 1 or self.trusted(each) for each in problems) > 1
