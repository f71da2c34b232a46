"""The manual's drained ways into a pair of NVIDIADrivers, and the way that gpurefit refuses."""

import pytest

from lab import names
from lab.objects import is_daemon, labels
from lab.operators.manifests import SLOT
from lab.operators.nvidia import OWNER
from tests.harness.backends import (
    create_pair,
    driver_pod,
    follow_advice,
    label,
    move_to_a_default,
    orphan_driver_pods,
    replace_driver_pod,
    set_driver,
    until_orphaned,
    until_template,
)
from tests.harness.real_operators import advised_values, helm, only_real
from tests.harness.sre import NEW, OLD

N0, N1 = NODES = "gpu-0000", "gpu-0001"
BLUE = "/apis/nvidia.com/v1alpha1/nvidiadrivers/blue"

pytestmark = pytest.mark.lab(nodes=2, backend="nvidia", real=True)


def owners(lab):
    return [labels(node).get(OWNER) for node in lab.nodes()]


def start_work(lab):
    for node in NODES:
        lab.deployment(f"on-{node}", node=node, annotations={names.STOP_SECONDS: "0.5"})


def prepare_pair(lab):
    create_pair(lab)
    for node in NODES:
        label(lab, node, {SLOT: "blue"})


def use_stock_pods(lab):
    set_driver(lab, manager=None)
    until_template(lab, "'ENABLE_GPU_POD_EVICTION', 'value': 'true'")
    for node in NODES:
        replace_driver_pod(lab, node)


def test_orphans_stay_until_their_nodes_are_drained_and_an_upgrade_replaces_them(lab, sre):
    start_work(lab)
    prepare_pair(lab)
    orphan_driver_pods(lab)
    orphan = driver_pod(lab, N1)
    sre.start(canary={"soak": "1h"}, first=[N0])
    lab.wait_for(lambda: sre.status()["phase"] == "soaking", "the canary")
    assert driver_pod(lab, N1)["metadata"]["uid"] == orphan["metadata"]["uid"]
    sre("upgrade", "promote", "--wait")
    assert (sre.drivers(), owners(lab), sre.cordoned()) == ([NEW] * 2, ["green"] * 2, [])


@pytest.mark.long
@pytest.mark.lab(nodes=1)
def test_a_pod_that_waits_behind_an_orphan_with_settings_that_lift_the_cordon_never_starts(lab, sre):
    create_pair(lab)
    safe = lab.api.get(BLUE)["spec"]["manager"]
    lab.api.patch(BLUE, {"spec": {"manager": None}})
    label(lab, N0, {SLOT: "blue"})
    orphan_driver_pods(lab)
    lab.api.patch(BLUE, {"spec": {"manager": safe}})
    until_template(lab, "'ENABLE_GPU_POD_EVICTION', 'value': 'false'")
    sre("node", "reboot", N0, "--wait")
    assert (is_daemon(driver_pod(lab, N0)), sre.state(N0), sre.boots(N0)) == (True, None, 1)


@pytest.mark.long
def test_orphans_with_stock_settings_are_replaced_by_a_reboot_before_an_upgrade(lab, sre):
    use_stock_pods(lab)
    start_work(lab)
    prepare_pair(lab)
    orphan_driver_pods(lab)
    assert "`gpurefit node reboot NODE`" in sre.start(exits=2).stderr
    for node in NODES:
        sre("node", "reboot", node, "--wait")
    assert (sre.drivers(), [is_daemon(driver_pod(lab, node)) for node in NODES]) == ([OLD] * 2, [True] * 2)
    sre.start("--wait")
    assert (sre.drivers(), owners(lab)) == ([NEW] * 2, ["green"] * 2)


@only_real("nvidia")
@pytest.mark.lab(stock=True)
def test_from_a_stock_release_to_a_pair_with_helm(lab, sre):
    start_work(lab)
    refusal = sre.start(exits=2).stderr
    assert follow_advice(lab, refusal) == 2
    helm(lab, "upgrade", "--reuse-values", *advised_values(refusal))

    prepare_pair(lab)
    handover = "--set=driver.nvidiaDriverCRD.enabled=true,driver.nvidiaDriverCRD.deployDefaultCR=false"
    helm(lab, "upgrade", "--reuse-values", handover)
    until_orphaned(lab)
    for node in NODES:
        sre("node", "reboot", node, "--wait")
    assert (sre.drivers(), owners(lab)) == ([OLD] * 2, ["blue"] * 2)
    sre.start("--wait")
    assert (sre.drivers(), owners(lab), sre.cordoned()) == ([NEW] * 2, ["green"] * 2, [])


def test_labels_that_the_operator_has_not_seen_are_refused_and_the_advice_moves_drained_nodes(lab, sre):
    move_to_a_default(lab)
    start_work(lab)
    label(lab, N1, {SLOT: "blue"})
    # The node is neither the spec's nor the one to be rebooted.
    refusal = f"NVIDIADriver blue selects {N1}, whose label {OWNER} still names default"
    assert refusal in sre.start_on(N0, exits=2).stderr
    assert refusal in sre("node", "reboot", N0, "--wait", exits=1).stderr
    assert (owners(lab), sre.boots(N0)) == (["default"] * 2, 0)

    label(lab, N1, {SLOT: None})
    for node in NODES:
        sre("node", "drain", node, "--wait")
        label(lab, node, {SLOT: "blue", OWNER: "blue"})
        lab.wait_for(lambda node=node: "blue" in str((driver_pod(lab, node) or {}).get("spec")), "blue's pod")
        sre("node", "release", node, "--wait")
    sre.start("--wait")
    assert (sre.drivers(), owners(lab), sre.cordoned()) == ([NEW] * 2, ["green"] * 2, [])
