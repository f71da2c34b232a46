"""Which nodes a benchmark may have, and when."""

import pytest
from pydantic import ValidationError

from models.ledger import Ledger
from models.upgrade import UpgradeRecord, UpgradeStatus
from scheduler.claims.new_nodes import closing
from scheduler.placement.giving_way import wanted_by_work
from scheduler.rollout.admission import start_refusal
from scheduler.rollout.retention import pruned
from scheduler.rollout.scheduled_tests import due_tests
from tests.builders import NOW, node, pod, rfc3339, snapshot_of
from tests.scheduler.scenes import HOUR, MINUTE, chosen, nodes, policy, spec, started

JOB = {"template": {"spec": {"containers": [{"name": "b"}]}}}
BENCHMARKS = {"gemm": {"job": JOB}, "pair": {"job": JOB, "nodes": 2}, "ring": {"job": JOB, "nodes": 4}}
RULES = policy(benchmarks=BENCHMARKS)
TEST = {"action": "test", "version": None}


@pytest.mark.parametrize(
    ("work", "wanted"),
    [
        (pod("train", "a", gpus=1), True),
        (pod("train", "a", gpus=1, phase="Succeeded"), False),
        (pod("web", "a"), False),
        (pod("waits", gpus=8), True),
        (pod("waits", gpus=9), False),
        (pod("waits"), False),
        (pod("waits", gpus=1, spec={"nodeSelector": {"pool": "other"}}), False),
        (pod("waits", gpus=1, spec={"schedulingGates": [{"name": "queue"}]}), False),
        (pod("waits", gpus=1, terminating=True), False),
    ],
)
def test_a_test_gives_way_only_to_gpu_work_that_could_use_the_node(work, wanted):
    ours = pod("bench", "a", gpus=8, namespace="gpurefit", labels={"gpurefit/task": "benchmark"})
    snapshot = snapshot_of(node("a", cordoned=True), ours, work)
    assert bool(wanted_by_work(snapshot, RULES, "a")) == wanted


def test_pairs_are_neighbours_and_a_node_without_a_partner_goes_alone():
    racks = {"a": "1", "b": "2", "c": "1", "d": "2", "e": "3"}
    snapshot = snapshot_of([node(name, labels={"switch": rack}) for name, rack in racks.items()])
    rules = policy(benchmarks=BENCHMARKS, testing={"levels": ["switch"]})
    assert sorted(started(chosen(snapshot, rules, benchmarks=["pair"]))) == ["ac", "bd", "e"]


def test_a_canary_that_the_spec_names_gets_a_partner():
    choice = chosen(
        snapshot_of(nodes("abcde")), RULES, at_most=1, benchmarks=["pair"], canary={"nodes": 1}, first=["e"]
    )
    [team] = started(choice)
    assert len(team) == 2 and "e" in team


@pytest.mark.parametrize(
    ("most", "fields", "words"),
    [
        (1, {"benchmarks": ["pair"]}, "the budget allows 1"),
        (4, {"benchmarks": ["pair"], "maxUnavailable": 1}, "the budget allows 1"),
        (4, {"benchmarks": ["pair"], "nodes": ["a"]}, "the spec selects 1"),
        (4, {"benchmarks": ["gem"]}, "defines no gem"),
        (4, {"benchmarks": ["ring"], **TEST}, "by pairs"),
    ],
)
def test_what_can_never_run_is_refused(most, fields, words):
    rules = policy(most, benchmarks=BENCHMARKS)
    assert words in start_refusal(snapshot_of(nodes("abcd")), rules, Ledger(), spec(**fields), NOW)


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        (TEST, "benchmarks"),
        ({**TEST, "benchmarks": ["gemm"], "canary": {"nodes": 1}}, "canary"),
        ({"takeBusy": True}, "takeBusy"),
        ({"action": "reboot", "version": None, "benchmarks": ["gemm"]}, "benchmarks"),
    ],
)
def test_keys_that_do_not_go_together_are_named(fields, key):
    with pytest.raises(ValidationError, match=f"{key}: "):
        spec(**fields)


@pytest.mark.parametrize(
    ("age", "options", "work", "closed"),
    [
        (MINUTE, {}, [], True),
        (20 * MINUTE, {}, [], False),
        (MINUTE, {"cordoned": True}, [], False),
        (MINUTE, {"gpus": None}, [], False),
        (MINUTE, {"annotations": {"gpurefit/history": "[]"}}, [], False),
        (MINUTE, {}, [pod("train", "a", gpus=1)], False),
    ],
)
def test_the_gate_closes_only_an_idle_gpu_node_that_joined_while_it_was_on(age, options, work, closed):
    joined = node("a", **options)
    joined["metadata"]["creationTimestamp"] = rfc3339(NOW - age)
    snapshot = snapshot_of(joined, work)
    change = closing(snapshot, RULES, Ledger(), snapshot.nodes["a"], NOW - 10 * MINUTE, NOW)
    assert bool(change and change.unschedulable) == closed


@pytest.mark.parametrize(
    ("age", "ended", "due"), [(2 * HOUR, True, True), (2 * HOUR, False, False), (MINUTE, True, False)]
)
def test_a_schedule_starts_a_test_when_the_last_has_ended_and_is_old_enough(age, ended, due):
    schedules = {"often": {"benchmarks": ["gemm"], "every": "1h"}}
    rules = policy(benchmarks=BENCHMARKS, testing={"schedules": schedules})
    [first] = due_tests(rules, Ledger(), NOW)
    result = (
        UpgradeStatus(name=first.name, version="test", phase="completed", started_at=NOW) if ended else None
    )
    ledger = Ledger().with_upgrade(UpgradeRecord(spec=first, started_at=NOW - age, result=result))
    assert list(due_tests(rules, ledger, NOW)) == ([first] if due else [])


def test_a_schedules_record_outlasts_other_finished_rollouts():
    ledger = Ledger()
    for age, name in enumerate([*(f"u{number}" for number in range(30)), "scheduled-often"]):
        result = UpgradeStatus(name=name, version="2", phase="completed", started_at=NOW)
        record = UpgradeRecord(spec=spec(name=name), started_at=NOW - age * HOUR, result=result)
        ledger = ledger.with_upgrade(record)
    assert pruned(ledger, keep="u0").upgrades.keys() == {"scheduled-often", *(f"u{n}" for n in range(19))}
