"""`PodInitTimeout` is cancelled and terminated at each step, and another run takes the workload up."""

from datetime import UTC, datetime, timedelta

import pytest

from lab import crds, names, stuck_pods
from lab.api import path_of, pod_path
from lab.kueue import JOB_UID
from lab.objects import annotations
from lab.simulator.stalls import STALL
from tests.builders import rfc3339
from tests.chaos.proxy import Proxy
from tests.harness import workloads
from tests.harness.runs import ENDED_BY, describe, until_ended

N0, SILENT = "gpu-0000", "gpu-0001"


def workflow_id(item):
    return f"pod-init/{item['metadata']['namespace']}/{item['metadata']['uid']}"


def interrupt(lab, sre, how, step, item):
    """Returns the run, which was at that step."""
    run = lab.wait_for(lambda: describe(lab, workflow_id(item)), "its workflow")
    lab.wait_for(lambda: sre.query(run.id)["step"] == step, f"{run.id} to be {step}")
    run = describe(lab, run.id)
    lab.temporal("workflow", how, "-w", run.id, "-r", run.run_id)
    return run


def pod_uids(lab, name):
    return {pod["metadata"]["uid"] for pod in lab.pods(selector=f"app={name}")}


def is_a_brief_steps_last_request(method, path, body):
    """Each Job is named after the step in which it is kept."""
    match method:
        case "GET":
            return path.endswith("/jobs/judging")
        case "POST":
            # Its Event follows the switch.
            return path.endswith("/events") and b'"name": "acting"' in body
    return path.endswith("/jobs/resuming") and b'"suspend": false' in body


@pytest.mark.lab(nodes=2, worker=False)
@pytest.mark.parametrize("how", [pytest.param("cancel", marks=pytest.mark.long), "terminate"])
def test_a_requeue_that_is_cut_short_leaves_no_workload_switched_off(lab, sre, tmp_path, how):
    lab.set_policy(podInit={"limits": {"sandbox": "1s"}, "retries": 100, "releaseTimeout": "10m"})
    # A pod on this node neither starts nor finishes terminating.
    lab.annotate(SILENT, {"lab/ready-lingers-seconds": "600"})
    lab.inject(SILENT, "dead-kubelet")
    places = {"judging": N0, "acting": N0, "releasing": SILENT, "resuming": N0}
    jobs = {
        step: lab.create(stuck_pods.job(step, "work", stall="sandbox", node=places[step])) for step in places
    }
    first_pods = {step: lab.wait_for(lambda step=step: pod_uids(lab, step), "its pod") for step in jobs}

    with Proxy(lab, tmp_path) as proxy:
        proxy.holds = is_a_brief_steps_last_request
        lab.start_worker(environment={"KUBECONFIG": str(proxy.kubeconfig)})
        for step in ("acting", "releasing", "resuming"):
            lab.wait_for(lambda step=step: lab.api.get(path_of(jobs[step]))["spec"]["suspend"], "the switch")
        runs = [interrupt(lab, sre, how, step, job) for step, job in jobs.items()]
        assert {until_ended(lab, run) for run in runs} == {ENDED_BY[how]}

        proxy.holds = lambda *_: False
        for pod in lab.pods(node=SILENT):
            lab.api.delete(pod_path(pod), gracePeriodSeconds="0")
        for step, first in first_pods.items():
            lab.wait_for(lambda s=step, first=first: pod_uids(lab, s) - first, f"{step} to get a new pod")
            assert "gpurefit/init-attempts" in annotations(lab.api.get(path_of(jobs[step])))
        lab.kill_worker()


@pytest.mark.long
@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize("how", ENDED_BY)
def test_a_probe_that_is_cut_short_is_removed_and_convicts_no_node(lab, sre, how):
    lab.set_policy(podInit={"limits": {"sandbox": "2s"}, "probeTimeout": "10m", "mode": "observe"})
    lab.create_namespace("other")
    lab.annotate(N0, {STALL: "sandbox"})
    victims = [lab.create(stuck_pods.pod("victim", namespace)) for namespace in ("work", "other")]
    verdicts = lambda: [each["verdict"] for each in sre.json("pods", "explain")["pods"]]  # noqa: E731
    lab.wait_for(lambda: verdicts() == ["suspect-node"] * 2, "the node to be suspected")
    lab.set_policy(podInit={"limits": {"sandbox": "2s"}, "probeTimeout": "10m"})
    probes = lambda: {pod["metadata"]["uid"] for pod in lab.pods(names.ENGINE_NAMESPACE)}  # noqa: E731
    first = lab.wait_for(lambda: len(found := probes()) == 2 and found, "the probes")

    runs = [interrupt(lab, sre, how, "probing", victim) for victim in victims]

    assert {until_ended(lab, run) for run in runs} == {ENDED_BY[how]}
    lab.wait_for(lambda: (found := probes()) and found.isdisjoint(first), "new probes in place of the old")
    assert (sre.note(N0, "suspect"), lab.states(N0)) == ("", [None])


@pytest.mark.long
@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize("how", ENDED_BY)
def test_a_wait_for_pods_that_is_cut_short_stops_nothing_and_begins_again(lab, sre, how):
    lab.set_policy(podInit={"limits": {"placement": "1h"}})
    crds.install(lab.api, crds.KUEUE_WORKLOAD)
    job = lab.create(stuck_pods.job("podless", "work", pods=0))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "podless", "uid": job["metadata"]["uid"]}
    metadata = {"name": "podless", "namespace": "work", "labels": {JOB_UID: owner["uid"]}}
    metadata["ownerReferences"] = [owner | {"controller": True}]
    spec = {"podSets": [{"name": "main", "count": 1, "template": workloads.pod_template("podless")}]}
    kind = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"}
    workload = path_of(lab.create(kind | {"metadata": metadata, "spec": spec}))
    long_ago = rfc3339(datetime.now(UTC) - timedelta(hours=2))
    admitted = {"type": "Admitted", "status": "True", "reason": "Admitted", "lastTransitionTime": long_ago}
    lab.api.patch(f"{workload}/status", {"status": {"conditions": [admitted]}})

    run = interrupt(lab, sre, how, "waiting for pods", job)

    assert until_ended(lab, run) == ENDED_BY[how]
    lab.wait_for(lambda: describe(lab, run.id).run_id != run.run_id, "another run")
    lab.wait_for(lambda: sre.query(run.id)["step"] == "waiting for pods", "it to wait in turn")
    assert lab.api.get(workload)["spec"].get("active", True)
