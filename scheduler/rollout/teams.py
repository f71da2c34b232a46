"""Makes candidates of the nodes that a benchmark needs at once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from itertools import chain

from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeSpec
from scheduler.benchmarks.pairing import teams
from scheduler.fleet.inventory import kind_of
from scheduler.fleet.topology import places
from scheduler.placement.candidates import Candidate, candidate_of


def in_teams(
    snapshot: Snapshot, policy: Policy, spec: UpgradeSpec, candidates: list[Candidate], size: int
) -> list[Candidate]:
    """Joins single nodes into teams of neighbours: first those that the spec names, then the idle ones."""
    if size == 1:
        return candidates
    result, kinds = [], defaultdict[Hashable, list[Candidate]](list)
    for each in candidates:
        # A node that must wait would keep its team waiting.
        if len(each.nodes) > 1 or any(blocker.lasting for blocker in each.blockers):
            result.append(each)
        else:
            kinds[kind_of(snapshot.nodes[each.nodes[0]])].append(each)
    for singles in kinds.values():
        where = places(snapshot, policy, [snapshot.nodes[each.nodes[0]] for each in singles])
        tiers: defaultdict[tuple[bool, bool], list[str]] = defaultdict(list)
        for each in singles:
            tiers[each.nodes[0] not in spec.first, bool(each.jobs or each.blockers)] += each.nodes
        left: list[str] = []
        for _, names in sorted(tiers.items()):
            found: list[tuple[str, ...]] = []
            if left and len(left) + len(names) >= size:
                # Those left over from a better tier must not be left over again.
                nearest = sorted(names, key=lambda name: (-len({*where[name]} & {*where[left[0]]}), name))
                missing = size - len(left)
                found, names, left = [tuple(sorted(left + nearest[:missing]))], nearest[missing:], []
            whole, left = teams({name: where[name] for name in left + names}, size)
            result += candidate_of.each(snapshot, policy, found + whole)
        result += candidate_of.each(snapshot, policy, list(zip(left)))
    return result


def trial_candidates(
    snapshot: Snapshot,
    policy: Policy,
    spec: UpgradeSpec,
    pending: Set[str],
    trials: Sequence[tuple[str, ...]],
) -> list[Candidate]:
    """Only a forecast has pending nodes outside the trials. It takes each of them alone."""
    groups = [trial for trial in trials if pending >= {*trial}]
    groups += zip(sorted(pending - {*chain(*groups)}))
    if not spec.gives_way:
        return candidate_of.each(snapshot, policy, groups)
    # It evicts nothing, so nothing on these nodes is in its way.
    return [Candidate(nodes, cost=(0, 0, 0, 0, *nodes)) for nodes in groups]
