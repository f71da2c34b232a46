"""Where a repair must stop, wait or keep its hands off."""

import json
from copy import deepcopy

import pytest

from lab import names
from lab.api import NODES
from tests.harness import workloads
from tests.harness.detector import JOB, xid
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
    assert "Xid79: the drain timed out" in sre.note(N1, "reason") and len(lab.pods(node=N1)) == 1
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


@pytest.mark.lab(nodes=3)
def test_a_pool_opens_the_breaker_and_a_node_that_was_replaced_still_counts(lab, sre):
    for node in (N0, N1):
        lab.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"size": "small"}}})
    pool = {"name": "small", "nodeSelector": {"size": "small"}, "maxUnavailable": 1}
    settings = {
        "breaker": {"maxFaulty": "100%", "maxFaultyInPool": 1, "floor": 0},
        "rules": {"Xid79": {"action": "replace"}},
        "replace": {"job": JOB | {"suspend": True}},
    }
    lab.set_policy(budget={"pools": [pool]}, remediation=settings)
    xid(lab, N0, 79)
    sre.until_state(N0, "replacing")
    lab.delete_node(N0)
    sre.until_unclaimed()

    xid(lab, N1, 79)
    reason = lab.wait_for(lambda: lab.ledger().get("breaker"), "the breaker")["reason"]
    assert "pool small" in reason and N0 in reason
    assert sre.cordoned() == []


@pytest.mark.long
@pytest.mark.lab(nodes=3)
@pytest.mark.parametrize(
    ("machine", "reason"),
    [(N1, "has not come back with a new boot ID"), ("none", "the power-cycle Job failed")],
)
def test_a_provider_that_fails_or_restarts_another_machine_is_not_believed(lab, sre, machine, reason):
    job = deepcopy(JOB)
    job["template"]["spec"]["containers"][0]["env"] = [{"name": "GPUREFIT_NODE", "value": machine}]
    # On the machine that it restarts, the Job would race its own end.
    job["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": N2}
    settings = {"rules": {"Xid79": {"action": "power-cycle"}}, "powerCycle": {"job": job}}
    lab.set_policy(remediation=settings, reboot={"timeout": "15s"})
    xid(lab, N0, 79)
    sre.until_state(N0, "quarantined")
    assert reason in sre.note(N0, "reason")
    assert sre.boots(N0) == 0 and "validating" not in lab.states(N0)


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
