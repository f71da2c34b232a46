"""Workflows are cancelled and terminated at each step, and nodes are swapped under them."""

from collections import Counter

import pytest

from lab.api import NODES
from models import keys
from tests.harness.outside import listener, put_secret
from tests.harness.runs import ENDED_BY, UNPLACEABLE_JOB, describe, until_ended
from tests.harness.sre import NEW, OLD


def stall(lab, node, step):
    match step:
        case "drain":
            lab.deployment(f"on-{node}", node=node, annotations={"lab/will-not-stop": "true"})
        case "install" | "reboot":
            lab.annotate(node, {f"lab/{step}-seconds": "600"})
        case "validate":
            lab.inject(node, "operand-crash", persistent=True)


def steered(lab):
    return [
        node["metadata"]["name"]
        for node in lab.nodes()
        if any(taint["key"] == keys.OUTDATED_TAINT for taint in node["spec"].get("taints", []))
    ]


@pytest.mark.lab(nodes=9)
@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_at_each_step_an_untouched_node_returns_and_a_changed_one_is_quarantined(lab, sre, how):
    lab.set_policy(
        budget={"maxUnavailable": "100%"},
        drain={"timeout": "10m"},
        driver={"installTimeout": "10m"},
        reboot={"timeout": "10m"},
        validation={"timeout": "10m", "job": UNPLACEABLE_JOB, "jobTimeout": "10m"},
    )
    plan = [("NodeUpgrade", step) for step in ("drain", "install", "reboot", "validate", "test")]
    plan += [("NodeMaintenance", step) for step in ("drain", "reboot", "validate", "test")]
    steps = {f"gpu-000{number}": each for number, each in enumerate(plan)}
    for node, (kind, step) in steps.items():
        stall(lab, node, step)
        request = {"version": NEW} if kind == "NodeUpgrade" else {"action": "reboot"}
        sre.start_workflow(kind, node, {"node": node} | request)
    reached = {"drain": "Draining", "install": "Installing", "reboot": "Rebooting", "validate": "Validating"}
    for node, (_, step) in steps.items():
        event = reached.get(step, "Testing")
        lab.wait_for(
            lambda n=node, e=event: e in [each["reason"] for each in lab.events(n)], f"{node} to {step}"
        )
        lab.temporal("workflow", how, "-w", node)

    sre.until_unclaimed()

    expected = {node: None if step == "drain" else "quarantined" for node, (_, step) in steps.items()}
    assert {node: sre.state(node) for node in steps} == expected
    assert sre.cordoned() == [node for node, state in expected.items() if state]


@pytest.mark.long
@pytest.mark.lab(nodes=8)
@pytest.mark.parametrize("how", ENDED_BY)
def test_in_each_phase_an_upgrade_ends_as_aborted_and_starts_no_other_node(lab, sre, how):
    lab.set_policy(budget={"maxUnavailable": "100%"}, drain={"timeout": "10m"})
    phases = ("canary", "soaking", "running", "paused")
    pools = {phase: (f"gpu-000{2 * n}", f"gpu-000{2 * n + 1}") for n, phase in enumerate(phases)}
    for phase, (first, second) in pools.items():
        for node in (first, second):
            lab.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"pool": phase}}})
        if phase in ("canary", "running"):
            stall(lab, first, "drain")
        canary = {} if phase == "running" else {"canary": {"soak": "1h"}}
        sre.start(name=phase, nodeSelector={"pool": phase}, first=[first], maxUnavailable=1, **canary)
    lab.wait_for(lambda: sre.note(pools["paused"][0], "history"), "a node to be done before the pause")
    sre("upgrade", "pause", "paused")
    for phase in phases:
        lab.wait_for(lambda phase=phase: sre.query(f"upgrade/{phase}")["phase"] == phase, phase)
    in_work = [pools["canary"][0], pools["running"][0]]
    for node in in_work:
        sre.until_state(node, "draining")
    lab.wait_for(lambda: steered(lab) == [pools["running"][1]], "new work to be steered")

    runs = [describe(lab, f"upgrade/{phase}") for phase in phases]
    for run in runs:
        lab.temporal("workflow", how, "-w", run.id)

    assert {until_ended(lab, run) for run in runs} == {ENDED_BY[how]}
    assert {sre.result(phase)["phase"] for phase in phases} == {"aborted"}
    # A cancelled upgrade takes its nodes' workflows with it. Those of a terminated one go on.
    assert sre.cordoned() == ([] if how == "cancel" else in_work)
    lab.kubectl("annotate", "pods", "--all", "-n", lab.namespace, "lab/will-not-stop-")
    sre.until_unclaimed()
    lab.wait_for(lambda: not steered(lab), "the taints to go")
    unfinished = OLD if how == "cancel" else NEW
    assert sre.drivers() == [unfinished, OLD, NEW, OLD] * 2
    assert sre.cordoned() == []
    assert [lab.states(second) for _, second in pools.values()] == [[None]] * 4


@pytest.mark.long
@pytest.mark.lab(nodes=1)
def test_a_notice_that_is_cancelled_or_terminated_is_not_tried_again(lab, sre):
    tries = Counter()
    with listener(lambda _, notice: tries.update([notice["subject"]]) or 500) as url:
        put_secret(lab, "hooks", {"url": url})
        lab.set_policy(notify={"webhooks": [{"secret": "hooks"}]})
        for subject in (*ENDED_BY, "witness"):
            notice = {"topic": "quarantine", "subject": subject, "message": "", "at": "2027-01-04T12:00:00Z"}
            sre.start_workflow("Notification", subject, notice)
            lab.wait_for(lambda subject=subject: tries[subject], "the first try")
            if subject in ENDED_BY:
                lab.temporal("workflow", subject, "-w", subject)
                assert until_ended(lab, describe(lab, subject)) == ENDED_BY[subject]
        before = {how: tries[how] for how in ENDED_BY}
        lab.wait_for(lambda: tries["witness"] > max(before.values()) + 1, "a later notice to be retried")
    assert {how: tries[how] for how in ENDED_BY} == before


@pytest.mark.lab(nodes=1)
def test_a_new_node_under_an_old_name_inherits_nothing(lab, sre):
    lab.set_policy(upgrade={"waitForSkipped": "5m"})
    lab.annotate("gpu-0000", {"lab/install-seconds": "600"})
    sre("node", "hold", "gpu-0000", "--wait")
    sre("node", "release", "gpu-0000", "--wait")
    sre.start_workflow("NodeUpgrade", "lone", {"node": "gpu-0000", "version": NEW})
    sre.until_state("gpu-0000", "installing")
    lab.kill_worker()
    lab.delete_node("gpu-0000")
    lab.add_node("gpu-0000")
    lab.start_worker()
    sre.until_unclaimed()
    assert sre.query("lone")["reason"] == "the node was deleted"
    assert (sre.drivers(), sre.cordoned(), sre.note("gpu-0000", "history")) == ([OLD], [], "")
