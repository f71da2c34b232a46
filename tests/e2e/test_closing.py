"""A deadline closes nodes to new work, under the real scheduler and a queue of Jobs."""

import pytest

from lab import names
from lab.api import pod_path
from lab.objects import is_ready
from models import keys
from tests.harness.drained_work import evicted, suspensions
from tests.harness.sre import NEW

N0, N1 = "gpu-0000", "gpu-0001"
pytestmark = pytest.mark.lab(nodes=2)


def closed(lab):
    return [
        node["metadata"]["name"]
        for node in lab.nodes()
        for taint in node["spec"].get("taints", [])
        if (taint["key"], taint["effect"]) == (keys.OUTDATED_TAINT, "NoSchedule")
    ]


def until_closed(lab, *nodes):
    lab.wait_for(lambda: closed(lab) == [*nodes], f"just {nodes} to be closed")


def finish(lab, node):
    """Its job ends, which leaves the node to whoever is first."""
    [pod] = [each for each in lab.pods(node=node) if is_ready(each)]
    lab.api.delete(
        f"/apis/batch/v1/namespaces/work/jobs/{pod['metadata']['labels']['app']}",
        propagationPolicy="Background",
    )


def test_a_queue_does_not_refill_a_node_and_no_job_is_interrupted(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 1})
    for index in range(5):
        lab.job(f"job-{index}", gpus=8, wait=index < 2)
    assert sre.plan(version=NEW, deadline="1h")["closing"]["nodes"] == [N0, N1]
    sre.start(deadline="1h")
    until_closed(lab, N0, N1)
    assert sre.cordoned() == []

    for node in (N0, N1):
        finish(lab, node)
        lab.wait_for(lambda node=node: '"upgraded"' in sre.note(node, "history"), f"{node} to be upgraded")
        lab.wait_for(lambda node=node: any(map(is_ready, lab.pods(node=node))), "the next job to start there")

    assert (sre.result()["phase"], sre.drivers(), closed(lab)) == ("completed", [NEW, NEW], [])
    assert not (evicted(lab) or suspensions(lab) or sre.json("rollout", "report")["jobsHit"])


@pytest.mark.long
def test_a_replacement_and_a_preemptor_get_in_but_new_work_does_not(lab, sre):
    lab.set_policy(budget={"maxIdleGpus": 16}, upgrade={"nodeDuration": "1m"})
    lab.job("train", 2, gpus=3, spec={"nodeSelector": {names.POOL: "gpu"}})
    lab.job("whole", gpus=5)
    sre.start(deadline="1h")
    until_closed(lab, N0, N1)
    lab.job("new", gpus=1, wait=False)
    unschedulable = lambda: "taint" in str(lab.pods(selector="app=new"))  # noqa: E731
    lab.wait_for(unschedulable, "the new job to be kept out")
    lab.api.delete("/apis/batch/v1/namespaces/work/jobs/new", propagationPolicy="Background")

    lost = lab.pods(selector="app=train")[0]
    lab.api.delete(pod_path(lost))
    running = lambda: {each["metadata"]["uid"] for each in lab.pods(selector="app=train") if is_ready(each)}  # noqa: E731
    lab.wait_for(lambda: len(running() - {lost["metadata"]["uid"]}) == 2, "its replacement to run")
    assert sre.json("rollout", "report")["idleGpuHours"] > 0

    lab.wait_for(lambda: len(closed(lab)) + sre.drivers().count(NEW) == 2, "the old nodes to be closed again")
    lab.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "urgent"},
            "value": 9,
        }
    )
    lab.job("urgent", gpus=8, spec={"priorityClassName": "urgent"})


@pytest.mark.long
def test_an_operand_that_is_deleted_comes_back(lab, sre):
    lab.job("train", 2, gpus=8)
    sre.start(deadline="1h")
    until_closed(lab, N0, N1)
    [plugin] = lab.pods(names.OPERAND_NAMESPACE, node=N0, selector=f"app={names.EXPORTER}")
    lab.api.delete(pod_path(plugin), gracePeriodSeconds="0")
    lab.wait_for(
        lambda: any(
            map(is_ready, lab.pods(names.OPERAND_NAMESPACE, node=N0, selector=f"app={names.EXPORTER}"))
        ),
        "the exporter to run again",
    )
    until_closed(lab, N0, N1)


@pytest.mark.long
def test_the_taints_go_on_pause_stop_abort_and_a_lost_workflow(lab, sre):
    lab.job("train", 2, gpus=8)
    sre.start(deadline="1h")
    for off, on in (
        (["rollout", "pause"], ["rollout", "resume"]),
        (["stop"], ["go"]),
        (["rollout", "abort", "--wait"], ["rollout", "retry"]),
    ):
        until_closed(lab, N0, N1)
        sre(*off)
        until_closed(lab)
        sre(*on)
    until_closed(lab, N0, N1)
    lab.temporal("workflow", "terminate", "-w", "upgrade/q1")
    lab.wait_for(lambda: not any(node["spec"].get("taints") for node in lab.nodes()), "every taint to go")
