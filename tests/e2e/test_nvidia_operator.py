"""Upgrades through NVIDIA's operator."""

import json

import pytest

from lab import names
from lab.objects import labels
from lab.operators.manifests import SLOT
from tests.harness import workloads
from tests.harness.backends import (
    CLUSTER_POLICY,
    barriers,
    driver_pod,
    follow_advice,
    move_to_a_pair,
    replace_driver_pod,
    set_driver,
    until_template,
)
from tests.harness.real_operators import DEFAULT_DIGEST, only_real
from tests.harness.sre import NEW, OLD

N0, N1 = "gpu-0000", "gpu-0001"

pytestmark = pytest.mark.lab(nodes=1, backend="nvidia", real=True)


# The real operator would answer these settings by upgrading the node itself.
@pytest.mark.lab(real=False)
def test_stock_settings_are_refused_and_the_advice_leads_to_an_upgrade(lab, sre):
    set_driver(lab, manager=None, upgradePolicy={"autoUpgrade": True})
    until_template(lab, "'ENABLE_GPU_POD_EVICTION', 'value': 'true'")
    stock = driver_pod(lab, N0)["metadata"]
    lab.kubectl("-n", stock["namespace"], "delete", "pod", stock["name"])
    lab.wait_for(lambda: "installed" in lab.journal_events(N0), "a driver pod with the stock settings")
    lab.wait_for_fleet()

    refusal = sre.start(exits=2).stderr
    assert "autoUpgrade on" in refusal and "lifts any cordon" in refusal
    assert (follow_advice(lab, refusal), sre.writes()) == (2, [])
    lab.wait_for(
        lambda: "upgrade-enabled" not in str(lab.node(N0)["metadata"]["annotations"]), "the operator"
    )
    assert "`gpurefit node reboot NODE`" in sre.start(exits=2).stderr

    sre("node", "reboot", N0, "--wait")
    sre.start("--wait")
    assert (sre.drivers(), sre.cordoned(), barriers(lab)) == ([NEW], [], [])


def test_a_cosmetic_change_drains_nothing_and_the_reboot_is_optional(lab, sre):
    lab.set_policy(driver={"nvidiaReboot": False})
    lab.api.patch(CLUSTER_POLICY, {"spec": {"daemonsets": {"annotations": {"chart": "v26.7.1"}}}})
    until_template(lab, "v26.7.1")
    before = driver_pod(lab, N0)["metadata"]["uid"]
    sre.start("--wait", name="cosmetic", version=OLD)
    assert (lab.states(N0), driver_pod(lab, N0)["metadata"]["uid"]) == ([None], before)

    sre.start("--wait")
    assert (sre.drivers(), lab.journal_events(N0)) == ([NEW], ["install", "installed", "probe"])


@pytest.mark.lab(nodes=2)
def test_a_pair_gives_a_true_canary_and_rolls_back_one_node(lab, sre):
    move_to_a_pair(lab)
    lab.inject(N1, "wrong-version")
    sre.start(canary={"soak": "1h"}, first=[N0])
    lab.wait_for(lambda: sre.status()["phase"] == "soaking", "the canary")
    # Under a ClusterPolicy, a driver pod that is lost now would come back with the new version.
    lost = driver_pod(lab, N1)["metadata"]
    lab.kubectl("-n", lost["namespace"], "delete", "pod", lost["name"])
    again = lab.wait_for(lambda: driver_pod(lab, N1), "another driver pod")
    assert OLD in again["spec"]["containers"][0]["image"]

    sre("upgrade", "promote", "--wait", exits=1)
    assert sre.status()["failed"][0]["reason"].startswith("rolled-back")
    assert (sre.drivers(), sre.cordoned()) == ([NEW, OLD], [])
    assert [labels(node)[SLOT] for node in lab.nodes()] == ["green", "blue"]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_pair_is_rolled_back_whole_and_then_serves_the_next_upgrade(lab, sre):
    move_to_a_pair(lab)
    sre.start("--wait")
    sre("upgrade", "rollback", "--wait")
    assert sre.drivers() == [OLD, OLD]
    sre.start("--wait", name="q2", version="590.44.01")
    sre.start("--wait", name="q3", version="595.45.04")
    assert sre.drivers() == ["595.45.04"] * 2
    assert [labels(node)[SLOT] for node in lab.nodes()] == ["blue", "blue"]


@pytest.mark.long
def test_without_reboots_a_rollback_is_probed_and_tested_afresh(lab, sre):
    move_to_a_pair(lab)
    job = {"template": {"spec": {"containers": [{"name": "diag", "image": "lab.invalid/diag"}]}}}
    lab.set_policy(driver={"nvidiaReboot": False}, validation={"job": job})
    lab.inject(N0, "failing-test", persistent=True)
    sre.start("--wait", exits=1)
    assert [each["version"] for each in lab.journal(N0) if each["event"] == "probe"] == [NEW, OLD]
    assert lab.journal_events(N0).count("test") == 2


@pytest.mark.long
def test_a_module_that_will_not_unload_falls_back_to_the_reboot(lab, sre):
    lab.create(workloads.daemon_set("unknown-agent", annotations={names.HOLDS_DRIVER: "true"}))
    lab.wait_for(lambda: [pod for pod in lab.pods() if pod["status"]["phase"] == "Running"], "the agent")
    sre.start("--wait")
    assert (sre.drivers(), sre.boots(N0)) == ([NEW], 1)
    assert "installed" not in lab.journal_events(N0)


@pytest.mark.long
def test_an_operand_from_another_chart_is_gone_for_the_reboot_and_the_driver_pod_still_comes(lab, sre):
    lab.create(workloads.daemon_set("my-dcgm-exporter"))
    (before,) = lab.wait_for(lambda: lab.pods(), "the exporter")
    lab.annotate(N0, {"lab/reboot-seconds": "600"})
    sre.start()
    lab.wait_for(lambda: "reboot" in lab.journal_events(N0), "the reboot")
    assert lab.pods() == []
    lab.annotate(N0, {"lab/reboot-seconds": None})
    lab.inject(N0, "power-cycle")
    assert sre.result()["phase"] == "completed"
    assert lab.pods()[0]["metadata"]["uid"] != before["metadata"]["uid"]


def test_a_node_whose_driver_is_named_by_digest_is_rebooted_with_new_settings(lab, sre):
    set_driver(lab, version=DEFAULT_DIGEST, manager=None)
    until_template(lab, DEFAULT_DIGEST)
    replace_driver_pod(lab, N0)
    assert follow_advice(lab, sre("node", "reboot", N0, "--wait", exits=1).stderr) == 1
    until_template(lab, "'ENABLE_GPU_POD_EVICTION', 'value': 'false'")
    sre("node", "reboot", N0, "--wait")
    assert (sre.boots(N0), sre.state(N0), sre.cordoned()) == (1, None, [])
    assert "an upgrade needs an exact version" in sre.start(exits=2).stderr


@only_real("nvidia")
def test_a_node_whose_driver_the_operator_chooses_is_repaired_with_new_settings(lab, sre):
    set_driver(lab, repository=None, image=None, version=None, manager=None)
    until_template(lab, DEFAULT_DIGEST)
    replace_driver_pod(lab, N0)
    set_driver(lab, manager={"env": [{"name": "ENABLE_GPU_POD_EVICTION", "value": "false"}]})
    lab.inject(N0, "gpu-off-bus")
    lab.wait_for(lambda: '"repaired"' in sre.note(N0, "history"), "the repair")
    assert (sre.boots(N0), sre.cordoned()) == (1, [])


def test_plan_and_doctor_name_the_back_end_and_its_limits(lab, sre):
    spec = json.dumps({"name": "q1", "version": NEW})
    text = " ".join(sre("upgrade", "plan", "-f", "-", input=spec).stdout.split())
    assert "nvidia (ClusterPolicy cluster-policy) for 1 node, with a reboot; no per-node rollback" in text
    assert "has one version for all its nodes" in text
    assert "the nvidia back end" in sre("doctor", exits=None).stdout
    set_driver(lab, manager=None)
    assert "ENABLE_GPU_POD_EVICTION" in sre("doctor", exits=1).stdout
