"""Workflows are cancelled and terminated at each step, and nodes are swapped under them."""

import pytest

from tests.harness.sre import NEW, OLD

# A Job whose pod no node can take.
SLOW_TEST = {
    "template": {
        "spec": {
            "nodeSelector": {"no": "where"},
            "containers": [{"name": "diag", "image": "lab.invalid/diag"}],
        }
    }
}


def stall(lab, node, step):
    match step:
        case "drain":
            lab.deployment(f"on-{node}", node=node, annotations={"lab/will-not-stop": "true"})
        case "install" | "reboot":
            lab.annotate(node, {f"lab/{step}-seconds": "600"})
        case "validate":
            lab.inject(node, "operand-crash", persistent=True)


@pytest.mark.lab(nodes=9)
@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_at_each_step_an_untouched_node_returns_and_a_changed_one_is_quarantined(lab, sre, how):
    lab.set_policy(
        budget={"maxUnavailable": "100%"},
        drain={"timeout": "10m"},
        driver={"installTimeout": "10m"},
        reboot={"timeout": "10m"},
        validation={"timeout": "10m", "job": SLOW_TEST, "jobTimeout": "10m"},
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
