import random
from itertools import combinations

import pytest

from scheduler.benchmarks.blame import Trial, diagnose
from tests.scheduler.benchmarks.searching import MeasuredSearch, Search, any_fleet, flat, racks

SEEDS = range(150)


class SlowUplink(Search):
    """Every pair that reaches out of rack `a` falls short."""

    def result(self, nodes):
        inside = sum(("rack", "a") in self.places[node] for node in nodes)
        return Trial(nodes, "half") if inside == 1 else super().result(nodes)


def some(chance, places, most):
    return chance.sample(sorted(places), chance.randint(0, most))


@pytest.mark.parametrize(
    ("places", "slow", "rounds", "tests"),
    [
        pytest.param(flat(8), "", 1, 4, id="all are good"),
        pytest.param(flat(7), "", 2, 4, id="an odd count"),
        pytest.param(flat(8), "a0", 3, 7, id="one is slow"),
        pytest.param(flat(7), "a0", 3, 7, id="the odd node holds nobody up"),
        pytest.param(flat(7), "a6", 4, 7, id="the odd node is slow"),
        pytest.param(flat(8), "a0 a1", 4, 10, id="two in one pair"),
        pytest.param(flat(4), "a0 a1", 5, 8, id="two in one pair, with only two partners"),
        pytest.param(flat(4), "a0 a2", 5, 8, id="every first pair fails"),
        pytest.param(flat(3), "a0", 5, 5, id="the fewest nodes that can tell"),
        pytest.param(racks(2, 4), "a0", 3, 6, id="a rack of two"),
        pytest.param(racks(1, 4, 4), "a0", 4, 9, id="alone in its rack"),
        pytest.param(racks(5, 5, 4), "a0 a4", 4, 15, id="its rack has no partner to spare"),
    ],
)
def test_it_finds_the_slow_nodes_and_clears_the_rest(places, slow, rounds, tests):
    search = Search(places, slow.split()).finish()
    assert search.judged("slow") == search.slow
    assert search.judged("good") == places.keys() - search.slow
    assert search.diagnosis.remarks == []
    assert search.rounds <= rounds and len(search.trials) <= tests


def test_the_blame_names_two_partners_and_the_numbers():
    assert (
        Search(flat(4), ["a0"]).finish().reason("a0") == "failed with a1 (half), then failed with a2 (half)"
    )


@pytest.mark.parametrize(
    ("places", "slow", "undecided", "why"),
    [
        (flat(1), "", "a0", "there is no node to pair it with"),
        (flat(2), "a0", "a0 a1", "no good partner is left"),
        (flat(3), "a0 a1", "a0 a1 a2", "all of the tested fleet is slow"),
        (racks(4, 1), "b0", "b0", "the uplink of rack a may be the cause"),
    ],
)
def test_what_cannot_be_told_is_neither_blamed_nor_passed(places, slow, undecided, why):
    search = Search(places, slow.split()).finish()
    assert search.judged("undecided") == {*undecided.split()}
    assert all(why in search.reason(node) for node in undecided.split())


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("at_once", [1, None])
@pytest.mark.parametrize(
    ("slow", "blamed", "remark"),
    [
        (racks(6), set(), "all of rack a is slow (6 nodes failed and none passed)"),
        ([*racks(6), "c1"], {"c1"}, "all of rack a is slow (6 nodes failed and none passed)"),
        (racks(6, 8, 7), set(), "all of the tested fleet is slow (21 nodes failed and none passed)"),
    ],
)
def test_a_slow_rack_or_fleet_is_named_and_none_of_its_nodes_is_blamed(slow, blamed, remark, at_once, size):
    search = Search(racks(6, 8, 7), slow, size=size).finish(at_once)
    assert search.ever_blamed == blamed
    assert search.judged("undecided") == search.slow - blamed
    assert search.diagnosis.remarks == [f"{remark}, so no node is blamed"]


def test_one_pass_does_not_get_the_rest_of_a_rack_blamed():
    search = Search(racks(8, 8), racks(7), size=1).finish()
    assert not search.ever_blamed
    assert search.diagnosis.remarks[0].startswith("nearly all of rack a is slow")


@pytest.mark.parametrize("size", [1, 2])
def test_runs_with_no_result_neither_pass_nor_blame(size):
    search = Search(flat(8), slow=["a5"], mute=["a0"], size=size).finish()
    assert (search.judged("slow"), search.judged("undecided")) == ({"a5"}, {"a0"})
    assert "timed out" in search.reason("a0")
    broken = Search(flat(7), mute=flat(7), size=size).finish()
    assert broken.judged("undecided") == flat(7).keys()
    assert broken.diagnosis.remarks == []


@pytest.mark.parametrize("mishap", [{"slow": "half"}, {"problem": "timed out"}])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (2, 2), (5, 2)])
def test_one_mishap_is_forgiven(count, size, mishap):
    search = Search(flat(count), size=size)
    search.trials.append(Trial(("a0", "a1")[:size], **mishap))
    assert search.finish().judged("good") == flat(count).keys()


def test_a_partner_that_has_turned_slow_gets_nobody_else_blamed():
    search = Search(flat(6), ["a0", "a2"])
    search.trials += [Trial(("a0", "a1"), "half"), Trial(("a2", "a3")), Trial(("a4", "a5"))]
    search.trials.append(Trial(("a1", "a2"), "half"))
    assert search.finish().judged("slow") == search.ever_blamed == {"a0", "a2"}


@pytest.mark.parametrize(
    ("busy", "wait"), [("a0", "waits until it is free"), ("a2 a3", "waits for a partner to be free")]
)
def test_a_suspect_stays_open_while_real_work_holds_up_its_retest(busy, wait):
    search = Search(flat(4), ["a0"])
    search.trials += map(search.result, search.look())
    search.busy = {*busy.split()}
    assert "a0" in search.finish().judged("open")
    assert search.reason("a0").endswith(wait)
    search.busy = set()
    assert search.finish().judged("slow") == {"a0"}


def test_nodes_that_are_never_free_hold_up_no_verdict():
    search = Search(flat(8), ["a0"])
    search.busy = {"a6", "a7"}
    assert (search.finish().judged("slow"), search.judged("open")) == ({"a0"}, search.busy)


def test_a_team_of_three_is_refused():
    with pytest.raises(ValueError, match="not on 3"):
        diagnose(flat(3), [], set(), set(), 3)


@pytest.mark.parametrize("at_once", [1, None])
@pytest.mark.parametrize(("size", "count", "slow"), [(1, 2, 1), (1, 4, 2), (2, 4, 1), (2, 6, 2), (2, 8, 3)])
def test_in_a_small_fleet_retests_do_not_make_slow_the_usual(size, count, slow, at_once):
    for nodes in combinations(flat(count), slow):
        assert MeasuredSearch(flat(count), nodes, size=size).finish(at_once).judged("slow") == {*nodes}


@pytest.mark.parametrize("at_once", [pytest.param(1, id="a budget of two nodes"), 3, None])
def test_a_few_slow_nodes_are_all_found_under_any_budget(at_once):
    for seed in SEEDS:
        chance = random.Random(seed)
        places = racks(*(chance.randint(5, 8) for _ in range(chance.randint(1, 4))))
        search = Search(places, some(chance, places, min(3, len(places) // 3))).finish(at_once)
        assert search.judged("slow") == search.ever_blamed == search.slow, seed
        assert search.judged("good") == places.keys() - search.slow, seed


@pytest.mark.parametrize(("kind", "size"), [(Search, 1), (Search, 2), (SlowUplink, 2)])
def test_whatever_happens_it_ends_and_blames_no_good_node_and_passes_no_bad_one(kind, size):
    for seed in SEEDS:
        chance = random.Random(seed)
        places = any_fleet(chance)
        slow = some(chance, places, len(places) // chance.choice((1, 4)))
        search = kind(places, slow, some(chance, places, len(places) // 8), size)
        # A node that is alone behind an uplink cannot be told from it.
        if kind is SlowUplink and sum(("rack", "a") in place for place in places.values()) < 2:
            continue
        search.stumble(chance, chance.randint(0, len(places)), chance.randint(1, 4))
        for node in some(chance, places, len(places) // 4) if kind is Search else ():
            del search.places[node]
        search.finish(chance.choice((1, None)))
        assert search.ever_blamed <= search.slow - search.mute, seed
        assert not search.judged("good") & (search.slow | search.mute), seed
        assert not search.judged("open"), seed


def test_a_large_fleet_takes_four_rounds_and_few_tests():
    for seed in range(20):
        chance = random.Random(seed)
        places = racks(*(chance.randint(5, 8) for _ in range(16)))
        search = Search(places, chance.sample(sorted(places), len(places) // 20)).finish()
        assert search.judged("slow") == search.slow, seed
        assert search.rounds <= 4 and len(search.trials) <= 0.7 * len(places), seed


def test_a_node_waits_for_a_neighbour_that_is_being_given_back():
    places = {"a": ("1",), "b": ("1",), "c": ("2",), "d": ("2",)}
    assert diagnose(places, [], {"a", "c"}, {"b", "d"}, 2).next == []
    assert diagnose(places, [], {"a", "c"}, set(), 2).next == [("a", "c")]
