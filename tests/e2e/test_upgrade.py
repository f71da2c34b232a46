"""A rollout's course: order of steps, the window, and the nodes it must leave alone."""

import json

import pytest

from tests.harness.backends import barriers, on_all, on_host_and_long_on_operators
from tests.harness.sre import NEW, OLD

N0, N1, N2, N3 = (f"gpu-000{number}" for number in range(4))


@on_all
def test_a_busy_fleet_is_upgraded_step_by_step_and_left_clean(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.deployment("web", 3, gpus=4)
    lab.pdb("web", max_unavailable=1)

    done = sre.start("--wait")

    assert "4 of 4 done" in done.stdout and "\x1b" not in done.stdout
    assert sre.drivers() == [lab.new] * 4
    assert lab.ledger()["claims"] == {}
    assert lab.pods("gpurefit") == []
    for node in lab.nodes():
        name = node["metadata"]["name"]
        assert node["spec"] == {} and barriers(lab) == []
        marks = [key for key in node["metadata"]["annotations"] if "gpurefit" in key]
        assert marks == ["gpurefit/format", "gpurefit/gpus", "gpurefit/history"]
        assert lab.states(name) == [
            None,
            "draining",
            "installing",
            "rebooting",
            "validating",
            None,
        ]
        assert [e for e in lab.journal_events(name) if e in ("installed", "sync", "boot", "probe")] == [
            "installed",
            "sync",
            "boot",
            "probe",
        ]
        ours = [
            event["reason"] for event in lab.events(name) if event["source"].get("component") == "gpurefit"
        ]
        steps = ["Cordoned", "Draining", "Installing", "Rebooting", "Validating", "Upgraded"]
        assert [reason for reason in ours if reason != "DrainBlocked"] == steps
    assert sre.query("upgrade/q1")["counts"]["done"] == 4
    assert sre.json("upgrade", "list")["upgrades"][0]["phase"] == "completed"
    assert sre.json("node", "history", N0)["history"][0]["previous"] == lab.old

    before = [node["metadata"]["annotations"] for node in lab.nodes()]
    sre.start("--wait", name="again")
    assert [node["metadata"]["annotations"] for node in lab.nodes()] == before


@on_host_and_long_on_operators
def test_the_window_slides_past_a_slow_node(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: sre.drivers()[1:] == [lab.new] * 3, "the other three to pass the slow one")
    assert sre.state(N0) == "installing"
    assert sre.query(f"upgrade/q1/{N0}")["step"] == "install"


@on_host_and_long_on_operators
def test_nodes_that_are_not_ours_are_skipped_listed_and_taken_if_they_return(lab, sre):
    unrepaired = {"budget": {"maxUnavailable": 4}, "remediation": {"mode": "observe"}}
    lab.set_policy(**unrepaired, upgrade={"waitForSkipped": "10m"})
    lab.cordon(N1)
    lab.inject(N2, "dead-kubelet")
    sre("node", "hold", N3, "--reason", "cabling", "--wait")
    lab.wait_for(lambda: len(sre.json("status")["outOfService"]) == 3, "three nodes to be out")

    sre.start()
    lab.wait_for(lambda: lab.ledger()["upgrades"]["q1"].get("stalledSince"), "only skipped nodes to be left")
    assert sre.status()["skipped"] == [
        {"node": N1, "reason": "cordoned by someone else"},
        {"node": N2, "reason": "NotReady"},
        {"node": N3, "reason": "held: cabling"},
    ]

    lab.cordon(N1, False)
    lab.wait_for(lambda: sre.drivers()[1] == lab.new, "the returned node to be upgraded")
    lab.set_policy(**unrepaired, upgrade={"waitForSkipped": "0s"})
    assert sre.result()["reason"] == "2 done, 2 skipped"
    assert (sre.drivers(), sre.cordoned()) == ([lab.new, lab.new, lab.old, lab.old], [N3])


@on_host_and_long_on_operators
def test_a_node_that_someone_cordoned_uses_up_the_budget(lab, sre):
    lab.cordon(N1)
    sre.start()
    status = sre.status()
    assert status["counts"]["active"] == 0
    assert N1 in status["reason"] and "budget" in status["reason"]
    lab.cordon(N1, False)
    lab.wait_for(lambda: lab.new in sre.drivers(), "the upgrade to go on")


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_nodes_may_join_and_be_deleted_on_the_way(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    sre.until_state(N0, "installing")
    lab.add_node("late")
    lab.delete_node(N0)
    assert sre.result()["reason"] == "2 done"
    assert sre.drivers() == [lab.new, lab.new]


@pytest.mark.lab(nodes=1)
def test_a_node_without_a_version_label_is_asked_before_it_is_cordoned(lab, sre):
    lab.set_policy(driver={"versionLabels": []})
    sre.start("--wait", version=OLD)
    assert (lab.states(N0), lab.journal_events(N0)) == ([None], ["probe"])
    sre.start("--wait", name="q2")
    assert sre.json("node", "history", N0)["history"][-1]["previous"] == OLD


@pytest.mark.lab(nodes=1)
def test_a_rollback_leaves_a_driver_from_elsewhere_on_a_node_without_a_version_label(lab, sre):
    lab.set_policy(driver={"versionLabels": [], "allowedVersions": ["5*"]})
    sre.start("--wait")
    # An upgrade of which no trace is left stands for a change by hand.
    history = sre.note(N0, "history")
    sre.start("--wait", name="q2", version="580.82.07")
    sre("upgrade", "forget", "q2")
    lab.annotate(N0, {"gpurefit/history": history})
    done = sre("upgrade", "rollback", "q1", "--wait", exits=1)
    assert "left alone: someone has since taken it to 580.82.07" in done.stdout
    assert (sre.drivers(), sre.boots(N0), sre.cordoned()) == (["580.82.07"], 2, [])


@on_host_and_long_on_operators
def test_the_spec_tightens_the_budget_and_names_the_first_nodes(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"})
    lab.annotate(N2, {"lab/install-seconds": "600"})
    sre.start(maxUnavailable=1, first=[N2])
    sre.until_state(N2, "installing")
    assert list(lab.ledger()["claims"]) == [N2]


@pytest.mark.lab(nodes=1)
def test_the_policy_replaces_the_installer_and_users_text_stays_text(lab, sre):
    lab.set_policy(driver={"installers": {"nvidia": ["/opt/install", "$(HOME); x"]}})
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    (pod,) = lab.wait_for(lambda: lab.pods("gpurefit"), "the install pod")
    container = pod["spec"]["containers"][0]
    assert container["command"][-2:] == ["/opt/install", "$$(HOME); x"]
    assert container["args"] == [NEW]


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_temporals_own_command_line_can_run_an_upgrade(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    # An unquoted number must not lose its last digit on this way in either.
    done = sre.start_workflow("DriverUpgrade", "upgrade/raw", '{"name": "raw", "version": 31.40}', wait=True)
    assert json.loads(done.stdout)["result"]["phase"] == "completed"
    assert sre.drivers() == ["31.40", "31.40"]


def test_a_node_workflow_started_directly_waits_for_the_budget(lab, sre):
    lab.cordon(N1)
    sre.start_workflow("NodeUpgrade", "lone", {"node": N0, "version": NEW})
    lab.wait_for(lambda: sre.query("lone")["step"] == "claim", "the workflow to wait")
    assert lab.ledger()["claims"] == {}
    lab.cordon(N1, False)
    lab.wait_for(lambda: sre.note(N0, "history"), "the node to be done")
    assert sre.drivers() == [NEW, OLD, OLD, OLD]


def test_a_made_up_ticket_bypasses_nothing(lab, sre):
    uid = lab.node(N0)["metadata"]["uid"]
    claim = {"uid": uid, "token": "t", "owner": "lone", "purpose": "upgrade", "version": NEW}
    limits = dict.fromkeys(["drain", "install", "reboot", "validation"], "1m")
    ticket = {
        "node": N0,
        "claim": claim | {"since": "2026-01-01T00:00:00Z"},
        "limits": limits,
        "previous": OLD,
    }
    done = sre.start_workflow(
        "NodeUpgrade", "lone", {"node": N0, "version": NEW, "ticket": ticket}, wait=True
    )
    assert "does not hold the node's claim" in done.stdout
    assert [each for each in sre.writes() if each["objectRef"]["resource"] != "configmaps"] == []
