"""A node that does not come back whole is rolled back, or quarantined with the reason."""

import pytest

from tests.harness.backends import barriers, on_host_and_long_on_operators
from tests.harness.sre import OLD

N0 = "gpu-0000"
TEST_JOB = {"template": {"spec": {"containers": [{"name": "diag", "image": "lab.invalid/diag"}]}}}


@pytest.mark.lab(nodes=8)
@on_host_and_long_on_operators
def test_each_way_of_failing_quarantines_with_its_own_reason(lab, sre):
    lab.set_policy(
        budget={"maxUnavailable": "100%"},
        upgrade={"onFailure": "quarantine"},
        reboot={"timeout": "20s"},
        validation={"timeout": "12s", "job": TEST_JOB},
    )
    faults = {
        "failed-install": "the install failed",
        "no-return": "has not come back",
        "wrong-version": f"not {lab.new}",
        "no-driver": "the probe failed",
        "missing-gpu": "7 of 8 GPUs",
        "operand-crash": "CrashLoopBackOff",
        "failing-test": "the test Job failed",
    }
    faults |= {
        "nvidia": {"failed-install": "keeps failing", "no-driver": "the driver pod is not ready"},
        "amd": {"failed-install": "KMM's worker", "no-driver": "KMM has not loaded"},
    }.get(lab.backend, {})
    nodes = [f"gpu-000{number}" for number in range(7)]
    for node, fault in zip(nodes, faults, strict=True):
        lab.inject(node, fault, persistent=True)
    lab.inject("gpu-0007", "slow-return")

    sre.start("--wait", exits=1)

    assert sre.cordoned() == nodes
    for node, reason in zip(nodes, faults.values(), strict=True):
        assert sre.state(node) == "quarantined"
        assert reason in sre.note(node, "reason")
    assert lab.journal_events("gpu-0007")[-2:] == ["probe", "test"]
    assert (lab.ledger()["claims"], barriers(lab)) == ({}, [])


@pytest.mark.lab(nodes=3)
def test_a_rollback_returns_the_node_unless_it_fails_too(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"}, validation={"timeout": "8s"})
    lab.inject("gpu-0000", "missing-gpu-with-new-driver")
    lab.inject("gpu-0001", "failed-install")
    lab.inject("gpu-0002", "missing-gpu", persistent=True)
    sre.start("--wait", exits=1)
    assert sre.drivers() == [OLD] * 3
    assert sre.cordoned() == ["gpu-0002"]
    assert [each["reason"].partition(":")[0] for each in sre.status()["failed"]] == [
        "rolled-back",
        "rolled-back",
        "quarantined",
    ]
    assert f"going back to {OLD} failed too" in sre.note("gpu-0002", "reason")


@pytest.mark.lab(nodes=1)
@on_host_and_long_on_operators
def test_release_validates_against_what_the_node_had_before_its_quarantine(lab, sre):
    lab.set_policy(upgrade={"onFailure": "quarantine"}, validation={"timeout": "5s"})
    lab.inject(N0, "missing-gpu", persistent=True)
    sre.start("--wait", exits=1)
    assert "7 of 8 GPUs" in sre("node", "release", N0, "--wait", exits=1).stderr
    assert sre.state(N0) == "quarantined"

    lab.set_policy()
    lab.withdraw(N0, "missing-gpu")
    lab.inject(N0, "power-cycle")
    lab.wait_for(lambda: lab.node(N0)["status"]["allocatable"][lab.gpu_resource] == "8", "the GPU to be back")
    sre("node", "release", N0, "--wait")
    assert (sre.state(N0), sre.cordoned()) == (None, [])
