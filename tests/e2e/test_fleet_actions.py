"""Rolling reboots, drains of many nodes, and rollouts that wait for a time or a person."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from lab import names
from tests.harness.sre import NEW

N0, N1, N2, N3 = NODES = [f"gpu-{index:04d}" for index in range(4)]
PAIR = {"action": "drain", "nodes": [N0, N1]}

pytestmark = pytest.mark.lab(nodes=4)


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def taints(lab, node):
    return [each["effect"] for each in lab.node(node)["spec"].get("taints", []) if "gpurefit" in each["key"]]


def test_a_rolling_reboot_has_a_canary_spares_what_has_rebooted_and_can_be_repeated(lab, sre):
    sre.roll_out(action="reboot", canary={"soak": "1h"}, first=[N0])
    sre.until_phase("soaking")
    lab.inject(N3, "power-cycle")
    lab.wait_for(lambda: "rebooted since" in str(sre.json("rollout", "report")), "the reboot by hand")
    assert "reboot cannot be undone" in sre("rollout", "rollback", exits=2).stderr
    sre("rollout", "promote", "--wait")
    assert ([sre.boots(node) for node in NODES], lab.states(N3)) == ([1] * 4, [None])
    sre.roll_out("--wait", action="reboot")
    assert ([sre.boots(node) for node in NODES], sre.cordoned()) == ([2] * 4, [])
    assert sre.json("rollout", "report")["counts"] == {"rebooted": 4}


def test_only_the_nodes_that_ask_are_rebooted(lab, sre):
    lab.annotate(N0, {names.REBOOT_REQUIRED: "true"})
    lab.annotate(N1, {"lab/uptime-seconds": str(31 * 86400)})
    lab.deployment("web", node=N2, annotations={"karpenter.sh/do-not-disrupt": "true"})
    sre.roll_out("--wait", "--strict", action="reboot", onlyIf={"rebootRequired": True, "uptimeOver": "30d"})
    assert ([sre.boots(node) for node in NODES], lab.states(N2)) == ([1, 1, 0, 0], [None])


def test_a_drain_takes_all_or_none_and_holds_them_until_one_release(lab, sre):
    assert "can never fit this drain" in sre.plan(**PAIR)["warnings"][0]
    assert "allows 1 unavailable node, and this needs 2" in sre.roll_out(exits=2, **PAIR).stderr
    lab.set_policy(budget={"maxUnavailable": 2})
    sre("node", "hold", N3, "--wait")
    lab.deployment("web", node=N0)
    sre.roll_out(**PAIR)
    lab.wait_for(lambda: sre.status()["counts"]["blocked"] == 2, "the drain to wait for room")
    assert sre.cordoned() == [N3]

    sre("node", "release", N3, "--wait")
    assert sre.result()["phase"] == "completed"
    assert (sre.cordoned(), lab.pods(node=N0), sre.state(N1)) == ([N0, N1], [], "held")
    assert "still holds nodes" in sre("rollout", "forget", "q1", exits=2).stderr
    assert "is held by drain q1" in sre.roll_out(name="q2", exits=2, **PAIR).stderr

    lab.inject(N0, "power-cycle")
    lab.wait_for(lambda: sre.boots(N0), "the work on the rack")
    lab.wait_for_fleet()
    lab.set_policy(
        budget={"maxUnavailable": 2}, scheduling={"freezes": [{"start": after(-9), "end": after(900)}]}
    )
    sre("rollout", "release", "--wait")
    assert (sre.status()["phase"], sre.cordoned(), sre.state(N0)) == ("released", [], None)
    sre("rollout", "forget", "q1")


def test_a_drain_that_fails_on_one_node_gives_all_back_and_can_be_retried(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2}, drain={"timeout": "4s"})
    lab.deployment("slow", node=N0, annotations={names.WILL_NOT_STOP: "true"})
    assert f"gave its nodes back, because of {N0}" in sre.roll_out("--wait", exits=1, **PAIR).stderr
    assert (sre.cordoned(), "held" in lab.states(N1), sre.status()["counts"]["done"]) == ([], True, 0)
    lab.kubectl("-n", lab.namespace, "annotate", "pods", "--all", f"{names.WILL_NOT_STOP}-")
    sre("rollout", "retry", "--wait")
    assert sre.cordoned() == [N0, N1]


def test_a_drain_at_a_time_steers_work_away_and_is_empty_by_then(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2}, upgrade={"closeAhead": "15s", "nodeDuration": "5s"})
    lab.deployment("web", node=N0)
    sre.roll_out(startAt=(start := after(21)), **PAIR)
    for effect in ("PreferNoSchedule", "NoSchedule"):
        lab.wait_for(
            lambda effect=effect: taints(lab, N0) == taints(lab, N1) == [effect], f"the taint {effect}"
        )
        assert (sre.status()["phase"], sre.cordoned(), len(lab.pods(node=N0))) == ("scheduled", [], 1)
    ended = datetime.fromisoformat(sre.result()["finishedAt"])
    assert (ended < datetime.fromisoformat(start), sre.cordoned(), taints(lab, N0)) == (True, [N0, N1], [])


def test_a_running_upgrade_leaves_room_for_a_drain(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.add_node("gpu-0004")
    lab.annotate(N2, {"lab/install-seconds": "600"})
    lab.annotate(N3, {"lab/install-seconds": "600"})
    sre.start(first=[N2, N3, "gpu-0004"], name="driver")
    sre.until_state(N3, "installing")
    sre.roll_out(**PAIR)
    lab.wait_for(lambda: lab.ledger()["upgrades"]["q1"].get("needsRoom"), "the drain to ask for room")
    lab.annotate(N2, {"lab/install-seconds": None})
    sre.until_state(N2, None)
    lab.annotate(N3, {"lab/install-seconds": None})
    assert (sre.result()["phase"], lab.states("gpu-0004")) == ("completed", [None])


def test_a_rollout_waits_for_its_time_which_can_be_edited(lab, sre):
    expression = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [N1, N2, N3]}
    spec = {"name": "q1", "version": NEW, "matchExpressions": [expression], "startAt": after(3600)}
    assert sre.plan(**spec)["waves"][0]["start"][:19] == spec["startAt"][:19]
    sre.roll_out(**spec)
    sre.until_phase("scheduled")

    def edit(exits=0, **changes):
        return sre("rollout", "edit", "-f", "-", input=json.dumps(spec | changes), exits=exits)

    assert "cannot change" in edit(version="590.44.01", exits=2).stderr
    assert lab.states(N0) == [None]
    edit(startAt=after(1), deadline=after(3600))
    assert (sre.result()["counts"]["done"], sre.drivers().count(NEW)) == (1, 1)


def test_approval_is_of_a_set_of_nodes_and_is_asked_for_again_when_that_grows(lab, sre):
    lab.set_policy(upgrade={"requireApproval": True})
    plan = sre.plan(version=NEW)["id"]
    sre.roll_out(version=NEW, canary={"soak": "1h"})
    assert f"--plan {plan}" in sre.until_phase("awaiting-approval")["reason"]
    assert "not those of plan" in sre("rollout", "approve", "--plan", "0123abcd", exits=2).stderr
    assert [lab.states(node) for node in NODES] == [[None]] * 4
    sre("rollout", "approve", "--plan", plan)
    sre.until_phase("soaking")

    lab.add_node("gpu-0004")
    sre("rollout", "promote")
    assert "gpu-0004 joined after its approval" in sre.until_phase("awaiting-approval")["reason"]
    assert sre.drivers().count(NEW) == 1
    lab.temporal("workflow", "signal", "-w", "upgrade/q1", "--name", "approve")
    assert sre.result()["counts"]["done"] == 5


def test_strict_fails_for_a_skipped_node_and_a_reboot_by_hand_warns_of_a_freeze(lab, sre):
    lab.set_policy(upgrade={"waitForSkipped": "0s"})
    sre("node", "hold", N0, "--wait")
    assert f"skipped 1 node ({N0}: held" in sre.start_on(N0, "--wait", "--strict", exits=1).stderr
    lab.set_policy(scheduling={"freezes": [{"start": after(-9), "end": after(900), "reason": "launch"}]})
    assert "warning: a freeze lasts until" in sre("node", "reboot", N1).stderr
    waiting = lab.wait_for(lambda: sre.json("status")["requests"], "the request to show")
    assert f"1 held ({N0})" in waiting[f"maintenance/{N1}"]["cause"]


def test_a_drain_says_that_its_nodes_are_empty_only_while_they_are(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 3})
    sre.roll_out("--wait", **PAIR)
    assert "drain q1 holds" in sre("node", "release", N0, "--wait").stderr
    assert f"no longer holds {N0}" in sre("rollout", "status", "--watch", exits=1).stderr
    sre.roll_out(name="q2", action="drain", nodes=[N0, N2], startAt=after(3600))
    sre("rollout", "release", "q2", "--wait")
    assert "released" in sre("rollout", "status", "q2", "--watch", exits=1).stderr
    sre("rollout", "retry", "q1", "--wait")
    assert sre.cordoned() == [N0, N1]
