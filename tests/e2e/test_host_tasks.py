"""Our pods against a cluster that refuses them, and a kubelet that rejects, evicts or cannot start them."""

import time

import pytest

from lab import names
from lab.api import NODES, pod_path
from tests.harness.detector import JOB, xid
from tests.harness.sre import NEW, OLD

N0 = "gpu-0000"
pytestmark = pytest.mark.lab(nodes=1)
NOT_CRITICAL = {"priorityClassName": ""}


def last_entry(lab, sre):
    lab.wait_for(lambda: sre.note(N0, "history"), "the node's claim to end")
    sre.until_unclaimed()
    return sre.json("node", "history", N0)["history"][-1]


def assert_untouched(lab, sre, job, words):
    entry = last_entry(lab, sre)
    assert entry["outcome"] == "given-back" and words in entry["reason"], entry
    assert (lab.states(N0), sre.cordoned(), lab.pods("gpurefit")) == ([None], [], [])
    assert "deletionTimestamp" not in lab.api.get(pod_path(job))["metadata"]


def start_lone_upgrade(sre):
    sre.start_workflow("NodeUpgrade", "lone", {"node": N0, "version": NEW})


def hold_the_drain(lab, sre, start):
    """Returns once the node is prepared and cordoned, with a function that lets the drain end."""
    lab.deployment("slow", node=N0, annotations={names.WILL_NOT_STOP: "true"})
    (pod,) = lab.pods()
    start()
    sre.until_state(N0, "draining")
    # Disk pressure may have evicted the pod by then, and a delete does not mind that.
    return lambda: lab.api.delete(pod_path(pod), gracePeriodSeconds="0")


def busy(lab):
    lab.deployment("train", node=N0)
    return lab.pods()[0]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("dead-mirror", "the mirror does not answer"),
        ("task-image-missing", "ImagePullBackOff"),
        pytest.param("full-disk", "MiB free", marks=pytest.mark.long),
        pytest.param("task-start-error", "StartError", marks=pytest.mark.long),
        pytest.param("task-sandbox-fails", "FailedCreatePodSandBox", marks=pytest.mark.long),
    ],
)
def test_what_can_be_known_before_the_cordon_costs_no_job(lab, sre, fault, words):
    job = busy(lab)
    lab.inject(N0, fault)
    sre.start()
    assert_untouched(lab, sre, job, words)


@pytest.mark.parametrize(
    "work",
    [
        "upgrade",
        pytest.param("reboot", marks=pytest.mark.long),
        pytest.param("remediate", marks=pytest.mark.long),
    ],
)
def test_a_pod_that_admission_would_refuse_costs_no_job(lab, sre, work):
    job = busy(lab)
    lab.refuse("pods", "CREATE", when="object.metadata.labels['gpurefit/task'] == 'reboot'")
    if work == "upgrade":
        start_lone_upgrade(sre)
    else:
        assert "refuses gpurefit's reboot pod" in sre("node", work, N0, "--wait", exits=1).stderr
    assert_untouched(lab, sre, job, "refuses gpurefit's reboot pod")


def test_a_faulty_node_is_not_drained_for_a_repair_whose_pods_are_refused(lab, sre):
    job = busy(lab)
    lab.label_namespace("gpurefit", {"pod-security.kubernetes.io/enforce": "baseline"})
    xid(lab, N0, 79, "RESTART_BM")
    entry = last_entry(lab, sre)
    assert entry["outcome"] == "quarantined" and "violates PodSecurity" in entry["reason"]
    assert "deletionTimestamp" not in lab.api.get(pod_path(job))["metadata"]


@pytest.mark.long
def test_a_quota_is_met_through_the_policy_and_the_validation_job_is_tried_too(lab, sre):
    lab.quota({"limits.memory": "1Gi"})
    assert "must specify limits.memory" in sre("node", "reboot", N0, "--wait", exits=1).stderr
    limited = {"resources": {"limits": {"memory": "64Mi"}}}
    lab.set_policy(host=limited, validation={"job": JOB})
    assert "the validation Job's pod" in sre("node", "reboot", N0, "--wait", exits=1).stderr
    assert lab.states(N0) == [None]
    lab.set_policy(host=limited)
    sre("node", "reboot", N0, "--wait")


def test_an_upgrade_goes_through_disk_pressure_a_lost_pod_a_dead_mirror_and_a_graceful_shutdown(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    lab.inject(N0, "graceful-shutdown")
    let_go = hold_the_drain(lab, sre, sre.start)
    lab.inject(N0, "dead-mirror")
    let_go()
    lab.wait_for(lambda: "install" in lab.journal_events(N0), "the installer")
    lab.inject(N0, "disk-pressure")
    (first,) = lab.pods("gpurefit")
    lab.api.delete(pod_path(first))
    sre.until_reason(N0, "a new pod will follow the install")
    lab.annotate(N0, {"lab/install-seconds": "0"})

    assert (sre.result()["phase"], sre.drivers()) == ("completed", [NEW])
    assert [each for each in lab.journal_events(N0) if "install" in each] == ["install", "installed"]


@pytest.mark.long
def test_an_evicted_pod_is_reported_and_replaced_until_one_is_admitted(lab, sre):
    lab.set_policy(host=NOT_CRITICAL)
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: "install" in lab.journal_events(N0), "the installer")
    lab.inject(N0, "disk-pressure")
    sre.until_reason(N0, "Pod was rejected")
    assert any("low on resource: ephemeral-storage" in each["message"] for each in lab.events(N0))
    lab.annotate(N0, {"lab/install-seconds": "0"})
    lab.withdraw(N0, "disk-pressure")
    assert (sre.result()["phase"], lab.journal_events(N0).count("install")) == ("completed", 1)


@pytest.mark.parametrize(
    ("work", "fault", "words"),
    [
        ("upgrade", "disk-pressure", "The node had condition: [DiskPressure]"),
        ("reboot", "task-start-error", "StartError"),
        pytest.param("reboot", "disk-pressure", "[DiskPressure]", marks=pytest.mark.long),
        pytest.param("upgrade", "task-image-missing", "ImagePullBackOff", marks=pytest.mark.long),
    ],
)
def test_a_drained_node_on_which_nothing_ran_is_given_back(lab, sre, work, fault, words):
    # Only the kubelet's own word can end these waits within the test's patience.
    slow = {"driver": {"installTimeout": "1h"}, "reboot": {"timeout": "1h"}}
    lab.set_policy(host=NOT_CRITICAL | {"startTimeout": "8s"}, **slow)
    let_go = hold_the_drain(lab, sre, sre.start if work == "upgrade" else lambda: sre("node", "reboot", N0))
    lab.inject(N0, fault)
    let_go()
    entry = last_entry(lab, sre)
    assert entry["outcome"] == "given-back" and words in entry["reason"], entry
    assert (sre.cordoned(), sre.state(N0), lab.journal_events(N0)) == ([], None, [])


@pytest.mark.long
def test_a_node_with_a_new_driver_on_disk_is_not_given_back_when_its_reboot_pod_fails(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: "install" in lab.journal_events(N0), "the installer")
    lab.inject(N0, "task-start-error")
    lab.annotate(N0, {"lab/install-seconds": "0"})
    entry = last_entry(lab, sre)
    assert entry["outcome"] == "quarantined" and "StartError" in entry["reason"]


def test_history_shows_the_output_of_a_failed_task(lab, sre):
    lab.inject(N0, "failed-install")
    sre.start()
    entry = last_entry(lab, sre)
    assert (entry["outcome"], sre.drivers(), lab.pods("gpurefit")) == ("rolled-back", [OLD], [])
    printed = f"+ installing {NEW}\nthe kernel module of {NEW} failed to build"
    assert list(sre.json("node", "history", N0)["output"][entry["token"]].values()) == [printed]
    assert f"\n  + installing {NEW}\n" in sre("node", "history", N0).stdout


@pytest.mark.long
def test_a_probe_that_the_deadline_cuts_short_does_not_hide_what_the_last_one_found(lab, sre):
    lab.set_policy(validation={"timeout": "8s"})
    lab.inject(N0, "no-driver")
    sre("node", "reboot", N0)
    lab.wait_for(lambda: "probe" in lab.journal_events(N0), "a probe to fail")
    lab.inject(N0, "task-sandbox-fails")
    entry = last_entry(lab, sre)
    assert entry["outcome"] == "quarantined" and "no GPU driver is loaded" in entry["reason"], entry
    kept = sre.json("node", "history", N0)["output"][entry["token"]]
    assert list(kept.values()) == ["no GPU driver is loaded"]


def test_abort_does_not_wait_for_a_download(lab, sre):
    job = busy(lab)
    lab.annotate(N0, {"lab/download-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: lab.pods("gpurefit"), "the download")
    sre("upgrade", "abort", "q1", "--wait")
    assert (last_entry(lab, sre)["outcome"], lab.states(N0)) == ("skipped", [None])
    assert "deletionTimestamp" not in lab.api.get(pod_path(job))["metadata"]


@pytest.mark.lab(worker=False)
def test_doctor_names_what_would_refuse_our_pods(lab, sre):
    def finding():
        checks = sre.json("doctor", "--skip", "worker", exits=None)["checks"]
        return next((each["status"], each["message"]) for each in checks if each["name"] == "host-tasks")

    lab.refuse("pods", "CREATE", when="has(object.spec.hostPID)")
    status, message = finding()
    assert status == "warn" and "ValidatingAdmissionPolicy rule-" in message
    lab.quota({"limits.memory": "1Gi"})
    assert finding() == ("fail", "ResourceQuota quota demands that a pod state its limits.memory")
    lab.set_policy(host={"priorityClassName": "mistyped"})
    assert finding() == ("fail", "there is no PriorityClass mistyped")


@pytest.mark.long
def test_a_quick_reboot_by_someone_else_earns_the_monitors_their_grace(lab, sre):
    settings = {"bootGrace": "8s", "rules": {"NoGPUs": {"after": "1s"}}}
    lab.set_policy(remediation=settings)
    lab.annotate(N0, {"lab/ready-lingers-seconds": "600", "lab/gpus-return-seconds": "4"})
    time.sleep(8)
    lab.inject(N0, "power-cycle")
    gpus = lambda: lab.node(N0)["status"]["allocatable"][names.GPU]  # noqa: E731
    lab.wait_for(lambda: gpus() == "0", "the boot")
    lab.wait_for(lambda: gpus() == "8", "the GPUs to return")
    assert lab.states(N0) == [None]


@pytest.mark.long
def test_a_test_pod_that_cannot_start_says_so_until_it_does(lab, sre):
    stalled = {"template": JOB["template"] | {"metadata": {"annotations": {"lab/stall": "registry"}}}}
    lab.set_policy(validation={"job": stalled})
    sre("node", "reboot", N0)
    sre.until_reason(N0, "the test pod cannot start: ImagePullBackOff")
    (pod,) = [each for each in lab.pods("gpurefit") if each["metadata"]["labels"][names.TASK] == "test"]
    lab.api.patch(pod_path(pod), {"metadata": {"annotations": {"lab/stall": None}}})
    assert last_entry(lab, sre)["outcome"] == "rebooted"


@pytest.mark.long
def test_an_image_that_arrives_late_leaves_no_stale_reason(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    let_go = hold_the_drain(lab, sre, sre.start)
    lab.inject(N0, "task-image-missing")
    let_go()
    sre.until_reason(N0, "the install pod cannot start: ImagePullBackOff")
    lab.withdraw(N0, "task-image-missing")
    lab.wait_for(lambda: not sre.note(N0, "reason"), "the reason to go")
    assert sre.state(N0) == "installing"
    lab.annotate(N0, {"lab/install-seconds": "0"})
    assert sre.result()["phase"] == "completed"


@pytest.mark.long
def test_a_node_with_no_room_for_a_pod_is_drained_first(lab, sre):
    busy(lab)
    held = [pod for pod in lab.api.items("/api/v1/pods") if pod["spec"].get("nodeName") == N0]
    lab.api.patch(f"{NODES}/{N0}/status", {"status": {"allocatable": {"pods": str(len(held))}}})
    sre.start()
    assert (sre.result()["phase"], sre.drivers()) == ("completed", [NEW])
    assert "NotPrepared" in [each["reason"] for each in lab.events(N0)]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_node_that_gains_work_during_its_download_waits_for_an_idle_one(lab, sre):
    for node in lab.nodes():
        lab.annotate(node["metadata"]["name"], {"lab/download-seconds": "47"})
    sre.start()
    (task,) = lab.wait_for(lambda: lab.pods("gpurefit"), "the download")
    first = task["spec"]["nodeName"]
    (other,) = {node["metadata"]["name"] for node in lab.nodes()} - {first}
    lab.annotate(other, {"lab/download-seconds": "0"})
    # A pod's start is recorded in whole seconds.
    time.sleep(1.1)
    lab.deployment("train", node=first)

    assert (sre.result()["phase"], sre.drivers()) == ("completed", [NEW, NEW])
    given_up, upgraded = sre.json("node", "history", first)["history"]
    assert (given_up["outcome"], upgraded["outcome"]) == ("skipped", "upgraded")
    assert sre.json("node", "history", other)["history"][0]["at"] <= upgraded["since"]


@pytest.mark.long
def test_at_the_pace_of_a_real_node_an_upgrade_starts_no_repair(lab, sre):
    seconds = {"task-start": 3, "status-lags": 3, "gpus-linger": 23, "gpus-return": 19, "ready-lingers": 600}
    lab.annotate(N0, {f"lab/{name}-seconds": str(value) for name, value in seconds.items()})
    lab.set_policy(validation={"timeout": "2m"})
    busy(lab)
    sre.start()
    assert (sre.result()["phase"], lab.node(N0)["status"]["allocatable"][names.GPU]) == ("completed", "8")
    assert [each["outcome"] for each in sre.json("node", "history", N0)["history"]] == ["upgraded"]
    assert (sre.boots(N0), sre.state(N0)) == (1, None)
