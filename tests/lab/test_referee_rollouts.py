"""Promises 11, 12 and 14 are broken on purpose, and the referee must object to exactly that."""

import time

import pytest

from lab import names
from lab.api import NODES, Api, ApiError, pod_path
from lab.cluster import engine_token
from lab.objects import is_ready
from tests.harness import workloads
from tests.harness.impostor import assert_objects, running

pytestmark = pytest.mark.lab(worker=False)

A, B, C, D = (f"gpu-{number:04d}" for number in range(4))
WHOLE_FLEET = {"maxUnavailable": "100%"}
NOW = "2026-01-01T00:00:00Z"


def fail(engine, node):
    engine.take(node)
    engine.mark(node, "quarantined")
    engine.unclaim(node)


def test_11_a_second_node_while_the_canary_is_out_unless_it_is_of_its_gang(lab, engine):
    lab.set_policy(budget=WHOLE_FLEET)
    engine.claim(A, B, spec={"canary": {"nodes": 1}}, group="gang")
    assert lab.violations(moment=0) == []
    engine.claim(C)
    assert_objects(lab, 11, f"took {C} before its canaries had passed")


def test_11_only_a_person_can_cut_the_soak_short(lab, engine):
    lab.set_policy(budget=WHOLE_FLEET)
    engine.claim(spec={"canary": {"nodes": 1, "soak": "1h"}})
    engine.take(A)
    engine.change_driver(A)
    lab.wait_for(lambda: is_ready(lab.node(A)), "the canary")
    engine.release(A)
    engine.record(promoted=True, steeredAt=NOW)
    engine.claim(B)
    engine.unclaim(B)
    engine.record(promoted=False)
    engine.claim(C, spec={"canary": {"nodes": 1, "soak": "0s"}})
    engine.unclaim(C)
    assert lab.violations(moment=0) == []
    engine.claim(spec={"canary": {"nodes": 1, "soak": "1h"}})
    engine.record(promoted=True)
    engine.claim(D)
    assert_objects(lab, 11, f"took {D} before its canaries had passed")


def test_11_a_start_beyond_the_failure_budget_until_a_person_resumes(lab, engine):
    lab.set_policy(budget=WHOLE_FLEET, upgrade={"maxFailures": 0})
    fail(engine, A)
    engine.record(paused="too many failures")
    engine.record(paused=None)
    fail(engine, B)
    assert lab.violations(moment=0) == []
    engine.claim(C)
    assert_objects(lab, 11, f"took {C} after 1 had failed ({B}), and upgrade.maxFailures is 0")


@pytest.mark.parametrize(("command", "field"), [("abort", "aborted"), ("rollback", "rollingBack")])
def test_11_going_on_after_a_command_to_stop(lab, engine, command, field):
    lab.set_policy(budget=WHOLE_FLEET)
    job, other = running(lab, "job", node=A), running(lab, "other", node=C)
    engine.claim(A, B)
    engine.record(**{field: True})
    if command == "rollback":
        engine.claim(C, version=names.INITIAL_DRIVER)
        engine.evict(other)
    assert lab.violations(moment=0) == []
    engine.evict(job)
    engine.install(B)
    assert lab.violations(moment=600) == []
    assert_objects(lab, 11, f"was removed from {A} after upgrade q1 had accepted `{command}`")
    assert_objects(lab, 11, f"{B} was sent 580.65.06")


def test_12_protected_work_unless_the_policy_names_that_protection(lab, engine):
    def evict_one_of_each(suffix):
        engine.evict(lab.pod(f"bare-{suffix}"))
        engine.evict(running(lab, f"scratch-{suffix}", spec={"volumes": [{"name": "v", "emptyDir": {}}]}))

    lab.set_policy(drain={"ownerlessPods": "evict", "emptyDirPods": "evict"})
    evict_one_of_each("named")
    lab.set_policy(drain={"forceAfterTimeout": True})
    engine.evict(running(lab, "shm", spec={"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}))
    engine.evict(running(lab, "expired", annotations={names.DO_NOT_DISRUPT: "2020-01-01T00:00:00Z"}))
    assert lab.violations(moment=0) == []
    evict_one_of_each("unnamed")
    assert_objects(lab, 12, "work/bare-unnamed was removed, though it has no controller")
    assert_objects(lab, 12, "though it has an emptyDir on disk")


def test_12_force_does_not_override_do_not_disrupt(lab, engine):
    lab.set_policy(drain={"forceAfterTimeout": True})
    pod = running(lab, "train", annotations={names.DO_NOT_DISRUPT: "2999-01-01T00:00:00Z"})
    lab.pdb("train")
    with pytest.raises(ApiError):
        engine.evict(pod)
    engine.api.delete(pod_path(pod))
    assert_objects(lab, 12, "marked do-not-disrupt until 2999")


def test_12_a_tenants_daemon_set_unless_the_policy_names_it_an_operand(lab, engine):
    lab.set_policy(drain={"operands": ["my-monitor"]})
    for name in ("my-monitor", "logs"):
        lab.create(workloads.daemon_set(name, node=A))
    lab.wait_for(lambda: sum(map(is_ready, lab.pods())) == 2, "the DaemonSets' pods")
    logs, monitor = lab.pods()
    engine.api.delete(pod_path(monitor))
    assert lab.violations(moment=0) == []
    engine.api.delete(pod_path(logs))
    assert_objects(lab, 12, "a tenant's DaemonSet")


@pytest.mark.lab(nodes=6)
def test_12_beyond_the_budget_of_a_pool_or_a_level(lab, engine):
    pool = {"name": "first", "nodeSelector": {names.RACK: "rack-000"}, "maxUnavailable": "50%"}
    level = {"level": names.RACK, "maxUnavailable": 2, "maxDomains": 1}
    lab.set_policy(budget=WHOLE_FLEET | {"pools": [pool], "levels": [level]})
    lab.cordon(A)
    lab.simulator.catch_up()
    engine.claim(B)
    engine.claim(A)
    assert lab.violations(moment=0) == []
    engine.claim(C)
    assert_objects(lab, 12, "made 3 nodes of pool first unavailable, and its budget is 2")
    assert_objects(lab, 12, "made 3 nodes of lab/rack rack-000 unavailable")
    engine.claim("gpu-0005")
    assert_objects(lab, 12, "put 2 of lab/rack in work, and maxDomains is 1")


def silent(lab):
    return [violation.message for violation in lab.violations(patience=2)]


def test_14_a_claim_that_waits_and_shows_no_cause_or_no_age(lab, engine):
    lab.set_policy(budget=WHOLE_FLEET)
    lab.annotate(A, {names.REASON: "waiting for work/job to stop", names.SINCE: NOW})
    lab.annotate(B, {names.REASON: "waiting for work/job to stop"})
    engine.note(stalls={C: {"cause": "the API server refuses a write", "since": NOW}})
    engine.claim(A, B, C, D)
    time.sleep(2.2)
    assert lab.violations(patience=600) == []
    assert silent(lab) == [
        f"{node} stayed claimed for over 2s, and showed no cause and age" for node in (B, D)
    ]
    assert_objects(lab, 14, "showed no cause", patience=2)


def test_14_a_refused_write_that_nothing_shows(lab, engine):
    lab.refuse("nodes", "UPDATE")
    worker = Api(lab.directory, engine_token(lab.api), "gpurefit/0.0.0 (worker)")
    about = {"metadata": {"name": "refused"}, "involvedObject": {"kind": "Node", "name": B}}
    worker.create("/api/v1/namespaces/default/events", about | {"type": "Warning", "reason": "WriteRefused"})
    engine.note(stalls={C: {"cause": "the API server refuses a write", "since": NOW}})
    for pause in (2.2, 0):
        for node in (A, B, C):
            with pytest.raises(ApiError):
                worker.patch(f"{NODES}/{node}", {"spec": {"unschedulable": True}})
        time.sleep(pause)
    assert silent(lab) == [f"`patch nodes` for {A} was refused for over 2s, and nothing showed it"]
    assert_objects(lab, 14, "was refused", patience=2)


@pytest.mark.lab(worker=True)
def test_14_a_request_that_waits_for_a_claim(lab):
    start = ["workflow", "start", "--type=NodeMaintenance", "--task-queue=nobody"]
    lab.temporal(*start, "--workflow-id=maintenance/gpu-0000")
    lab.wait_for(lambda: silent(lab), "the referee's patience to end")
    assert_objects(lab, 14, "maintenance/gpu-0000 waited over 2s for a claim", patience=2)


@pytest.mark.lab(worker=True)
def test_14_a_wait_is_excused_while_the_lab_has_stopped_the_worker(lab, engine):
    lab.kill_worker()
    engine.claim(A)
    time.sleep(0.3)
    assert lab.violations(patience=0.1) == []
