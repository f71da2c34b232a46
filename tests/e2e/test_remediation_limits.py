"""Where a repair must stop, wait or keep its hands off."""

import json

import pytest

from lab import names
from tests.harness import workloads
from tests.harness.detector import xid
from tests.harness.outside import Bmcs, put_secret

N0, N1, N2, N3, N4, N5 = (f"gpu-000{number}" for number in range(6))
KURED = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured"


@pytest.mark.lab(nodes=6)
def test_a_repair_that_cannot_go_on_leaves_the_node_cordoned_with_the_reason(lab, sre, tmp_path):
    bmcs = Bmcs(lab, tmp_path, [N0], dies_at_a_command=True)
    put_secret(lab, "gpurefit-bmc", bmcs.secret)
    settings = {
        "breaker": {"maxFaulty": "100%"},
        "rules": {"Xid151": {"action": "power-cycle"}, "Xid48": {"approval": True}},
        "powerCycle": {"redfish": {"urls": bmcs.urls, "timeout": "5s"}},
    }
    lab.set_policy(remediation=settings, drain={"timeout": "10s"})
    lab.pod("bare", node=N1)

    with bmcs.running():
        xid(lab, N0, 151)
        xid(lab, N1, 79)
        xid(lab, N2, 48)
        xid(lab, N3, 48)
        # No detector reports this one, and capacity falls with it.
        lab.inject(N4, "missing-gpu")
        lab.inject(N4, "power-cycle")
        for node in (N2, N3):
            sre.until_state(node, "awaiting-approval")
        lab.temporal("workflow", "cancel", "-w", f"remediation/{N2}")
        lab.cordon(N3, False)
        for node in (N0, N1, N2):
            sre.until_state(node, "quarantined")

    assert "outcome of the power cycle is unknown" in sre.note(N0, "reason")
    assert "Xid79: drain: the drain timed out" in sre.note(N1, "reason") and len(lab.pods(node=N1)) == 1
    assert "cancelled" in sre.note(N2, "reason")
    lab.wait_for(
        lambda: "MissingGPU: validated after reboot" in sre.note(N4, "history"), "the count to recover"
    )
    sre.until_state(N3, None)
    assert (sre.cordoned(), [sre.boots(node) for node in (N0, N1, N2, N3)]) == ([N0, N1, N2], [0] * 4)

    # A healthy node needs room in the budget, even when a person asks.
    assert "budget" in sre("node", "remediate", N5).stdout
    assert "action" in sre("node", "remediate", N5, "--action", "kick", exits=2).stderr
    refused = sre.start_workflow("NodeRemediation", "another-id", {"node": N5}, wait=True)
    assert f"must be remediation/{N5}" in refused.stdout
    assert sre.state(N5) is None


@pytest.mark.lab(nodes=2)
def test_only_kureds_lock_keeps_us_off_a_node(lab, sre, request):
    kured = workloads.daemon_set("kured", namespace="kube-system", node="nowhere")
    kured["metadata"]["annotations"] = {"weave.works/kured-node-lock": json.dumps({"nodeID": N0})}
    lab.create(kured)
    request.addfinalizer(lambda: lab.api.delete(KURED))
    for node in (N0, N1):
        lab.annotate(node, {"weave.works/kured-reboot-in-progress": "2027-01-04T12:00:00Z"})
        xid(lab, node, 79)
    lab.wait_for(lambda: "repaired" in sre.note(N1, "history"), "the node that only waits for kured")
    assert lab.states(N0) == [None]
    assert names.STATE not in lab.node(N1)["metadata"]["labels"]
