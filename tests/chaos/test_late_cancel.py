"""A step hears of a cancellation only at its next heartbeat, and may well have finished by then."""

import pytest

from lab.api import pod_path
from tests.harness.detector import xid
from tests.harness.runs import describe, until_ended
from tests.harness.sre import NEW

REPAIR, UPGRADE, REBOOT = NODES = [f"gpu-000{number}" for number in range(3)]


@pytest.mark.lab(nodes=3)
def test_a_cancellation_holds_though_its_step_succeeds(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"})
    for node in NODES:
        lab.deployment(f"on-{node}", node=node, annotations={"lab/will-not-stop": "true"})
    xid(lab, REPAIR, 79)
    sre.start_workflow("NodeUpgrade", UPGRADE, {"node": UPGRADE, "version": NEW})
    sre.start_workflow("NodeMaintenance", REBOOT, {"node": REBOOT, "action": "reboot"})

    runs = []
    for node in NODES:
        sre.until_state(node, "draining")
        runs.append(describe(lab, sre.note(node, "owner")))
        (pod,) = lab.pods(node=node)
        lab.temporal("workflow", "cancel", "-w", runs[-1].id)
        lab.api.delete(pod_path(pod), gracePeriodSeconds="0")

    assert [until_ended(lab, run) for run in runs] == ["CANCELED"] * 3
    assert [sre.boots(node) for node in NODES] == [0] * 3
    assert [sre.state(node) for node in NODES] == ["quarantined", None, None]


@pytest.mark.long
@pytest.mark.lab(nodes=1)
def test_an_upgrade_that_is_cancelled_as_it_claims_a_node_is_aborted(lab, sre):
    node = NODES[0]
    lab.set_policy(upgrade={"waitForSkipped": "10m"})
    lab.cordon(node)
    sre.start()
    lab.wait_for(lambda: sre.query("upgrade/q1"), "its first turn")
    run = describe(lab, "upgrade/q1")
    lab.temporal("workflow", "cancel", "-w", run.id)
    lab.cordon(node, False)
    assert (until_ended(lab, run), sre.result()["phase"]) == ("CANCELED", "aborted")
    assert (lab.states(node), lab.ledger()["claims"]) == ([None], {})
