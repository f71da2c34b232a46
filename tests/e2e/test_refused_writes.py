"""A write that the cluster refuses stalls one node, says so, and stops nothing else."""

import pytest

from tests.harness.detector import xid
from tests.harness.sre import NEW, OLD

N0, N1, N2 = (f"gpu-000{number}" for number in range(3))
ON_N0 = f"request.name == '{N0}'"
SAVING = {"gpurefit/checkpoint-notice": "10m"}


def until_stalled(lab, sre, node):
    (stall,) = lab.wait_for(lambda: sre.json("status")["stalled"], "a stall")
    assert stall["node"] == node and "forbids it" in stall["reason"] and stall["since"]
    assert "forbids it" in sre("status").stdout
    assert "WriteRefused" in [event["reason"] for event in lab.events(node)]


@pytest.mark.lab(nodes=2)
@pytest.mark.parametrize("busy", [False, pytest.param(True, marks=pytest.mark.long)], ids=["cordon", "taint"])
def test_a_node_that_cannot_be_written_holds_up_no_other(lab, sre, busy):
    if busy:
        lab.deployment("job", node=N0)
    lift = lab.refuse("nodes", "UPDATE", when=ON_N0)
    sre.start()
    until_stalled(lab, sre, N0)
    lab.wait_for(lambda: sre.status()["counts"]["done"] == 1, "the other node")
    (blocked,) = sre.status()["blocked"]
    assert "forbids it" in blocked["reason"] and (sre.drivers(), sre.cordoned()) == ([OLD, NEW], [])
    lift()
    assert sre.result()["reason"] == "2 done"


@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize(("resource", "operation"), [("nodes", "UPDATE"), ("pods", "CREATE")])
def test_an_upgrade_that_could_take_no_node_is_refused_before_any_cordon(lab, sre, resource, operation):
    lab.refuse(resource, operation)
    assert "forbids it" in sre.start(exits=2).stderr
    assert (lab.ledger()["upgrades"], lab.states(N0)) == ({}, [None])


@pytest.mark.lab(nodes=2)
def test_a_refused_release_blocks_neither_abort_nor_the_sweeper(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    for node in (N0, N1):
        lab.deployment(f"job-{node}", node=node, annotations=SAVING)
    sre.start()
    lab.wait_for(lambda: sre.cordoned() == [N0, N1], "both cordons")
    lift = lab.refuse("nodes", "UPDATE", when=ON_N0)
    for node in (N0, N1):
        lab.temporal("workflow", "terminate", "-w", f"upgrade/q1/{node}")
    sre("upgrade", "abort")
    assert f"to accept the release of {N0}" in sre.result()["reason"]
    assert sre.cordoned() == [N0]
    until_stalled(lab, sre, N0)
    assert "still holds" in sre("upgrade", "forget", "q1", exits=2).stderr
    lift()
    sre.until_unclaimed()
    assert (sre.cordoned(), sre.json("status")["stalled"]) == ([], [])


@pytest.mark.lab(nodes=1)
def test_a_task_pod_that_cannot_be_deleted_shows_on_its_node(lab, sre):
    ours = "oldObject.metadata.?labels[?'gpurefit/task'] == optional.of('install')"
    lift = lab.refuse("pods", "DELETE", when=ours)
    sre.start()
    sre.until_reason(N0, "forbids it")
    until_stalled(lab, sre, N0)
    assert sre.cordoned() == [N0]
    lift()
    assert sre.result()["phase"] == "completed"
    lab.wait_for(lambda: not (sre.note(N0, "reason") or lab.pods("gpurefit")), "the node to be tidy")


@pytest.mark.lab(nodes=2)
def test_a_faulty_node_that_cannot_be_cordoned_says_so_and_holds_up_no_other(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2}, remediation={"approval": True})
    lift = lab.refuse("nodes", "UPDATE", when=ON_N0)
    xid(lab, N0, 79)
    until_stalled(lab, sre, N0)
    xid(lab, N1, 79)
    sre.until_state(N1, "awaiting-approval")
    assert sre.cordoned() == [N1]
    until_stalled(lab, sre, N0)
    lift()
    sre.until_state(N0, "awaiting-approval")
    lab.wait_for(lambda: not sre.json("status")["stalled"], "the stall to end")


@pytest.mark.long
@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize("action", ["drain", "hold"])
def test_a_persons_request_fails_with_the_refusal(lab, sre, action):
    lab.refuse("nodes", "UPDATE")
    assert "forbids it" in sre("node", action, N0, "--wait", exits=1).stderr
    sre.until_unclaimed()
