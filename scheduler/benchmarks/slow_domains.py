"""Finds the racks, or wider domains, that are slow as a whole."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from scheduler.benchmarks.evidence import Evidence
from scheduler.benchmarks.pairing import Place, domains

# A shared cause near the tolerance lets a few nodes pass, which must not get all the others blamed.
_SLOW_TO_ONE_GOOD = 4


class SlowDomain(NamedTuple):
    domain: Place
    slow: int
    good: int

    @property
    def remark(self) -> str:
        name = ", ".join(f"{level} {value}" for level, value in reversed(self.domain)) or "the tested fleet"
        level, _, within = name.partition(", ")
        where = f" in {within}" if within else ""
        return (
            f"{'nearly all' if self.good else 'all'} of {level} is slow "
            f"({self.slow} nodes{where} failed and {self.good or 'none'} passed), so no node is blamed"
        )


def slow_domains(evidence: Evidence, failing: Collection[str]) -> dict[str, SlowDomain]:
    """For each suspect that is in one, the widest domain that the `failing` nodes all but fill."""
    places = evidence.places
    good = Counter(domain for node in places if node in evidence.good for domain in domains(places[node]))
    suspects: defaultdict[Place, list[str]] = defaultdict(list)
    for node in evidence.suspects:
        for domain in domains(places[node]):
            suspects[domain].append(node)
    found: dict[str, SlowDomain] = {}
    # Domains with no good node go first, or a large slow rack would be reported as the fleet.
    for domain in sorted(suspects, key=lambda each: (good[each] > 0, len(each), each)):
        nodes = [node for node in suspects[domain] if node not in found]
        if sum(node in failing for node in nodes) > max(1, _SLOW_TO_ONE_GOOD * good[domain]):
            slow = sum(bool(evidence.failures(node)) for node in nodes)
            found |= dict.fromkeys(nodes, SlowDomain(domain, slow, good[domain]))
    return found
