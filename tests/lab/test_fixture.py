"""The fixture gives each test a clean fleet, and fails one that breaks a promise."""

import pytest

from lab import names, workflow_runs
from lab.api import ENGINE_CONFIG_MAPS
from lab.cluster import lab_policy

pytestmark = pytest.mark.lab(worker=False)


def test_a_reset_leaves_nothing_of_the_test_before(lab, engine, shared_lab):
    lab.deployment("web", 3)
    lab.job("train", 2)
    lab.pdb("web")
    lab.pod("stuck", annotations={names.WILL_NOT_STOP: "true"}, finalizers=("lab/keep",))
    lab.set_policy(mode="observe")
    lab.temporal("workflow", "start", "--type", "Any", "--task-queue", "nobody", "--workflow-id", "left/over")
    engine.take("gpu-0000")
    engine.reboot("gpu-0000", script="no flush")
    assert lab.violations()

    shared_lab.clean(nodes=2, worker=False, dra=False)

    assert [node["status"]["allocatable"][names.GPU] for node in lab.nodes()] == ["8", "8"]
    assert {pod["metadata"]["namespace"] for pod in lab.pods(None)} == {names.OPERAND_NAMESPACE}
    assert lab.api.items("/apis/policy/v1/poddisruptionbudgets") == []
    assert lab.ledger()["claims"] == {}
    assert lab.journal("gpu-0000") == []
    assert lab.states("gpu-0000") == [None]
    assert lab.api.get(f"{ENGINE_CONFIG_MAPS}/{names.POLICY}")["data"] == {"policy.yaml": lab_policy()}
    assert workflow_runs.terminate_running(lab.temporal_address) == 0
    assert lab.violations() == []


def test_a_broken_promise_fails_the_test(lab):
    lab.api_as_engine("doctor").patch("/api/v1/nodes/gpu-0000", {"metadata": {"labels": {"a": "b"}}})
    with pytest.raises(pytest.fail.Exception, match="promise 9"):
        lab.finish()
    lab.expect_violation(9)


def test_a_wait_in_vain_shows_the_workers_log(lab):
    lab.directory.log("worker").write_text("the last words\n")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)for the impossible.*the last words"):
        lab.wait_for(lambda: False, "the impossible", timeout=0)
