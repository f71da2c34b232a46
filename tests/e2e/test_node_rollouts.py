"""Rollouts that are started, edited and ended with kubectl alone."""

import json
from pathlib import Path

import pytest

from lab import cluster, crds, names
from tests.harness.sre import KERNEL, NEW, OLD

N0, N1 = "gpu-0000", "gpu-0001"

pytestmark = pytest.mark.lab(nodes=2)


def apply(lab, name="q1", check=True, *flags, **spec):
    manifest = {"apiVersion": "gpurefit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": name}}
    return lab.kubectl("apply", "-f", "-", *flags, input=json.dumps(manifest | {"spec": spec}), check=check)


def wait(lab, condition, name="q1"):
    lab.kubectl("wait", f"noderollout/{name}", f"--for={condition}", "--timeout=90s")
    return lab.api.get(f"{names.ROLLOUTS}/{name}")["status"]


def message(status):
    return status["conditions"][0]["message"]


def test_apply_and_wait_are_enough_and_applying_again_does_nothing(lab, sre):
    lab.start_worker("worker-2")
    apply(lab, action="reboot")
    status = wait(lab, "condition=Complete")
    assert (status["observedGeneration"], status["progress"], sre.cordoned()) == (1, "2/2", [])
    assert lab.kubectl("get", "noderollouts").stdout.split()[6:11] == [
        "q1",
        "reboot",
        "completed",
        "2/2",
        "True",
    ]

    sre("rollout", "forget", "q1")
    assert "unchanged" in apply(lab, action="reboot").stdout
    apply(lab, action="reboot", deadline="1h")
    assert wait(lab, "condition=Complete")["observedGeneration"] == 2
    apply(lab, steps=[KERNEL])
    assert "it ran as reboot" in message(wait(lab, "condition=Stalled"))
    assert (sre.changes(N0), sre.changes(N1)) == (["boot"], ["boot"])


def test_limits_and_the_pause_can_be_edited_and_the_goal_cannot(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.deployment("web", node=N1)
    spec = {"version": NEW, "deadline": "7d", "maxUnavailable": 1}
    apply(lab, **spec)
    wait(lab, "jsonpath={.status.progress}=1/2")
    apply(lab, **spec | {"version": "590.44.01", "deadline": "1s"})
    assert f"started with version {NEW}, which cannot change" in message(wait(lab, "condition=Stalled"))

    spec |= {"deadline": "1s", "maxUnavailable": "100%"}
    apply(lab, paused=True, **spec)
    wait(lab, "jsonpath={.status.phase}=paused")
    assert (sre.drivers(), lab.ledger()["upgrades"]["q1"]["spec"]["maxUnavailable"]) == ([NEW, OLD], "100%")
    apply(lab, **spec)
    wait(lab, "condition=Complete")
    assert sre.drivers() == [NEW, NEW]


def test_an_invalid_one_says_why_and_starts_once_that_is_mended(lab, sre):
    assert "unknown field" in apply(lab, version=NEW, nodeSelecter={"a": "b"}, check=False).stderr
    assert "must be of type string" in apply(lab, version=31.4, check=False).stderr
    for spec, cause in [
        ({"version": NEW, "deadline": "soon"}, "deadline: 'soon' is not a duration"),
        ({"action": "drain", "version": NEW}, "does not go with `action: drain`"),
        ({"steps": [KERNEL | {"name": "bios"}]}, "the policy defines no step bios"),
        ({"version": NEW, "nodeSelector": {"pool": "new"}}, "matches none of the 2 GPU nodes"),
    ]:
        apply(lab, **spec)
        status = wait(lab, "condition=Stalled")
        assert status["phase"] == "refused" and cause in message(status)
    lab.kubectl("label", "node", N1, "pool=new")
    wait(lab, "condition=Complete")
    assert sre.drivers() == [OLD, NEW]


def test_deleting_one_aborts_it_even_while_no_worker_runs(lab, sre):
    lab.deployment("slow", node=N0, annotations={names.WILL_NOT_STOP: "true"})
    apply(lab, version=NEW, first=[N0])
    sre.until_state(N0, "draining")
    lab.kill_worker()
    lab.kubectl("delete", "noderollout/q1", "--wait=false")
    lab.start_worker()
    lab.wait_for(lambda: not lab.api.items(names.ROLLOUTS), "the object to go")
    assert (sre.status()["phase"], sre.cordoned(), sre.drivers()) == ("aborted", [], [OLD, OLD])


def test_a_drain_is_approved_by_annotation_and_released_by_its_deletion(lab, sre):
    apply(lab, action="drain", nodes=[N0], approval=True)
    plan = wait(lab, "jsonpath={.status.plan}")["plan"]
    assert sre.cordoned() == []
    lab.kubectl("annotate", "noderollout/q1", f"gpurefit/approve={plan}")
    wait(lab, "condition=Complete")
    assert sre.cordoned() == [N0]
    lab.kubectl("delete", "noderollout/q1", "--timeout=60s")
    assert (sre.status()["phase"], sre.cordoned()) == ("released", [])


def test_without_the_definition_all_else_works_and_it_can_be_added_later(lab, sre):
    crds.remove(lab.api, *crds.ENGINE_KINDS)
    try:
        sre.start_on(N0, "--wait")
    finally:
        cluster.install_engine_kinds(lab.api)
    apply(lab, "q2", version=NEW)
    wait(lab, "condition=Complete", "q2")
    assert sre.drivers() == [NEW, NEW]


def test_the_example_lets_a_group_drain_and_nothing_else(lab):
    example = Path(__file__).parents[2] / "examples" / "node-rollout-rights.yaml"
    who = ["--as", "someone", "--as-group", "facilities", "--dry-run=server"]
    lab.kubectl("apply", "-f", example)
    try:
        lab.wait_for(
            lambda: "may only drain" in apply(lab, "q1", False, *who, version=NEW).stderr, "the policy"
        )
        assert "created" in apply(lab, "q1", True, *who, action="drain").stdout
    finally:
        lab.kubectl("delete", "-f", example)


def test_a_skipped_node_is_named_and_keeps_a_strict_one_from_being_complete(lab, sre):
    lab.set_policy(upgrade={"waitForSkipped": "0s"}, budget={"maxUnavailable": 2})
    sre("node", "hold", N1, "--wait")
    apply(lab, version=NEW)
    assert f"{N1}: held" in message(wait(lab, "condition=Complete"))
    apply(lab, version=NEW, strict=True)
    assert wait(lab, "condition=Stalled")["phase"] == "incomplete"


def test_a_deleted_drain_stays_until_its_last_node_is_back(lab, sre):
    lab.set_policy(validation={"timeout": "3s"})
    apply(lab, action="drain", nodes=[N0])
    wait(lab, "condition=Complete")
    lab.inject(N0, "power-off", persistent=True)
    lab.kubectl("delete", "noderollout/q1", "--wait=false")
    lab.wait_for(
        lambda: f"still held: {N0}" in str(lab.api.get(f"{names.ROLLOUTS}/q1")["status"]),
        "the release to fail",
    )
    lab.kubectl("uncordon", N0)
    lab.wait_for(lambda: not lab.api.items(names.ROLLOUTS), "the object to go")
