"""Which nodes a deadline closes to new work, who still gets in, and what declared limits change."""

import random
from datetime import timedelta

import pytest

from models import keys
from models.cluster.pod import Pod
from models.ledger import Ledger
from models.upgrade import UpgradeRecord
from scheduler.rollout.assessment import assess
from scheduler.rollout.closing import idle_after
from scheduler.rollout.taints import closure_changes, taint_changes
from scheduler.workloads.time_limits import declared_end
from tests.builders import NOW, gang, kueue_workload, node, pod, resource, rfc3339, snapshot_of
from tests.scheduler.scenes import HOUR, MINUTE, chosen, claims, nodes, planned, policy, spec, started

DAY = timedelta(days=1)


def closed(name, *, effect="NoSchedule", ago=HOUR, by="q1"):
    taint = {"key": keys.OUTDATED_TAINT, "value": by, "effect": effect, "timeAdded": rfc3339(NOW - ago)}
    return node(name, taints=[taint])


def reopened(name, ago):
    return closed(name, effect="PreferNoSchedule", ago=ago)


def job(name, *, began=NOW - DAY, limit=None, **status):
    spec = {"activeDeadlineSeconds": limit} if limit else {}
    return resource("batch/v1", "Job", name, spec=spec, status={"startTime": rfc3339(began), **status})


def waiting(name, *, created=NOW, **options):
    built = pod(name, **options)
    built["metadata"]["creationTimestamp"] = rfc3339(created)
    return built


def closing(*objects, cap=0, rules=None, **options):
    rules = rules or policy(budget={"maxIdleGpus": cap})
    return "".join(sorted(chosen(snapshot_of(*objects), rules, **{"deadline": "7d"} | options).closing.nodes))


WORK = [pod("full", "a", gpus=8), pod("seven", "b", gpus=7), pod("two", "c", gpus=2)]


@pytest.mark.parametrize(
    ("cap", "expected"), [(0, "a"), (1, "ab"), (6, "ab"), (7, "abc"), ("5%", "ab"), ("30%", "abc")]
)
def test_the_free_gpus_of_closed_nodes_stay_within_the_limit(cap, expected):
    assert closing(nodes("abc"), WORK, cap=cap) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"deadline": None},
        {"now": NOW + 8 * DAY, "ledger": claims("z"), "rules": policy(1)},
        {"rules": policy(upgrade={"steer": False})},
        {"action": "drain", "version": None},
    ],
)
def test_nothing_is_closed_without_a_deadline_ahead_or_without_steering(options):
    assert closing(nodes("a"), node("z", cordoned=True), WORK[:1], **options) == ""


def test_young_work_and_a_declared_limit_come_before_old_work():
    old, young = {"started": NOW - 90 * DAY}, {"started": NOW - MINUTE}
    limited = {"spec": {"activeDeadlineSeconds": 91 * 86400}}
    assert closing(nodes("ab"), pod("x", "a", gpus=4, **old), pod("y", "b", gpus=4, **young), cap=4) == "b"
    assert (
        closing(nodes("ab"), pod("x", "a", gpus=4, **old, **limited), pod("y", "b", gpus=4, **young), cap=4)
        == "a"
    )


def test_a_closed_node_is_not_given_up_for_one_that_is_a_little_better():
    work = pod("x", "a", gpus=4, started=NOW - DAY), pod("y", "b", gpus=4)
    assert (closing(nodes("ab"), work, cap=4), closing(closed("a"), node("b"), work, cap=4)) == ("b", "a")


def test_a_reopened_node_rests_and_is_closed_again_only_if_it_could_empty():
    assert closing(reopened("a", MINUTE), WORK[:1]) == ""
    assert (
        chosen(snapshot_of(reopened("a", MINUTE), WORK[:1]), policy(), deadline="7d").wake_at
        == NOW + 4 * MINUTE
    )
    assert closing(reopened("a", HOUR), WORK[:1]) == "a"
    halves = pod("x", "a", gpus=4), pod("y", "a", gpus=4)
    assert [closing(reopened("a", HOUR), halves, cap=cap) for cap in (3, 4)] == ["", "a"]


def test_two_rollouts_share_the_limit():
    assert closing(closed("c", by="other"), nodes("ab"), WORK, cap=6) == "a"


@pytest.mark.parametrize(
    ("others", "gets_in"),
    [
        ([job("new", began=NOW), waiting("next", gpus=4, owner="Job/new")], False),
        ([job("sweep", succeeded=3), waiting("next", gpus=4, owner="Job/sweep")], False),
        ([job("sweep", succeeded=3, failed=1), waiting("next", gpus=4, owner="Job/sweep")], True),
        ([job("half"), waiting("next", gpus=4, owner="Job/half")], True),
        ([job("half"), waiting("too-large", gpus=5, owner="Job/half")], False),
        (
            [job("half"), waiting("elsewhere", gpus=4, owner="Job/half", spec={"nodeSelector": {"x": "y"}})],
            False,
        ),
        ([resource("apps/v1", "StatefulSet", "db"), waiting("db-0", gpus=4, owner="StatefulSet/db")], True),
        ([waiting("pinned", gpus=4, spec={"nodeSelector": {"kubernetes.io/hostname": "a"}})], True),
        ([waiting("launcher")], True),
        ([waiting("launcher"), node("cpu", gpus=None)], False),
        ([waiting("urgent", gpus=8, spec={"priority": 10})], True),
        ([waiting("polite", gpus=8, spec={"priority": 10, "preemptionPolicy": "Never"})], False),
        ([waiting("equal", gpus=8, spec={"priority": 0})], False),
        ([waiting("nominated", gpus=8, status={"nominatedNodeName": "a"})], True),
        ([resource("apps/v1", "DaemonSet", "plugin")], True),
        ([resource("apps/v1", "DaemonSet", "plugin"), pod("plugin-a", "a", owner="DaemonSet/plugin")], False),
        (
            [
                resource(
                    "apps/v1", "DaemonSet", "d", spec={"template": {"spec": {"nodeSelector": {"x": "y"}}}}
                )
            ],
            False,
        ),
    ],
)
def test_who_gets_into_a_closed_node(others, gets_in):
    assert closing(closed("a"), pod("half", "a", gpus=4), others, cap=8) == ("" if gets_in else "a")


def test_a_gangs_missing_member_gets_the_node_that_it_lost_before_the_upgrade_does():
    members = gang("g", ["a", None])
    choice = chosen(
        snapshot_of(closed("a"), closed("b"), members), policy(budget={"maxIdleGpus": 8}), deadline="7d"
    )
    assert (choice.start, choice.closing.nodes) == ([], {"a"}) and "replaces a pod" in choice.waiting["b"]
    # A pod that does not come, for a reason that we cannot see, does not keep the node for ever.
    assert started(
        chosen(snapshot_of(closed("a"), reopened("b", HOUR), members), policy(), deadline="7d")
    ) == ["b"]


def test_one_preemptor_opens_one_node_and_none_if_it_has_one():
    full, urgent = (
        [pod(f"job-{name}", name, gpus=8) for name in "abc"],
        waiting("urgent", gpus=8, spec={"priority": 9}),
    )
    assert closing(map(closed, "abc"), full, urgent) == "bc"
    assert closing(map(closed, "ab"), reopened("c", MINUTE), full, urgent) == "ab"


def test_a_canary_closes_only_a_few():
    names = [f"n{index:02}" for index in range(40)]
    snapshot = snapshot_of(nodes(names), [pod(name, name, gpus=8) for name in names])
    assert len(chosen(snapshot, policy(), deadline="7d", at_most=1).closing.nodes) == 16


def test_a_closed_node_is_no_part_of_a_split_gang():
    choice = chosen(
        snapshot_of(closed("a"), WORK[:1]), policy(scheduling={"splitGangs": True}), deadline="7d"
    )
    assert (choice.start, choice.no_schedule) == ([], set())


@pytest.mark.parametrize(
    ("state", "stop", "expected"),
    [
        ({}, "", ("c", "b", "")),
        ({"paused": "x"}, "", ("", "", "ab")),
        ({}, "x", ("", "", "ab")),
        ({"aborted": True}, "", ("", "", "ab")),
    ],
)
def test_what_is_closed_reopened_and_cleared(state, stop, expected):
    snapshot = snapshot_of(closed("a"), closed("b"), node("c"), WORK[:2], pod("other", "c", gpus=8))
    record = UpgradeRecord(spec=spec(deadline="7d"), started_at=NOW, **state)
    rollout = assess(snapshot, policy(), Ledger(stop=stop).with_upgrade(record), record, NOW)
    others = taint_changes(snapshot, policy(), rollout)
    assert (*closure_changes(snapshot, policy(), rollout), others.clear) == tuple(map(set, expected))
    assert not others.avoid and not others.no_schedule


def test_the_plan_and_the_record_say_what_is_idle():
    note = planned(snapshot_of(nodes("abc"), WORK), policy(budget={"maxIdleGpus": 2}), deadline="7d").closing
    assert (note.nodes, note.idle_gpus, note.max_idle_gpus) == (["a", "b"], 1, 2)
    assert 2 * 6 * 24 < note.max_idle_gpu_hours <= 2 * 7 * 24
    idle = None
    for hour, gpus in enumerate([0, 4, 4, 1, 0]):
        idle = idle_after(idle, gpus, NOW + hour * HOUR)
    assert (idle.gpu_hours_at(NOW + DAY), idle.most) == (9, 4)


def admitted(seconds, **status):
    workload = kueue_workload("w", 1, job="x")
    workload["spec"]["maximumExecutionTimeSeconds"] = seconds
    condition = {"type": "Admitted", "status": "True", "lastTransitionTime": rfc3339(NOW)}
    workload["status"] = {"conditions": [condition], **status}
    return workload


@pytest.mark.parametrize(
    ("own", "others", "seconds"),
    [
        (None, [], None),
        (7200, [], 3600),
        (None, [job("x", began=NOW, limit=600)], 600),
        (7200, [job("x", began=NOW, limit=600)], 600),
        (None, [admitted(900)], 900),
        (None, [admitted(900, accumulatedPastExecutionTimeSeconds=300)], 600),
        (None, [admitted(900, accumulatedPastExexcutionTimeSeconds=300)], 600),
    ],
)
def test_the_earliest_declared_limit_counts_with_a_minute_to_stop(own, others, seconds):
    snapshot = snapshot_of(pod("x", "a", gpus=8, spec={"activeDeadlineSeconds": own} if own else {}), others)
    expected = seconds and NOW + timedelta(seconds=seconds) + MINUTE
    assert declared_end(snapshot, snapshot.all(Pod)["team/x"]) == expected


def test_when_evictions_are_due_work_whose_limit_leaves_time_is_spared():
    def ending(name, minutes):
        return pod(name, name, gpus=8, started=NOW, spec={"activeDeadlineSeconds": 60 * minutes})

    work = [ending("a", 10), ending("b", 600), pod("c", "c", gpus=8, started=NOW - DAY)]
    choice = chosen(snapshot_of(nodes("abc"), work), policy(1), deadline="2h30m")
    assert started(choice) == ["b"] and "time limit" in choice.waiting["a"]
    assert choice.wake_at == NOW + 11 * MINUTE


@pytest.mark.parametrize("seed", range(40))
def test_any_fleet_stays_within_the_limit_and_a_second_look_changes_nothing(seed):
    chance, names = random.Random(seed), "abcdefghij"
    cap, sizes = chance.randrange(20), {name: [chance.choice([1, 2, 4]) for _ in range(2)] for name in names}
    work = [
        pod(f"{name}{index}", name, gpus=gpus, started=NOW - chance.random() * 30 * DAY)
        for name in names
        for index, gpus in enumerate(sizes[name])
    ]
    first = closing([closed(name) if chance.random() < 0.5 else node(name) for name in names], work, cap=cap)
    assert sum(8 - sum(sizes[name]) for name in first) <= cap
    assert {name for name in names if sum(sizes[name]) == 8} <= set(first)
    assert closing([closed(name) if name in first else node(name) for name in names], work, cap=cap) == first
