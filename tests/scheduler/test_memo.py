import asyncio
import random
from dataclasses import FrozenInstanceError
from functools import partial
from types import SimpleNamespace

import pytest

from activities.rollout.keeping import plan_to_keep
from kube.slices import in_slices
from models.cluster.memo import Memo
from models.cluster.node import Node
from models.cluster.pod import DisruptionBudget
from models.ledger import Ledger
from models.upgrade import UpgradeSpec
from scheduler.common.memo import remembered
from scheduler.placement.candidates import candidate_of
from scheduler.reports.plan import plan_upgrade
from tests.builders import NOW, disruption_budget, gang, node, pod, snapshot_of
from tests.scheduler.scenes import DEFAULTS


def test_keyword_arguments_reach_the_function_and_are_part_of_the_question():
    calls = []

    @remembered
    def repeat(snapshot, policy, word, times=1, *, between=""):
        calls.append(word)
        return between.join([word] * times)

    snapshot = snapshot_of()
    for _ in range(2):
        assert repeat(snapshot, DEFAULTS, "a") == "a"
        assert repeat(snapshot, DEFAULTS, "a", times=2) == "aa"
        assert repeat.each(snapshot, DEFAULTS, "ab", 2, between="-") == ["a-a", "b-b"]
    assert calls == list("aaab")


def test_no_caller_can_change_the_candidate_that_the_next_one_gets():
    web = {"app": "web"}
    snapshot = snapshot_of(
        node("a"), gang("g", "ab"), pod("web", "a", labels=web, owner=None), disruption_budget("web", web)
    )
    candidate = candidate_of(snapshot, DEFAULTS, ("a",))
    assert candidate is candidate_of(snapshot, DEFAULTS, ("a",))
    with pytest.raises(FrozenInstanceError):
        candidate.jobs = 0
    with pytest.raises(TypeError):
        candidate.guarded["team/web"] = ()
    parts = candidate.victims, candidate.stopped, candidate.blockers, candidate.guarded["team/web"]
    assert all(type(part) is tuple and part for part in parts)


def _fleet(size):
    names = [f"n{number}" for number in range(size)]
    return snapshot_of(*map(node, names), *(pod(f"on-{name}", name, gpus=1) for name in names))


@pytest.mark.parametrize("seed", range(20))
def test_an_answer_is_never_out_of_date_however_many_share_what_it_read(seed):
    @remembered
    def label(snapshot, policy, name):
        return snapshot.get(Node, name).labels["value"]

    @remembered
    def joined(snapshot, policy, names):
        return [label(snapshot, policy, name) for name in names]

    chance, values = random.Random(seed), dict.fromkeys("abcde", "0")
    snapshot = snapshot_of(*(node(name, labels={"value": "0"}) for name in values))
    for turn in range(400):
        if chance.random() < 0.05:
            values[name := chance.choice("abcde")] = str(turn)
            snapshot.put(Node.read(node(name, labels={"value": str(turn)})))
        names = "".join(chance.sample("abcde", chance.randint(1, 3)))
        assert joined(snapshot, DEFAULTS, names) == [values[name] for name in names]


def test_a_look_in_slices_lets_others_run_and_comes_to_the_same_plan():
    spec, turns = UpgradeSpec(name="q1", version="580.65.06"), []

    async def in_the_worker(snapshot):
        look = asyncio.create_task(
            in_slices(snapshot, partial(plan_upgrade, snapshot, DEFAULTS, Ledger(), spec, NOW))
        )
        while not look.done():
            # Another task's look has no part in the allowance.
            turns.append(candidate_of(snapshot, DEFAULTS, (f"n{len(turns) % 800}",)).jobs)
            await asyncio.sleep(0.002)
        return look.result()

    assert asyncio.run(in_the_worker(_fleet(800))) == plan_upgrade(_fleet(800), DEFAULTS, Ledger(), spec, NOW)
    assert len(turns) > 2 and set(turns) == {1}


def test_a_look_in_slices_ends_although_each_pause_outdates_its_answers():
    @remembered
    def fleet_size(snapshot, policy, _):
        return len(snapshot.nodes)

    snapshot = _fleet(1)

    def look():
        snapshot.put(Node.read(node("n0")))
        return sum(fleet_size.each(snapshot, DEFAULTS, range(4000)))

    assert asyncio.run(asyncio.wait_for(in_slices(snapshot, look), 60)) == 4000


def test_an_answer_about_a_kind_that_was_absent_changes_when_one_appears():
    snapshot = snapshot_of(node("a"), pod("web", "a", labels={"app": "web"}))
    for _ in range(2):
        assert not candidate_of(snapshot, DEFAULTS, ("a",)).guarded
        snapshot.put(DisruptionBudget.read(disruption_budget("web", {"app": "web"})))
        assert [*candidate_of(snapshot, DEFAULTS, ("a",)).guarded] == ["team/web"]
        snapshot.remove(DisruptionBudget, "team/web")


def test_the_plan_that_a_rollout_keeps_works_nothing_out_twice(monkeypatch):
    computed, trace = [], Memo.trace

    def counted(memo, answer, compute):
        result = trace(memo, answer, compute)
        computed.append(answer)
        return result

    monkeypatch.setattr(Memo, "trace", counted)
    spec = UpgradeSpec(name="q1", version="580.65.06")
    plan_upgrade(_fleet(800), DEFAULTS, Ledger(), spec, NOW)
    in_one_go = len(computed)
    cluster = SimpleNamespace(snapshot=_fleet(800), policy=DEFAULTS, ledger=SimpleNamespace(cached=Ledger()))
    assert asyncio.run(plan_to_keep(cluster, spec)).nodes == 800
    assert len(computed) == 2 * in_one_go
