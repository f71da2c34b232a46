"""What the two operator back ends have in common: one version in one object, which others may also write."""

import pytest

from lab import names
from lab.objects import is_ready, operand
from lab.operators.install import install_operator
from tests.harness import workloads
from tests.harness.backends import barriers, driver_object, on, on_operators, set_driver, target
from tests.harness.sre import NEW

N0, N1 = "gpu-0000", "gpu-0001"

pytestmark = pytest.mark.lab(nodes=2, real=True)


@on("amd", long=("nvidia",))
def test_a_failed_canary_is_quarantined_and_rollback_takes_the_object_and_the_node_back(lab, sre):
    lab.inject(N0, "wrong-version")
    done = sre.start("--wait", canary={"nodes": 1}, exits=1)
    assert "the canary failed" in done.stderr and f"not {lab.new}" in done.stderr
    assert (sre.state(N0), barriers(lab), sre.drivers()[1]) == ("quarantined", [], lab.old)

    sre("upgrade", "rollback", "q1", "--wait")
    assert (target(lab), sre.drivers(), sre.cordoned()) == (lab.old, [lab.old] * 2, [])
    assert lab.journal(N1) == []


@on("nvidia", long=("amd",))
def test_under_gitops_it_waits_for_the_version_and_pauses_when_that_changes_again(lab, sre):
    lab.api.patch(driver_object(lab), {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "gpu"}}})
    sre.start(canary={"soak": "1h"})
    assert "waiting for Flux to set spec.driver.version" in sre.status()["reason"]
    assert sre.cordoned() == []

    set_driver(lab, version=lab.new)
    lab.wait_for(lambda: sre.status()["phase"] == "soaking", "the canary")
    set_driver(lab, version=lab.old)
    assert f"from driver {lab.new} to {lab.old}" in sre.until_paused()

    set_driver(lab, version=lab.new)
    sre("upgrade", "resume")
    sre("upgrade", "promote", "--wait")
    assert sre.drivers() == [lab.new] * 2
    assert not [each for each in sre.writes() if each["objectRef"].get("apiGroup", "").endswith(".com")]


@on(long=("nvidia", "amd"))
def test_a_target_that_changes_during_a_drain_gives_the_node_back_and_resume_sets_it_again(lab, sre):
    lab.deployment("slow", node=N0, annotations={names.WILL_NOT_STOP: "true"})
    sre.start(first=[N0])
    sre.until_state(N0, "draining")
    set_driver(lab, version=lab.old)
    lab.wait_for(lambda: lab.ledger()["upgrades"]["q1"].get("paused"), "the pause")
    lab.kubectl("-n", lab.namespace, "annotate", "pods", "--all", f"{names.WILL_NOT_STOP}-")
    sre.until_paused()
    assert (sre.cordoned(), barriers(lab), lab.journal(N0)) == ([], [], [])
    sre("upgrade", "resume", "--wait")
    assert (target(lab), sre.drivers()) == (lab.new, [lab.new] * 2)


@pytest.mark.lab(nodes=1, backend="nvidia", real=False)
def test_a_mixed_fleet_runs_two_upgrades_under_one_budget(lab, sre):
    install_operator(lab.api, "amd")
    lab.add_node("radeon", backend="amd")
    lab.set_policy(budget={"maxUnavailable": 1})
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start(nodeSelector={names.OPERATOR: "nvidia"})
    sre.until_state(N0, "installing")
    sre.start(name="q2", version="30.20.1", nodeSelector={names.OPERATOR: "amd"})
    assert "budget" in sre.status("q2")["reason"]

    lab.annotate(N0, {"lab/install-seconds": None})
    assert (sre.result()["phase"], sre.result("q2")["phase"]) == ("completed", "completed")
    assert sre.drivers() == [NEW, "30.20.1"]


@on_operators
@pytest.mark.lab(nodes=1, dra=True, real=False)
def test_a_repair_reboots_a_node_whose_dra_driver_goes_after_its_claims(lab, sre):
    template = workloads.claim_template("one-gpu")
    template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] = names.DRA_DRIVERS[
        lab.backend
    ]
    lab.create(template)
    lab.deployment("claims", annotations={names.STOP_SECONDS: "0.5"}, **workloads.claiming("one-gpu"))
    lab.inject(N0, "gpu-off-bus")
    lab.wait_for(lambda: '"repaired"' in sre.note(N0, "history"), "the repair")
    assert (sre.boots(N0), sre.drivers(), sre.cordoned(), barriers(lab)) == (1, [lab.old], [], [])


@on(long=("nvidia", "amd"))
@pytest.mark.lab(nodes=1)
def test_the_sweeper_lets_the_operands_back_after_a_terminated_workflow(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: sre.drivers() == [""], "the old driver to be unloaded")
    assert barriers(lab)
    lab.temporal("workflow", "terminate", "-w", f"upgrade/q1/{N0}")
    sre.until_state(N0, "quarantined")
    assert barriers(lab) == []
    lab.annotate(N0, {"lab/install-seconds": None})
    sre("node", "release", N0, "--wait")
    assert all(is_ready(pod) for pod in lab.pods(None, node=N0) if operand(pod))


@on(long=("nvidia", "amd"))
def test_a_worker_that_is_killed_in_each_step_changes_and_reboots_the_node_once(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "2", "lab/load-seconds": "2"})
    sre.start_on(N0)
    for state in ("installing", "rebooting", "validating"):
        lab.wait_for(lambda state=state: state in lab.states(N0), f"the node to be {state}")
        lab.kill_worker()
        lab.start_worker()
    assert sre.result()["phase"] == "completed"
    assert (lab.journal_events(N0).count("install"), sre.boots(N0), barriers(lab)) == (1, 1, [])


@on(long=("nvidia", "amd"))
def test_a_node_workflow_started_directly_drains_nothing_for_a_version_the_object_lacks(lab, sre):
    lab.deployment("web", node=N0)
    done = sre.start_workflow("NodeUpgrade", "lone", {"node": N0, "version": lab.new}, wait=True)
    assert f"names driver {lab.old}, not {lab.new}" in done.stdout
    assert (target(lab), sre.cordoned()) == (lab.old, [])
    assert "draining" not in lab.states(N0)


@on("nvidia", long=("amd",))
def test_a_version_that_was_only_merged_is_drift_until_a_node_rollout_brings_it(lab, sre):
    lab.api.patch(driver_object(lab), {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "gpu"}}})
    assert sre.json("status")["drift"] == []
    set_driver(lab, version=lab.new)
    words = f"names {lab.new}, but {lab.old} is on {N0}, {N1}"
    assert words in sre("status").stdout and words in " ".join(sre("doctor", exits=None).stdout.split())

    manifest = {"apiVersion": "gpurefit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": "q1"}}
    lab.api.create(names.ROLLOUTS, manifest | {"spec": {"version": lab.new}})
    assert sre.result()["phase"] == "completed"
    assert (sre.json("status")["drift"], sre.drivers()) == ([], [lab.new] * 2)


@on(long=("amd",))
def test_a_rolling_reboot_pauses_when_a_cordon_would_do_harm(lab, sre):
    sre.roll_out(action="reboot", canary={"soak": "1h"})
    sre.until_phase("soaking")
    set_driver(lab, tolerations=None)
    assert "does not tolerate" in sre.until_paused()
