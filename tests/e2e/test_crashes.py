"""Workers die, workflows are terminated, and the ledger is lost."""

import asyncio

import pytest

from lab.api import ENGINE_CONFIG_MAPS, pod_path
from tests.harness.sre import NEW, OLD

N0, N1 = "gpu-0000", "gpu-0001"
LEDGER = f"{ENGINE_CONFIG_MAPS}/gpurefit-ledger"
pytestmark = pytest.mark.lab(nodes=2)


def test_a_worker_that_is_evicted_and_then_dies_in_the_reboot_reboots_once(lab, sre):
    lab.deployment("gpurefit", namespace="gpurefit", node=N0, gpus=0, annotations={"lab/stop-seconds": "2"})
    sre.start_on(N0)
    lab.wait_for(
        lambda: any("deletionTimestamp" in pod["metadata"] for pod in lab.pods("gpurefit")),
        "the worker's own pod to be evicted",
    )
    lab.kill_worker()
    lab.start_worker()
    lab.wait_for(lambda: "sync" in lab.journal_events(N0), "the reboot")
    lab.kill_worker()
    lab.start_worker()
    assert sre.result()["phase"] == "completed"
    assert (sre.drivers(), sre.boots(N0)) == ([NEW, OLD], 1)


def test_the_sweeper_ends_the_claims_of_terminated_workflows(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.annotate(N0, {"lab/install-seconds": "600"})
    lab.deployment("stubborn", node=N1, annotations={"lab/will-not-stop": "true"})
    sre.start()
    sre.until_state(N0, "installing")
    sre.until_state(N1, "draining")
    for workflow_id in ("upgrade/q1", f"upgrade/q1/{N0}", f"upgrade/q1/{N1}"):
        lab.temporal("workflow", "terminate", "-w", workflow_id)
    sre.until_unclaimed()
    assert (sre.cordoned(), sre.state(N0), sre.state(N1)) == ([N0], "quarantined", None)
    assert sre.result()["reason"] == "its workflow was terminated"


def test_a_new_run_of_an_upgrade_adopts_the_children_of_the_last(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "5"})
    sre.start()
    sre.until_state(N0, "installing")
    lab.temporal("workflow", "terminate", "-w", "upgrade/q1")
    sre.start("--wait")
    assert (sre.drivers(), sre.boots(N0)) == ([NEW, NEW], 1)


@pytest.mark.parametrize("mishap", ["deleted", "corrupted"])
def test_a_lost_ledger_stops_the_engine_and_is_rebuilt_from_the_nodes(lab, sre, mishap):
    lab.annotate(N0, {"lab/install-seconds": "4"})
    sre.start()
    sre.until_state(N0, "installing")
    claims = lab.ledger()["claims"]
    if mishap == "deleted":
        lab.api.delete(LEDGER)
    else:
        lab.api.patch(LEDGER, {"data": {"ledger.json": '{"claims": 3}'}})
    lab.wait_for(lambda: "rebuilt from the nodes" in lab.ledger()["stop"], "the engine to stop")
    assert lab.ledger()["claims"] == claims
    lab.wait_for(lambda: lab.ledger()["upgrades"], "the upgrade to be entered again")
    sre("go")
    sre("upgrade", "resume", "--wait")
    assert (sre.drivers(), sre.boots(N0)) == ([NEW, NEW], 1)


def test_what_a_later_release_stored_is_left_as_it_is(lab, sre):
    lab.annotate(N0, {"gpurefit/format": "2"})
    lab.set_policy(upgrade={"waitForSkipped": 0})
    sre.start()
    assert sre.result()["skipped"] == [
        {"node": N0, "reason": "marked by a later release of gpurefit (gpurefit/format)"}
    ]

    ours, later = lab.api.get(LEDGER)["data"], {"ledger.json": '{"version": 2, "claims": []}', "stop": ""}
    lab.api.patch(LEDGER, {"data": later})
    lab.wait_for(lambda: "needs a later release" in lab.worker_log(), "the worker to say so")
    assert "has format 2" in sre("status").stdout
    assert lab.api.get(LEDGER)["data"] == ours | later
    lab.api.patch(LEDGER, {"data": ours})


def test_an_upgrade_continues_as_a_new_run_and_keeps_its_child(lab, sre):
    lab.deployment("stubborn", node=N0, annotations={"lab/will-not-stop": "true"})
    lab.set_policy(drain={"timeout": "10m"})
    sre.start(first=[N0])
    sre.until_state(N0, "draining")

    async def lengthen_its_history():
        upgrade = (await lab.temporal_client()).get_workflow_handle("upgrade/q1")
        first_run = (await upgrade.describe()).run_id
        while (run := await upgrade.describe()).run_id == first_run and run.history_length <= 4000:
            await asyncio.gather(*(upgrade.signal("promote") for _ in range(50)))
        return first_run

    first_run = asyncio.run(lengthen_its_history())
    for pod in lab.pods(node=N0):
        lab.api.delete(pod_path(pod), gracePeriodSeconds="0")
    assert sre.result()["reason"] == "2 done"
    first = lab.temporal("workflow", "describe", "-w", "upgrade/q1", "--run-id", first_run, "-o", "json")
    assert "WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW" in first.stdout
    assert (sre.boots(N0), sre.boots(N1)) == (1, 1)
