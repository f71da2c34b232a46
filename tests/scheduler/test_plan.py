import pytest

from models import keys
from models.document import InputError
from models.plan import Plan
from tests.builders import NOW, disruption_budget, gang, node, pod, rfc3339, snapshot_of
from tests.scheduler.scenes import HOUR, MINUTE, claims, explained, nodes, planned, policy


def waves(plan):
    return [("".join(wave.nodes), (wave.start - NOW) / MINUTE) for wave in plan.waves]


def test_a_plan_shows_waves_jobs_owners_and_what_is_left_out():
    snapshot = snapshot_of(
        nodes("abc", labels={"example.com/rack": "r1"}),
        node("d", labels={"nvidia.com/cuda.driver-version.full": "2"}),
        [node("e", cordoned=True), node("f")],
        gang("g", "ab", labels={"scheduling.x-k8s.io/pod-group": "g", "team": "vision"}),
        [
            pod("db", "f", labels={"app": "db"}),
            disruption_budget("db", {"app": "db"}, allowed=0, pods=1, minAvailable=1),
        ],
    )
    plan = planned(snapshot, policy(3))
    assert (waves(plan), plan.duration, plan.done) == ([("c", 0), ("ab", 30)], HOUR, ["d"])
    assert [(job.job, job.owner, job.gpu_hours) for job in plan.jobs] == [("team/g", "vision", 16)]
    assert (plan.waves[1].jobs, plan.racks["r1"]) == (["team/g"], ["a", "b", "c"])
    answer = plan.model_dump(mode="json")
    assert answer["skipped"] == [{"node": "e", "reason": "cordoned by someone else"}]
    assert "team/db can never allow" in answer["blocked"][0]["reason"]
    assert Plan.model_validate(answer) == plan


def test_the_canary_soaks_before_the_rest():
    plan = planned(snapshot_of(nodes("abc")), policy(), canary={"soak": "1h"})
    assert (waves(plan), [wave.canary for wave in plan.waves]) == ([("a", 0), ("bc", 90)], [True, False])


def test_waves_keep_to_windows_and_a_missed_deadline_is_a_warning():
    rules = policy(1, scheduling={"windows": [{"start": "13:00", "end": "14:00"}]})
    plan = planned(snapshot_of(nodes("abc")), rules, deadline="5h")
    assert waves(plan) == [("a", 60), ("b", 90), ("c", 1500)]
    assert "after its deadline" in plan.warnings[0]


def test_protected_and_busy_nodes_are_planned_for_when_they_may_go():
    protected = pod("p", "a", annotations={keys.DO_NOT_DISRUPT_UNTIL: rfc3339(NOW + 2 * HOUR)})
    plan = planned(snapshot_of(nodes("abc"), protected, pod("job", "b", gpus=1)), policy(), deadline="1d")
    assert waves(plan)[:2] == [("c", 0), ("a", 120)]
    assert NOW + 22 * HOUR < plan.finish <= plan.deadline


def test_a_split_gang_takes_waves_in_a_row_and_is_one_job():
    plan = planned(
        snapshot_of(nodes("abcde"), gang("g", "abcde")), policy(2, scheduling={"splitGangs": True})
    )
    assert waves(plan) == [("ab", 0), ("cd", 30), ("e", 60)]
    assert [(job.gpus, job.effect) for job in plan.jobs] == [(40, "stops")]
    assert "no spare capacity for wave 1" in plan.warnings[0]


def test_nodes_that_others_hold_narrow_only_the_first_wave():
    plan = planned(snapshot_of(nodes("abcd")), policy(2), claims("d"))
    assert (waves(plan), [note.node for note in plan.skipped]) == ([("a", 0), ("bc", 30)], ["d"])


def test_explain_names_holders_blockers_and_the_owner():
    marked = node("a", labels={keys.STATE: "draining"}, annotations={keys.OWNER: "maintenance/a"})
    snapshot = snapshot_of(
        marked, pod("bare", "a", gpus=2, owner=None), pod("dcgm", "a", owner="DaemonSet/dcgm")
    )
    answer = explained(snapshot).model_dump(mode="json")
    assert (answer["state"], answer["owner"], answer["faults"]) == ("draining", "maintenance/a", [])
    assert (answer["gpuHolders"], answer["operands"], answer["gpuHoursAtRisk"]) == (
        ["team/bare"],
        ["team/dcgm"],
        2,
    )
    assert "ownerlessPods" in answer["blockers"][0]["reason"]


def test_explaining_an_unknown_node_is_bad_input():
    with pytest.raises(InputError, match="no node named 'z'"):
        explained(snapshot_of(nodes("a")), "z")


def test_idle_nodes_do_not_bring_the_planned_evictions_forward():
    snapshot = snapshot_of(nodes("abcdefghijklmnopz"), pod("job", "z", gpus=1))
    plan = planned(snapshot, policy(1), deadline="1d")
    assert NOW + 22 * HOUR < plan.waves[-1].start < plan.finish <= plan.deadline


def test_a_service_stops_if_it_has_no_replica_on_another_node():
    replicas = [pod(f"pair-{on}", on, gpus=1, owner="StatefulSet/pair") for on in "ab"]
    snapshot = snapshot_of(nodes("ab"), replicas, pod("solo-0", "a", gpus=1, owner="StatefulSet/solo"))
    assert {job.job: job.effect for job in planned(snapshot, policy(1)).jobs} == {
        "team/pair": "shrinks",
        "team/solo": "stops",
    }
