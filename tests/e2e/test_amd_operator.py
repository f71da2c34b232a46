"""Upgrades through AMD's operator."""

from pathlib import Path

import pytest
import yaml

from lab import names
from lab.api import path_of
from lab.objects import is_ready, labels, operand
from lab.operators.manifests import owned_by
from tests.harness import workloads
from tests.harness.backends import DEVICE_CONFIG, barriers, follow_advice, set_driver, target

N0, N1 = "gpu-0000", "gpu-0001"
VERSION_LABEL = "kmm.node.kubernetes.io/version-module.kube-amd-gpu.default"
MODULE = f"/apis/kmm.sigs.x-k8s.io/v1beta1/namespaces/{names.AMD_NAMESPACE}/modules/default"
EXAMPLE = Path(__file__).parents[2] / "examples" / "validation-amd-test-runner.yaml"

pytestmark = pytest.mark.lab(nodes=1, backend="amd", real=True)


def operands(lab):
    return [pod for pod in lab.pods(names.AMD_NAMESPACE) if operand(pod)]


def set_dra_driver(lab, tag):
    lab.api.patch(DEVICE_CONFIG, {"spec": {"draDriver": {"image": f"lab.invalid/k8s-gpu-dra-driver:{tag}"}}})


@pytest.mark.lab(dra=True)
def test_each_refusal_comes_with_the_patch_that_mends_it(lab, sre):
    set_driver(lab, upgradePolicy={"enable": None, "maxParallelUpgrades": 3}, tolerations=None)
    lab.api.patch(DEVICE_CONFIG, {"spec": {"remediationWorkflow": {"enable": True}}})
    set_dra_driver(lab, "v1.0.0")
    tolerations = lambda: len(lab.api.get(MODULE)["spec"]["tolerations"])  # noqa: E731
    lab.wait_for(lambda: tolerations() == 3, "the Module to lose its toleration")

    refusal = sre.start(version="31.40", exits=2).stderr
    assert (follow_advice(lab, refusal), sre.writes()) == (4, [])
    lab.wait_for(lambda: tolerations() == 4, "the Module to regain it")
    sre.start("--wait", version="31.40")
    assert sre.drivers() == ["31.40"]


@pytest.mark.lab(dra=True)
def test_a_driver_and_operand_images_change_together_and_no_operand_comes_back_truncated(lab, sre):
    """AMD's v1.5.1 fixed `exec format error` after a reboot in the middle of an image's unpacking."""
    lab.annotate(N0, {"lab/pull-seconds": "600"})
    set_dra_driver(lab, "v1.0.2")
    lab.api.patch(DEVICE_CONFIG, {"spec": {"metricsExporter": {"image": "lab.invalid/exporter:v1.5.1"}}})
    pulling = lambda: [p for p in operands(lab) if p["status"].get("containerStatuses") and not is_ready(p)]  # noqa: E731
    lab.wait_for(lambda: len(pulling()) == 2, "both pulls to begin")

    sre.start()
    lab.wait_for(lambda: sre.boots(N0), "the reboot")
    lab.annotate(N0, {"lab/pull-seconds": None})
    assert sre.result()["phase"] == "completed"
    assert [is_ready(pod) for pod in operands(lab)] == [True] * 5
    assert next(each for each in lab.journal(N0) if each["event"] == "install")["operands"] == []
    patches = [each["requestObject"] for each in sre.writes() if each["objectRef"]["resource"] == "nodes"]
    written = [patch["metadata"]["labels"].get(VERSION_LABEL, "untouched") for patch in patches]
    assert [value for value in written if value != "untouched"] == [lab.new]


def test_status_from_before_the_reboot_proves_nothing_and_the_test_runner_must_pass(lab, sre):
    account = {"name": "amd-test-runner", "namespace": names.ENGINE_NAMESPACE}
    lab.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    lab.set_policy(**yaml.safe_load(EXAMPLE.read_text()))
    lab.annotate(N0, {"lab/load-seconds": "600"})
    lab.inject(N0, "skipped-test", persistent=True)
    sre.start()
    sre.until_state(N0, "validating")
    assert "kmm.node.kubernetes.io/kube-amd-gpu.default.ready" in labels(lab.node(N0))
    assert operands(lab) == []

    lab.annotate(N0, {"lab/load-seconds": None})
    sre.until_state(N0, "quarantined")
    assert "TestSkipped" in sre.note(N0, "reason")
    assert [each["healthy"] for each in lab.journal(N0) if each["event"] == "probe"] == [True]
    lab.withdraw(N0, "skipped-test")
    sre("node", "release", N0, "--wait")
    assert (sre.cordoned(), barriers(lab)) == ([], [])


@pytest.mark.long
@pytest.mark.lab(dra=True)
def test_a_dra_driver_that_is_ready_and_publishes_nothing_fails_validation(lab, sre):
    set_dra_driver(lab, "latest")
    sre.start("--wait", version="31.40", exits=1)
    assert "is Ready but publishes no devices" in sre.note(N0, "reason")


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_rebooting_a_node_that_still_waits_upgrades_it_since_kmm_would_load_nothing_else(lab, sre):
    sre.start_on(N0, "--wait")
    sre("node", "reboot", N1, "--wait")
    assert (target(lab), sre.drivers()) == (lab.new, [lab.new] * 2)


@pytest.mark.long
def test_a_reboot_is_refused_before_the_cordon_under_which_kmm_would_unload_the_driver(lab, sre):
    set_driver(lab, tolerations=None)
    lab.wait_for(lambda: len(lab.api.get(MODULE)["spec"]["tolerations"]) == 3, "the Module to change")
    assert "does not tolerate" in sre("node", "reboot", N0, "--wait", exits=1).stderr
    assert (lab.states(N0), lab.journal(N0)) == ([None], [])


def start_build(lab, node):
    """KMM's build pod, which stays Pending while it has the annotation `lab/stall`."""
    pod = workloads.pod("default-build", gpus=0, node=node, annotations={"lab/stall": "pull"})
    pod["metadata"] |= {"namespace": names.AMD_NAMESPACE, "ownerReferences": owned_by(lab.api.get(MODULE))}
    pod["metadata"]["labels"]["kmm.node.kubernetes.io/target-kernel"] = "6.8.0-generic"
    pod["spec"]["restartPolicy"] = "Never"
    return path_of(lab.create(pod))


def end_build(lab, path, code):
    lab.api.patch(path, {"metadata": {"annotations": {"lab/stall": None, names.EXIT_CODE: str(code)}}})


def until_it_waits_for_the_build(lab, sre):
    waits = lambda: "default-build to produce the image" in sre.status()["reason"]  # noqa: E731
    lab.wait_for(lambda: waits() and not lab.ledger()["claims"], "the upgrade to wait without a claim")


def test_a_node_keeps_its_work_and_its_driver_until_the_image_is_built(lab, sre):
    lab.deployment("web")
    lab.annotate(N0, {"lab/task-start-seconds": "3"})
    sre.start()
    lab.wait_for(lambda: lab.pods(names.ENGINE_NAMESPACE), "the node to be claimed")
    build = start_build(lab, N0)
    until_it_waits_for_the_build(lab, sre)
    assert (lab.states(N0), labels(lab.node(N0))[VERSION_LABEL]) == ([None], lab.old)
    lab.annotate(N0, {"lab/task-start-seconds": None})
    end_build(lab, build, 0)
    assert (sre.result()["phase"], sre.drivers()) == ("completed", [lab.new])


def test_a_build_that_fails_pauses_the_upgrade_before_any_cordon_and_does_not_stop_the_rollback(lab, sre):
    build = start_build(lab, N0)
    lab.annotate(N0, {"lab/task-start-seconds": "3"})
    sre.start()
    until_it_waits_for_the_build(lab, sre)
    end_build(lab, build, 1)
    assert "its pod kube-amd-gpu/default-build failed" in sre.until_paused()
    assert (sre.drivers(), lab.states(N0)) == ([lab.old], [None])
    sre("upgrade", "rollback", "--wait")
    assert (target(lab), sre.drivers()) == (lab.old, [lab.old])
