"""Chooses the trials that may start now."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set

from scheduler.benchmarks.evidence import Evidence
from scheduler.benchmarks.pairing import Place, match, teams

# Three pairings try every pair of four nodes. Among many suspects, two find a good pair if there is one.
_FEW_SUSPECTS = 16
# A second try from elsewhere gets round the uplink of the first partner.
_MOST_OVER_UNTRIED_LINKS = 2


class Planner:
    def __init__(self, evidence: Evidence, available: Set[str], running: Set[str]) -> None:
        self.evidence = evidence
        self.running = running
        self.free = {node for node in available if evidence.room(node) > 0}
        self.chosen: list[tuple[str, ...]] = []
        self._coming = self.free | running

    def first_trials(self) -> list[tuple[str, ...]]:
        """A node whose neighbour is being given back waits for it, and takes no partner from afar."""
        evidence = self.evidence
        untested = {node: evidence.places[node] for node in self._coming if not evidence.trials[node]}
        return [team for team in teams(untested, evidence.size)[0] if self.free.issuperset(team)]

    def retests(self) -> list[tuple[str, ...]]:
        evidence = self.evidence
        odd = self._untested()
        suspects = [
            node
            for node in evidence.suspects
            if node in self.free and not evidence.proof(node) and not evidence.gives_no_result(node)
        ]
        if evidence.size == 1:
            return [(node,) for node in suspects]
        # Those with the fewest setbacks are the likeliest to pass, and then serve as partners.
        suspects.sort(key=lambda node: len(evidence.setbacks[node]))
        self._retest(odd + [node for node in suspects if not self._has_enough(node)], self._good(spare=2))
        self._check_partners()
        if not any(evidence.room(node) > 1 for node in evidence.good & self._coming):
            self._reshuffle(odd + suspects)
        if not self.chosen and not self.running:
            # Nothing that the suspects wait for will come, so they make do with who is there.
            self._retest(odd + suspects, self._ranked(self.free & evidence.good))
        if not self.chosen and not self.running:
            self._reshuffle(odd + suspects)
        return self.chosen

    def _untested(self) -> list[str]:
        return [node for node in self.free if not self.evidence.trials[node]]

    def _pair(
        self, seekers: Sequence[str], partners: Sequence[str], suits: Callable[[str, str], bool]
    ) -> None:
        for pair in match(self.evidence.places, seekers, partners, suits):
            self.chosen.append(tuple(sorted(pair)))
            self.free -= set(pair)

    def _good(self, spare: int) -> list[str]:
        """The free nodes whose last trial passed, and that can take `spare` more."""
        evidence = self.evidence
        return self._ranked(
            node
            for node in self.free & evidence.good
            if not evidence.setbacks[node] and evidence.room(node) >= spare
        )

    def _ranked(self, nodes: Iterable[str]) -> list[str]:
        """Those behind proven uplinks first, then the least used, taking the racks in turn."""
        evidence = self.evidence
        seen: Counter[Place] = Counter()
        keys = []
        for node in sorted(nodes):
            place = evidence.places[node]
            seen[place] += 1
            keys.append((len(evidence.untried_uplinks(node)), evidence.trials[node], seen[place], node))
        return [key[-1] for key in sorted(keys)]

    def _has_enough(self, node: str) -> bool:
        """Whether its failures will confirm it, if its partners pass the trials that they have coming."""
        evidence = self.evidence
        partners = set()
        for each in evidence.failures(node):
            doubts = evidence.doubts(node, each.partner)
            if evidence.cleared(each):
                counts = not doubts
            elif each.partner not in self._coming:
                counts = False
            elif each.partner in evidence.good:
                counts = doubts.isdisjoint(evidence.untried_uplinks(node))
            else:
                counts = not doubts and len(evidence.setbacks[each.partner]) == 1
            if counts:
                partners.add(each.partner)
        return len(partners) > 1

    def _retest(self, suspects: Sequence[str], partners: Sequence[str]) -> None:
        evidence = self.evidence
        tried = {node: {each.partner for each in evidence.setbacks[node]} for node in suspects}
        # These are the good partners' racks that it has failed with, where an uplink may be the cause.
        in_vain = {
            node: [
                evidence.places.get(each.partner)
                for each in evidence.setbacks[node][1:]
                if evidence.trusted(each) and evidence.doubts(node, each.partner)
            ]
            for node in suspects
        }

        def suits(node: str, partner: str) -> bool:
            if partner in tried[node]:
                return False
            return not evidence.doubts(node, partner) or (
                len(in_vain[node]) < _MOST_OVER_UNTRIED_LINKS
                and evidence.places[partner] not in in_vain[node]
            )

        self._pair(suspects, partners, suits)

    def _check_partners(self) -> None:
        """Runs each good node again that has failed with a suspect, as it may have turned bad itself."""
        evidence = self.evidence
        used = [node for node in sorted(self.free & evidence.good) if self._is_witness(node)]
        doubted = self._doubted_uplinks()
        # Failed checks would set off one another where every uplink is slow, so only a first check tries one.
        leave = {
            node: evidence.untried_uplinks(node) & doubted
            for node in used
            if evidence.setbacks[node][-1].partner not in evidence.passed_at
        }
        self._pair(
            [node for node in used if leave.get(node)],
            self._good(spare=1),
            lambda node, partner: leave[node] <= evidence.doubts(node, partner),
        )
        used = [node for node in used if node in self.free]
        also = self._ranked(node for node in self.free & evidence.good if evidence.setbacks[node])
        self._pair(used, also + self._good(spare=1), lambda *_: True)

    def _is_witness(self, node: str) -> bool:
        evidence = self.evidence
        return any(each.partner in evidence.places for each in evidence.setbacks[node])

    def _doubted_uplinks(self) -> set[Place]:
        """Those that keep a suspect's failure, past or planned, from counting. A pass over one clears it."""
        evidence = self.evidence
        pairs = self.chosen + [
            (node, each.partner)
            for node in evidence.suspects
            if len({each.partner for each in evidence.own_failures(node)}) < 2
            for each in evidence.failures(node)
        ]
        return {uplink for pair in pairs for uplink in evidence.doubts(*pair)}

    def _reshuffle(self, suspects: Sequence[str]) -> None:
        """Pairs suspects with one another, in the hope of two that are good."""
        evidence = self.evidence
        most = 3 if len(evidence.suspects) <= _FEW_SUSPECTS else 2
        tried = {
            node: [each.partner for each in evidence.setbacks[node] if not evidence.trusted(each)]
            for node in suspects
        }
        nodes = [node for node in suspects if node in self.free and len(tried[node]) < most]
        self._pair(nodes, nodes, lambda node, partner: partner not in tried[node])
        if not self.chosen and not self.running:
            # With nobody else to try, the same pair runs again, in case it failed by chance.
            once = [node for node in nodes if len(evidence.setbacks[node]) == 1]
            self._pair(once, once, lambda *_: True)
