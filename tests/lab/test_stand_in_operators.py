"""A naive back end fails against the stand-in operators, and in the same way against the real ones."""

import pytest

from lab import names
from lab.api import NODES, pod_path
from lab.objects import annotations, is_ready, labels
from lab.operators.manifests import SLOT
from lab.operators.nvidia import OWNER
from tests.harness.backends import (
    DEVICE_CONFIG,
    driver_pod,
    label,
    move_to_a_default,
    on_operators,
    set_driver,
    until_template,
)

N0, N1 = "gpu-0000", "gpu-0001"
GREEN = "/apis/nvidia.com/v1alpha1/nvidiadrivers/green"
VERSION_LABEL = "kmm.node.kubernetes.io/version-module.kube-amd-gpu.default"
NODE_MODULES = f"/apis/kmm.sigs.x-k8s.io/v1beta1/nodemodulesconfigs/{N0}"
MODULE = f"/apis/kmm.sigs.x-k8s.io/v1beta1/namespaces/{names.AMD_NAMESPACE}/modules/default"

pytestmark = pytest.mark.lab(nodes=1, worker=False, real=True)


def loaded(lab):
    return annotations(lab.node(N0))[names.LOADED_VERSION]


def patch_node(lab, **patch):
    lab.api.patch(f"{NODES}/{N0}", patch)


def driver_selectors(lab):
    path = f"/apis/apps/v1/namespaces/{names.OPERAND_NAMESPACE}/daemonsets"
    selectors = [each["spec"]["template"]["spec"]["nodeSelector"] for each in lab.api.items(path)]
    return [each for each in selectors if "nvidia.com/gpu.deploy.driver" in each]


def set_version(lab):
    set_driver(lab, version=lab.new)
    if lab.backend == "nvidia":
        until_template(lab, lab.new)
    else:
        lab.wait_for(lambda: lab.new in str(lab.api.get(MODULE)["spec"]), "the Module")


def change_driver(lab):
    set_version(lab)
    if lab.backend == "nvidia":
        lab.api.delete(pod_path(driver_pod(lab, N0)))
    else:
        patch_node(lab, metadata={"labels": {VERSION_LABEL: lab.new}})
    lab.wait_for(lambda: "install" in lab.journal_events(N0), "the change to begin")


@pytest.mark.lab(backend="nvidia")
def test_driver_manager_lifts_anybodys_cordon_with_stock_settings(lab):
    set_driver(lab, manager=None)
    lab.cordon(N0)
    change_driver(lab)
    lab.wait_for(lambda: loaded(lab) == lab.new, "the new driver")
    assert not lab.node(N0)["spec"].get("unschedulable")


@pytest.mark.lab(backend="nvidia")
def test_a_reboot_alone_keeps_the_old_pod_and_version(lab):
    set_version(lab)
    lab.inject(N0, "power-cycle")
    lab.wait_for(lambda: "boot" in lab.journal_events(N0), "the boot")
    lab.wait_for_fleet()
    assert loaded(lab) == lab.old


@on_operators
def test_the_referee_objects_to_a_change_under_a_workload(lab):
    lab.deployment("web")
    change_driver(lab)
    lab.expect_violation(2)
    assert [each.promise for each in lab.violations()] == [2]
    assert loaded(lab) == lab.old


@pytest.mark.lab(backend="nvidia")
def test_the_referee_objects_to_a_return_on_the_word_of_a_ready_pod(lab):
    engine = lab.api_as_engine()
    engine.patch(f"{NODES}/{N0}", {"spec": {"unschedulable": True}})
    change_driver(lab)
    lab.wait_for(lambda: loaded(lab) == lab.new and is_ready(driver_pod(lab, N0)), "the new pod")
    engine.patch(f"{NODES}/{N0}", {"spec": {"unschedulable": False}})
    lab.expect_violation(5)
    assert [each.promise for each in lab.violations()] == [5]


@pytest.mark.lab(nodes=2, backend="nvidia")
@pytest.mark.parametrize(
    ("prompt", "ours"),
    [("version", True), pytest.param("pod", True, marks=pytest.mark.long), ("version", False)],
)
def test_a_late_reassignment_replaces_a_driver_pod_and_the_referee_objects_if_we_prompted_it(
    lab, prompt, ours
):
    move_to_a_default(lab)
    assert [OWNER in each for each in driver_selectors(lab)] == [True]
    lab.deployment("web", node=N0)
    before, api = driver_pod(lab, N0), lab.api_as_engine() if ours else lab.api
    label(lab, N0, {SLOT: "blue"})
    lab.deployment("meanwhile", node=N0)
    assert labels(lab.node(N0))[OWNER] == "default"

    if prompt == "version":
        api.patch(GREEN, {"spec": {"version": lab.new}})
    else:
        api.delete(pod_path(driver_pod(lab, N1)))
    lab.wait_for(lambda: not lab.api.find(pod_path(before)), "the driver pod to go")
    assert labels(lab.node(N0))[OWNER] == "blue"
    lab.expect_violation(2)
    assert [f"{N0} lost its driver pod under" in str(each) for each in lab.violations()].count(True) == ours


@pytest.mark.lab(backend="nvidia")
@pytest.mark.parametrize("way", ["deletion", "label"])
def test_the_referee_objects_when_we_take_a_driver_pod_from_under_work_though_the_driver_stays(lab, way):
    lab.deployment("web")
    before, engine = pod_path(driver_pod(lab, N0)), lab.api_as_engine()
    if way == "deletion":
        engine.delete(before)
    else:
        label(lab, N0, {"nvidia.com/gpu.deploy.driver": "false"}, engine)
    lab.wait_for(lambda: not lab.api.find(before), "the driver pod to go")
    lab.expect_violation(2)
    (violation,) = lab.violations()
    assert "lost its driver pod under work/web" in violation.message
    assert loaded(lab) == lab.old


@pytest.mark.lab(backend="amd")
def test_a_removed_version_label_is_restored_at_the_new_version(lab):
    set_version(lab)
    assert labels(lab.node(N0))[VERSION_LABEL] == lab.old
    patch_node(lab, metadata={"labels": {VERSION_LABEL: None}})
    lab.wait_for(lambda: labels(lab.node(N0)).get(VERSION_LABEL) == lab.new, "the label")


@pytest.mark.lab(backend="amd")
def test_a_taint_that_the_module_does_not_tolerate_unloads_the_driver(lab):
    patch_node(lab, spec={"taints": [{"key": "gpurefit/driver-change", "effect": "NoSchedule"}]})
    lab.api.delete(f"/api/v1/namespaces/{names.AMD_NAMESPACE}/pods", labelSelector="daemonset-name")
    lab.wait_for(lambda: loaded(lab) == "", "the driver to go")
    lab.wait_for(lambda: lab.api.get(NODE_MODULES)["status"]["modules"] == [], "KMM to say so")


@pytest.mark.lab(backend="amd")
def test_kmms_status_outlasts_a_reboot_after_which_a_waiting_node_has_no_driver(lab):
    set_version(lab)
    before = lab.api.get(NODE_MODULES)["status"]
    lab.inject(N0, "power-cycle")
    lab.wait_for(lambda: loaded(lab) == "", "the boot")
    assert lab.api.get(NODE_MODULES)["status"] == before and lab.old in str(before)


@pytest.mark.lab(backend="amd")
def test_a_reboot_during_a_pull_truncates_the_image(lab):
    lab.annotate(N0, {"lab/pull-seconds": "600"})
    lab.api.patch(DEVICE_CONFIG, {"spec": {"metricsExporter": {"image": "lab.invalid/exporter:v1.5.1"}}})
    statuses = lambda: str([pod["status"] for pod in lab.pods(names.AMD_NAMESPACE)])  # noqa: E731
    lab.wait_for(lambda: "exporter:v1.5.1" in statuses(), "the pull")
    lab.inject(N0, "power-cycle")
    lab.wait_for(lambda: "exec format error" in statuses(), "the exporter to crash")
