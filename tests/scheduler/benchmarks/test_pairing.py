import random
from collections import Counter

import pytest

from scheduler.benchmarks.pairing import domains, match, teams
from tests.scheduler.benchmarks.searching import any_fleet, flat, racks


@pytest.mark.parametrize(
    ("places", "size", "found", "left"),
    [
        ({}, 2, [], []),
        (flat(2), 1, [("a0",), ("a1",)], []),
        (flat(3), 2, [("a0", "a1")], ["a2"]),
        (racks(3, 3), 2, [("a0", "a1"), ("b0", "b1"), ("a2", "b2")], []),
        (racks(1, 4), 3, [("b0", "b1", "b2")], ["a0", "b3"]),
        (racks(1, 2) | {"x": ()}, 2, [("b0", "b1"), ("a0", "x")], []),
    ],
)
def test_teams(places, size, found, left):
    assert teams(places, size) == (found, left)


def test_a_team_of_none_is_refused():
    with pytest.raises(ValueError, match="0 nodes"):
        teams(flat(2), 0)


def test_every_domain_holds_as_many_whole_teams_as_fit():
    for seed in range(200):
        chance = random.Random(seed)
        places, size = any_fleet(chance), chance.randint(1, 4)
        found, left = teams(places, size)
        assert sorted([*left, *(node for team in found for node in team)]) == sorted(places)
        for domain, count in Counter(each for place in places.values() for each in domains(place)).items():
            inside = [team for team in found if all(domain in domains(places[node]) for node in team)]
            assert len(inside) == count // size


def test_a_seeker_does_not_lose_its_neighbour_to_a_stranger():
    pairs = match(racks(1, 2, 1), ["a0", "b0"], ["b1", "c0"], lambda *_: True)
    assert pairs == [("b0", "b1"), ("a0", "c0")]


def test_seekers_may_be_one_anothers_partners_if_they_suit():
    nodes = list(flat(5))
    pairs = match(flat(5), nodes, nodes, lambda *pair: {*pair} != {"a0", "a1"})
    assert pairs == [("a0", "a2"), ("a1", "a3")]
