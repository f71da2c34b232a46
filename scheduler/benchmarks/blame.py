"""Decides from the trials so far which nodes are slow, and which trials come next."""

from collections.abc import Mapping, Sequence, Set
from typing import Literal, NamedTuple

from scheduler.benchmarks.evidence import MOST_TRIALS, Evidence, Setback, Trial
from scheduler.benchmarks.next_trials import Planner
from scheduler.benchmarks.pairing import Place
from scheduler.benchmarks.slow_domains import SlowDomain, slow_domains

__all__ = ["Diagnosis", "Trial", "Verdict", "diagnose"]


class Verdict(NamedTuple):
    kind: Literal["good", "slow", "undecided", "open"]
    """`undecided` is neither blame nor a pass, and no trial is planned. `open` needs another trial."""
    reason: str


class Diagnosis(NamedTuple):
    verdicts: dict[str, Verdict]
    next: list[tuple[str, ...]]
    """Disjoint trials of available nodes. Any of them may start now."""
    remarks: list[str]


def diagnose(
    places: Mapping[str, Place], trials: Sequence[Trial], available: Set[str], running: Set[str], size: int
) -> Diagnosis:
    """For one benchmark of `size` nodes, and the nodes of one GPU model. `trials` are oldest first.

    `running` nodes are in a trial now, and nodes in neither set are busy with real work.
    """
    if size not in (1, 2):
        raise ValueError(f"a test runs on one node or on two, not on {size}")
    evidence = Evidence(places, [each for each in trials if len(each.nodes) == size], size)
    running = places.keys() & running
    available = (places.keys() & available) - running
    planner = Planner(evidence, available, running)
    # An odd node out has its first trial among the retests, and does not hold them up for a round.
    first_pass = sum(not evidence.trials[node] for node in available | running) >= size
    planned = planner.first_trials() if first_pass else planner.retests()
    judge = _Judge(evidence, available, running, planned, first_pass)
    verdicts = {node: judge.verdict(node) for node in sorted(places)}
    remarks = [each.remark for each in sorted(set(judge.slow_domains.values()))] if judge.at_rest else []
    return Diagnosis(verdicts, planned, remarks)


class _Judge:
    def __init__(
        self,
        evidence: Evidence,
        available: Set[str],
        running: Set[str],
        planned: Sequence[tuple[str, ...]],
        first_pass: bool,
    ) -> None:
        self.evidence = evidence
        self.running = running
        self.planned = {node: team for team in planned for node in team}
        self.at_rest = not planned and not running
        self.first_pass = first_pass
        self.busy = {
            node
            for node in evidence.places.keys() - available - running
            if evidence.room(node) > 0 and not evidence.proof(node) and not evidence.gives_no_result(node)
        }
        # While trials go on, one failure is enough to hold back blame. To report a domain takes two partners.
        least = evidence.size if self.at_rest else 1
        failing = {
            node
            for node in evidence.suspects
            if len({each.partner for each in evidence.failures(node)}) >= least
        }
        self.slow_domains: dict[str, SlowDomain] = slow_domains(evidence, failing)

    def verdict(self, node: str) -> Verdict:
        evidence = self.evidence
        if node in evidence.good:
            partner = evidence.passed_with[node]
            return Verdict("good", "passed" if partner == node else f"passed with {partner}")
        setbacks = evidence.setbacks[node]
        proof = evidence.proof(node)
        if proof and not self.first_pass and node not in self.slow_domains:
            return Verdict("slow", _story(node, proof))
        story = _story(node, setbacks[-2:]) or "not tested"
        if self.at_rest and node in self.slow_domains and node not in self.busy:
            return Verdict("undecided", f"{story}; {self.slow_domains[node].remark}")
        if not proof and evidence.gives_no_result(node) and (self.at_rest or evidence.size == 1):
            return Verdict("undecided", _story(node, [each for each in setbacks if not each.slow][-2:]))
        if wait := self._wait(node):
            return Verdict("open", f"{story}; {wait}")
        return Verdict("undecided", f"{story}; {self._obstacle(node)}")

    def _wait(self, node: str) -> str | None:
        if node in self.running:
            return "waits for its trial to end"
        if node in self.planned:
            return "waits for a trial" + "".join(
                f" with {each}" for each in self.planned[node] if each != node
            )
        if node in self.busy:
            return "waits until it is free"
        if self.first_pass and self.evidence.trials[node]:
            return "waits until the free nodes have had their first trial"
        for each in self.evidence.own_failures(node)[::-1]:
            if not self.evidence.cleared(each) and (each.partner in self.busy or not self.at_rest):
                return f"waits for {each.partner} to pass again"
        if not self.at_rest:
            return "waits for the trials of other nodes"
        if self.busy and self.evidence.size > 1 and self.evidence.room(node) > 0:
            return "waits for a partner to be free"
        return None

    def _obstacle(self, node: str) -> str:
        evidence = self.evidence
        if not evidence.trials[node]:
            return "there is no node to pair it with"
        doubts = {
            domain
            for each in evidence.failures(node)
            if evidence.trusted(each)
            for domain in evidence.doubts(node, each.partner)
        }
        if doubts:
            return f"the uplink of {' '.join(min(doubts)[-1])} may be the cause"
        if evidence.room(node) <= 0:
            return f"{MOST_TRIALS} trials did not settle it"
        return "no good partner is left to try it with"


def _story(node: str, setbacks: Sequence[Setback]) -> str:
    return ", then ".join(
        f"{'failed' if each.slow else 'no result'}{'' if each.partner == node else f' with {each.partner}'}"
        f" ({each.text})"
        for each in setbacks
    )
