"""What a drain removes, what it leaves, and what it says when it cannot finish."""

import pytest

from lab import names
from tests.harness import workloads
from tests.harness.drained_work import assert_unharmed, suspensions
from tests.harness.sre import NEW, OLD

N0, N1 = "gpu-0000", "gpu-0001"
pytestmark = pytest.mark.lab(nodes=2)


def uids(lab, node):
    return {
        pod["metadata"]["uid"] for pod in lab.pods(node=node) if "deletionTimestamp" not in pod["metadata"]
    }


def test_a_refusing_pdb_is_named_and_retried(lab, sre):
    lab.deployment("db", node=N0)
    (uid,) = uids(lab, N0)
    # A pod that cannot start keeps the budget spent, but not for ever.
    lab.pod("db-standby", labels={"app": "db"}, gpus=99, wait=False)
    lab.pdb("db", min_available=1)
    sre("node", "drain", N0)
    sre.until_reason(N0, "work/db")
    assert "PodDisruptionBudget" in sre.note(N0, "reason")
    assert any("PodDisruptionBudget work/db" in event["message"] for event in lab.events(N0))
    lab.api.delete("/apis/policy/v1/namespaces/work/poddisruptionbudgets/db")
    sre.until_state(N0, "held")
    assert lab.pods(node=N0) == []
    evictions = [each for each in sre.writes() if each["objectRef"].get("subresource") == "eviction"]
    assert [each["responseStatus"]["code"] for each in evictions][-2:] == [429, 201]
    assert all(each["requestObject"]["deleteOptions"]["preconditions"] == {"uid": uid} for each in evictions)


def test_a_node_whose_pdb_never_allows_is_blocked_without_being_cordoned(lab, sre):
    lab.set_policy(upgrade={"waitForBlocked": "1s"})
    lab.deployment("solo", node=N0)
    lab.pdb("solo", min_available=1)
    sre.start("--wait", exits=1)
    (blocked,) = sre.status()["blocked"]
    assert blocked["node"] == N0 and "work/solo" in blocked["reason"]
    assert (lab.states(N0), sre.drivers()) == ([None], [OLD, NEW])


def test_what_cannot_be_evicted_is_named_and_the_node_is_given_back(lab, sre):
    lab.set_policy(drain={"timeout": "3s"})
    lab.pod("bare", node=N0)
    lab.deployment("scratch", node=N0, spec={"volumes": [{"name": "data", "emptyDir": {}}]})
    lab.deployment("twice", node=N0)
    lab.pdb("first", app="twice", max_unavailable=1)
    lab.pdb("second", app="twice", max_unavailable=1)
    lab.deployment("bystander", node=N0)
    before = uids(lab, N0)

    error = sre("node", "drain", N0, "--wait", exits=1).stderr

    for cause in ("work/bare", "emptyDir", "work/first", "work/second", "timed out"):
        assert cause in error
    assert (uids(lab, N0), sre.cordoned(), sre.state(N0)) == (before, [], None)


def test_the_policy_lets_ownerless_and_empty_dir_pods_go_and_daemon_sets_stay(lab, sre):
    lab.set_policy(drain={"ownerlessPods": "evict", "emptyDirPods": "evict"})
    lab.pod("bare", node=N0, spec={"volumes": [{"name": "data", "emptyDir": {}}]})
    lab.job("finished", node=N0, run_seconds=0)
    mirror = {"kubernetes.io/config.mirror": "x"}
    lab.pod("static", gpus=0, annotations=mirror, spec={"nodeName": N0})
    lab.create(workloads.daemon_set("logs"))
    lab.wait_for(lambda: lab.pods(node=N0, selector="app=logs"), "the DaemonSet's pod")
    lab.wait_for(lambda: lab.pods(selector="app=finished")[0]["status"]["phase"] == "Succeeded", "the Job")
    sre("node", "drain", N0, "--wait")
    assert {pod["metadata"]["labels"]["app"] for pod in lab.pods(node=N0)} == {"finished", "static", "logs"}


def test_a_pod_that_will_not_stop_times_the_drain_out_and_is_never_forced(lab, sre):
    lab.set_policy(drain={"timeout": "3s"})
    lab.deployment("stubborn", node=N0, annotations={names.WILL_NOT_STOP: "true"})
    sre.start_on(N0, "--wait", exits=1)
    (failed,) = sre.status()["failed"]
    assert "given-back" in failed["reason"] and "work/stubborn" in failed["reason"]
    assert (sre.cordoned(), lab.journal_events(N0)) == ([], [])
    assert len(lab.pods(names.OPERAND_NAMESPACE, node=N0)) == 2


def test_only_the_policy_turns_a_timeout_into_force(lab, sre):
    lab.set_policy(drain={"timeout": "3s", "forceAfterTimeout": True})
    lab.deployment("solo", node=N0)
    lab.pdb("solo", min_available=1)
    sre("node", "drain", N0, "--wait")
    assert lab.pods(node=N0) == []
    assert "DrainForced" in [event["reason"] for event in lab.events(N0)]


def test_a_job_that_arrives_after_the_drain_is_kept_away_until_the_node_is_back(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "4"})
    sre.start_on(N0)
    sre.until_state(N0, "installing")
    job = lab.job("sneak", gpus=0, backoff_limit=0, spec={"nodeName": N0})
    assert sre.result()["phase"] == "completed"
    assert_unharmed(lab, job, running=1)
    assert [name for name, _ in suspensions(lab)] == ["sneak"]


@pytest.mark.lab(dra=True)
def test_the_dra_driver_goes_last_and_its_devices_are_counted_again(lab, sre):
    lab.create(workloads.claim_template("two", 2))
    lab.deployment("train", node=N0, annotations={names.STOP_SECONDS: "1"}, **workloads.claiming("two"))
    sre.start_on(N0, "--wait")
    removed = [
        each["objectRef"]["name"].rpartition("-")[0]
        for each in sre.writes()
        if each["objectRef"].get("namespace") in ("work", names.OPERAND_NAMESPACE)
        and each["objectRef"]["resource"] == "pods"
    ]
    assert removed[0].startswith("train") and removed[1:] == [names.EXPORTER, names.DRA_PLUGIN]
    assert sre.json("node", "history", N0)["history"][0]["gpus"] == 8
