"""Puts nodes together with their nearest neighbours."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

Place = tuple[tuple[str, str], ...]
"""A node's (level, domain) from the widest level to the narrowest. Each of its prefixes names a domain."""

# Looking no further keeps the matching linear when few candidates suit.
_MOST_CANDIDATES = 64


def domains(place: Place) -> list[Place]:
    """The domains that hold a place, from the whole fleet, which is `()`, to the narrowest."""
    return [place[:depth] for depth in range(len(place) + 1)]


def teams(places: Mapping[str, Place], size: int) -> tuple[list[tuple[str, ...]], list[str]]:
    """Disjoint teams of nearest neighbours, and the fewer than `size` nodes that are left over."""
    if size < 1:
        raise ValueError(f"a team cannot have {size} nodes")
    found: list[tuple[str, ...]] = []
    left = sorted(places, key=lambda node: (places[node], node))
    for depth in range(max(map(len, places.values()), default=0), -1, -1):
        groups: defaultdict[Place, list[str]] = defaultdict(list)
        for node in left:
            if len(places[node]) >= depth:
                groups[places[node][:depth]].append(node)
        formed = [
            tuple(sorted(group[start : start + size]))
            for group in groups.values()
            for start in range(0, len(group) - size + 1, size)
        ]
        taken = {node for team in formed for node in team}
        left = [node for node in left if node not in taken]
        found += formed
    return found, sorted(left)


def match(
    places: Mapping[str, Place],
    seekers: Sequence[str],
    partners: Iterable[str],
    suits: Callable[[str, str], bool],
) -> list[tuple[str, str]]:
    """Disjoint pairs of a seeker and the nearest partner that suits it. Both come in order of preference.

    All seekers look in their racks before any looks further, so none loses a neighbour to a stranger.
    """
    free: defaultdict[Place, OrderedDict[str, None]] = defaultdict(OrderedDict)
    for partner in partners if seekers else ():
        for domain in domains(places[partner]):
            free[domain][partner] = None
    pairs: list[tuple[str, str]] = []
    taken: set[str] = set()
    for depth in range(max((len(places[node]) for node in seekers), default=0), -1, -1):
        for seeker in seekers:
            if seeker in taken or len(places[seeker]) < depth:
                continue
            near = islice(free[places[seeker][:depth]], _MOST_CANDIDATES)
            found = next((each for each in near if each != seeker and suits(seeker, each)), None)
            if found is None:
                continue
            pairs.append((seeker, found))
            for node in (seeker, found):
                taken.add(node)
                for domain in domains(places[node]):
                    free[domain].pop(node, None)
    return pairs
