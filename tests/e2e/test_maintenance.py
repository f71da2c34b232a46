"""People's work on nodes, through gpurefit and behind its back."""

import pytest

from tests.harness.sre import NEW

N0, N1 = "gpu-0000", "gpu-0001"
pytestmark = pytest.mark.lab(nodes=2)


def test_a_drained_node_is_held_and_counts_against_the_budget_until_released(lab, sre):
    lab.deployment("web", node=N0)
    sre("node", "drain", N0, "--reason", "swap a fan", "--wait")
    (out,) = sre.json("status")["outOfService"]
    assert (out["node"], out["state"], out["reason"]) == (N0, "held", "swap a fan")

    assert "budget" in sre("node", "reboot", N1).stdout
    assert sre.cordoned() == [N0]
    sre("node", "release", N0, "--wait")
    lab.wait_for(lambda: "rebooted" in sre.note(N1, "history"), "the waiting reboot")
    assert (sre.boots(N0), sre.boots(N1), sre.cordoned()) == (0, 1, [])


def test_a_cordon_that_predates_ours_is_never_lifted(lab, sre):
    lab.cordon(N0)
    sre("node", "reboot", N0, "--wait")
    assert (sre.boots(N0), sre.state(N0), sre.cordoned()) == (1, None, [N0])


def test_a_hold_during_an_upgrade_keeps_the_node_cordoned_afterwards(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "3"})
    sre.start_on(N0)
    sre.until_state(N0, "installing")
    sre("node", "hold", N0, "--reason", "mine")
    assert sre.result()["phase"] == "completed"
    assert (sre.drivers()[0], sre.state(N0), sre.cordoned()) == (NEW, "held", [N0])
    sre("node", "release", N0, "--wait")
    assert sre.cordoned() == []


def test_release_calls_off_a_drain_that_is_stuck(lab, sre):
    lab.pod("bare", node=N0)
    sre("node", "drain", N0)
    sre.until_state(N0, "draining")
    sre("node", "release", N0, "--wait")
    assert (sre.cordoned(), lab.ledger()["claims"]) == ([], {})


def test_lifting_our_cordon_stops_the_steps_and_quarantines_a_changed_node(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.annotate(N0, {"lab/install-seconds": "600"})
    lab.deployment("stubborn", node=N1, annotations={"lab/will-not-stop": "true"})
    sre.start()
    sre.until_state(N0, "installing")
    sre.until_state(N1, "draining")
    lab.cordon(N0, False)
    lab.cordon(N1, False)
    assert sre.result()["counts"]["failed"] == 2
    assert (sre.cordoned(), sre.state(N0), sre.state(N1)) == ([N0], "quarantined", None)
    assert sre.note(N0, "reason") == "someone lifted our cordon"

    # The second time, the person has seen the quarantine and means it.
    lab.cordon(N0, False)
    sre.until_state(N0, None)
