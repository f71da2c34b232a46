"""From a fault to a validated node, or to a person. Each test gives several nodes a fault of their own."""

import json
import urllib.error
import urllib.request

import pytest

from lab import names
from lab.api import ENGINE_CONFIG_MAPS, NODES
from lab.simulator.reports import timestamp
from tests.harness.detector import JOB, report, withdraw, xid
from tests.harness.outside import Bmcs, free_port, is_listening, listener, put_secret
from tests.harness.sre import NEW

N0, N1, N2, N3, N4, N5, N6, N7 = (f"gpu-000{number}" for number in range(8))
NO_BREAKER = {"breaker": {"maxFaulty": "100%"}}
AUTOSCALER, KARPENTER = "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"
NVSENTINEL = "k8saas.nvidia.com/ManagedByNVSentinel"


def visits(sre, node):
    return json.loads(sre.note(node, "history") or "[]")


def outcomes(sre, node):
    return [visit["outcome"] for visit in visits(sre, node)]


def until_outcomes(sre, node, *expected):
    __tracebackhide__ = True
    sre.lab.wait_for(lambda: len(visits(sre, node)) >= len(expected), f"{node} to be {expected}", 120)
    assert outcomes(sre, node) == list(expected), visits(sre, node)


def remedies(lab, node):
    return [event for event in lab.journal_events(node) if event in ("reset", "reboot", "power-cycle")]


@pytest.mark.lab(nodes=8)
def test_each_fault_climbs_the_ladder_as_far_as_it_must(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"powerCycle": {"job": JOB}})
    lab.deployment("web", node=N0, gpus=2)
    lab.annotate(N0, {KARPENTER: "false"})
    lab.inject(N1, "reset-cures")
    lab.inject(N3, "lasting-conditions")
    lab.inject(N4, "lasting-conditions", persistent=True)

    xid(lab, N7, 13, "NONE")
    lab.inject(N0, "gpu-off-bus")
    xid(lab, N1, 48)
    report(lab, N2, "AcceleratedHardwareReady", status=False, reason="NvidiaXID119Error")
    report(lab, N3, "AMDGPUHwsHang")
    report(lab, N4, "KernelDeadlock")
    xid(lab, N5, 999)
    lab.annotate(N6, {"gpurefit/suspect": f"{lab.node(N6)['status']['nodeInfo']['bootID']} pods never start"})

    for node in (N0, N1, N2, N3, N6):
        until_outcomes(sre, node, "repaired")
    for node in (N4, N5):
        until_outcomes(sre, node, "quarantined")
    assert [remedies(lab, node) for node in (N0, N1, N2, N3, N4, N5, N6, N7)] == [
        ["reboot"],
        ["reset"],
        ["reset", "reboot"],
        ["reboot", "power-cycle"],
        ["reboot", "power-cycle"],
        [],
        ["reboot"],
        [],
    ]
    assert (sre.cordoned(), lab.states(N7), sre.note(N6, "suspect")) == ([N4, N5], [None], "")
    assert "still has KernelDeadlock" in sre.note(N4, "reason")
    assert lab.states(N0)[:2] == [None, "faulty"]

    evidence = lab.api.get(f"{ENGINE_CONFIG_MAPS}/{visits(sre, N0)[0]['evidence']}")["data"]
    assert "fallen off the bus" in evidence["kernel-log"] and "SysLogsXIDError=True" in evidence["conditions"]
    assert "Cordoned" in evidence["events"]

    held, returned = lab.node(N5)["metadata"], lab.node(N0)["metadata"]
    assert (held["annotations"][AUTOSCALER], held["annotations"][KARPENTER]) == ("true", "true")
    assert held["labels"][NVSENTINEL] == "false"
    assert returned["annotations"][KARPENTER] == "false"
    assert AUTOSCALER not in returned["annotations"] and NVSENTINEL not in returned["labels"]

    # A person may overrule us with kubectl, and must not have to fight for it.
    lab.cordon(N4, False)
    sre.until_state(N4, None)
    assert "still has Xid999" in sre("node", "release", N5, "--wait", exits=1).stderr
    withdraw(lab, N5)
    sre("node", "release", N5, "--wait")
    assert sre.cordoned() == []


@pytest.mark.lab(nodes=6)
def test_people_approve_do_physical_work_and_are_told(lab, sre):
    heard, secret = [], lab.description.planted_secret

    def hear(path, body):
        heard.append((path.split("/")[1], body))
        return 500 if path.startswith("/dead") else 200

    with listener(hear) as url:
        put_secret(lab, "hooks", {key: f"{url}/{key}/{secret}" for key in ("json", "slack", "dead")})
        hooks = [{"secret": "hooks", "key": key} for key in ("dead", "json")]
        hooks.append({"secret": "hooks", "key": "slack", "format": "slack", "topics": ["quarantine"]})
        settings = NO_BREAKER | {
            "rules": {"Xid79": {"approval": True}, "AMDGPUHplFailure": {"skipReboot": True}},
            "tests": {"amd": {"job": JOB, "amdRunner": {"framework": "AGFHC"}}},
        }
        lab.set_policy(remediation=settings, notify={"webhooks": hooks, "groupBy": []})
        lab.deployment("web", node=N0)
        lab.inject(N2, "skipped-test", persistent=True)
        lab.inject(N5, "failing-test", persistent=True)
        lab.api.patch(f"{NODES}/{N3}", {"metadata": {"labels": {"amd.com/gpu.device-id": "7551"}}})

        xid(lab, N0, 79)
        xid(lab, N4, 79)
        report(lab, N1, "AMDGPUXgmi")
        for node in (N2, N3, N5):
            report(lab, node, "AMDGPUHwsHang")

        for node in (N0, N4):
            sre.until_state(node, "awaiting-approval")
        sre.until_state(N1, "awaiting-work")
        for node in (N2, N3, N5):
            sre.until_state(node, "quarantined")
        lab.wait_for(lambda: sum(key != "dead" for key, _ in heard) >= 9, "the webhooks")
        assert "TestSkipped" in sre.note(N2, "reason") and "device 7551" in sre.note(N3, "reason")
        assert [remedies(lab, node) for node in (N0, N1, N3)] == [[], [], []]
        assert len(lab.pods(node=N0)) == 1
        assert "ApprovalNeeded" in [event["reason"] for event in lab.events(N0)]
        assert "waits for no approval" in sre("node", "approve", N2, exits=1).stderr

        withdraw(lab, N4)
        lab.temporal("workflow", "signal", "-w", f"remediation/{N1}", "--name", "approve")
        assert "repaired" in sre("node", "approve", N0, "--wait").stdout
        until_outcomes(sre, N1, "paused", "repaired")
        until_outcomes(sre, N4, "cleared")
        assert lab.journal_events(N1)[-2:] == ["probe", "test"] and remedies(lab, N4) == []

    told = sorted((body["topic"], body["subject"]) for key, body in heard if key == "json")
    assert told == [("approval", n) for n in (N0, N1, N4)] + [("quarantine", n) for n in (N2, N3, N5)]
    assert all("is quarantined" in body["text"] for key, body in heard if key == "slack")

    jobs = lambda: lab.api.items(f"/apis/batch/v1/namespaces/{names.ENGINE_NAMESPACE}/jobs")  # noqa: E731
    assert [job["status"]["failed"] for job in jobs()] == [1]
    assert len(lab.pods(names.ENGINE_NAMESPACE, node=N5)) == 1
    lab.set_policy(remediation={"failedJobTtl": "0s"})
    lab.wait_for(lambda: not jobs(), "the failed Job to expire")


@pytest.mark.lab(nodes=8)
def test_observing_writes_nothing_and_a_storm_opens_the_breaker(lab, sre):
    lab.set_policy(remediation={"mode": "observe"})
    sick = (N0, N1, N2, N3, N4)
    for node in sick:
        xid(lab, node, 79)
    would = "observe mode; it would cordon, drain and reboot"
    lab.wait_for(lambda: lab.worker_log().count(would) == 5, "the worker to say what it would do")
    assert "remediation.mode: enforce" in sre("node", "remediate", N0, exits=1).stderr
    assert [each for each in sre.writes() if each["objectRef"]["resource"] == "nodes"] == []

    lab.set_policy()
    assert "5 of 8 nodes" in lab.wait_for(lambda: lab.ledger().get("breaker"), "the breaker")["reason"]
    assert sre.json("status")["breaker"] and sre.cordoned() == []
    assert "will open again" in sre("breaker", "reset").stderr
    lab.wait_for(lambda: lab.ledger().get("breaker"), "the breaker to open again")

    # A person's request passes the breaker.
    assert "repaired" in sre("node", "remediate", N0, "--wait").stdout
    withdraw(lab, N1)
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    lab.api.patch(f"{NODES}/{N2}", {"spec": {"taints": [taint]}})
    lab.cordon(N3)
    sre("breaker", "reset")
    until_outcomes(sre, N4, "repaired")
    assert [lab.states(node) for node in (N1, N2, N3)] == [[None]] * 3
    assert "breaker" not in lab.ledger()
    assert "BreakerOpen" in [event["reason"] for event in lab.events(names.LEDGER)]


@pytest.mark.lab(nodes=5)
def test_a_place_that_comes_free_is_asked_for_by_one_of_the_waiting_repairs(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"maxParallel": 1})
    nodes = (N0, N1, N2, N3, N4)
    for node in nodes:
        lab.inject(node, "gpu-off-bus")
    for node in nodes:
        until_outcomes(sre, node, "repaired")
    asked = [each for each in lab.engine_requests() if each["objectRef"].get("name") == "kured"]
    assert len(asked) == len(nodes)


def hold_a_node_that_awaits_approval(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"approval": True})
    report(lab, N0, "AMDGPUHwsHang")
    sre.until_state(N0, "awaiting-approval")
    sre("node", "hold", N0, "--wait")


@pytest.mark.lab(nodes=2)
def test_the_release_of_a_node_that_awaits_its_repair_ends_only_the_hold(lab, sre):
    hold_a_node_that_awaits_approval(lab, sre)
    assert "stays cordoned for its repair" in sre("node", "release", N0, "--wait").stderr
    assert (sre.state(N0), sre.note(N0, "hold")) == ("awaiting-approval", "")
    sre("node", "approve", N0)
    lab.wait_for(lambda: outcomes(sre, N0)[-1:] == ["repaired"] and not sre.cordoned(), "the repair")


@pytest.mark.lab(nodes=2)
def test_the_approval_of_a_held_nodes_repair_says_that_it_awaits_the_release(lab, sre):
    hold_a_node_that_awaits_approval(lab, sre)
    assert f"goes on after `gpurefit node release {N0}`" in sre("node", "approve", N0).stdout
    sre("node", "release", N0, "--wait")
    lab.wait_for(lambda: outcomes(sre, N0)[-1:] == ["repaired"] and not sre.cordoned(), "the repair")


@pytest.mark.lab(nodes=2)
def test_the_release_of_a_held_node_with_a_fault_names_the_way_out(lab, sre):
    lab.set_policy(remediation=NO_BREAKER)
    sre("node", "hold", N0, "--wait")
    report(lab, N0, "AMDGPUHwsHang")
    refused = sre("node", "release", N0, "--wait", exits=1).stderr
    assert f"as long as it has AMDGPUHwsHang; `gpurefit node remediate {N0}` repairs it" in refused
    sre("node", "remediate", N0, "--wait")
    assert "warning" not in sre("node", "release", N0, "--wait").stderr
    assert sre.cordoned() == []


@pytest.mark.lab(nodes=3)
def test_a_fault_in_an_upgrade_is_handed_to_a_repair_without_an_uncordon(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2}, upgrade={"waitForSkipped": "5m"})
    lab.deployment("stubborn", node=N0, annotations={"lab/will-not-stop": "true"})
    sre.start(first=[N0])
    sre.until_state(N0, "draining")
    report(lab, N0, "GpuDcgmConnectivityFailure")
    lab.inject(N0, "gpu-off-bus")
    lab.wait_for(lambda: sre.note(N0, "owner") == f"remediation/{N0}", "the hand-over")
    for pod in lab.pods(node=N0):
        lab.kubectl("annotate", "pod", "-n", lab.namespace, pod["metadata"]["name"], "lab/will-not-stop-")
    lab.kubectl("delete", "deployment", "-n", lab.namespace, "stubborn")

    assert sre.result()["phase"] == "completed"
    assert outcomes(sre, N0) == ["handed-over", "repaired", "upgraded"]
    assert "Xid79" in visits(sre, N0)[0]["reason"]
    states = lab.states(N0)
    assert None not in states[1 : states.index("validating")]
    assert (sre.drivers(), sre.cordoned()) == ([NEW] * 3, [])
    lab.wait_for(lambda: "UpgradeDone" in [each["reason"] for each in lab.events(names.LEDGER)], "the Event")


@pytest.mark.lab(nodes=2, worker=False)
def test_alerts_cordons_and_attempts_outlive_the_worker(lab, sre, tmp_path):
    port, token = free_port(), lab.description.planted_secret
    (tmp_path / "token").write_text(token + "\n")
    settings = {
        "GPUREFIT_ALERTS_ADDRESS": f"127.0.0.1:{port}",
        "GPUREFIT_ALERTS_TOKEN_FILE": str(tmp_path / "token"),
    }

    def post(body, token=token):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/alerts", data, {"Authorization": f"Bearer {token}"}
        )
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
        except urllib.error.HTTPError as error:
            return error.code

    labels = {"alertname": "Xid", "Hostname": N1, "xid": "79"}
    firing = {"alerts": [{"status": "firing", "labels": labels, "startsAt": timestamp()}]}
    lab.set_policy(remediation={"attempts": 1, "rules": {"alert:*": {"approval": True}}})
    lab.start_worker(environment=settings)
    lab.wait_for(lambda: is_listening(port), "the receiver")
    assert [post(firing, "wrong"), post(b"{"), post(b" " * (2**20 + 1))] == [401, 400, 413]
    assert (sre.note(N1, "alerts"), post(firing), post(firing)) == ("", 200, 200)
    xid(lab, N0, 79)
    sre.until_state(N1, "awaiting-approval")
    until_outcomes(sre, N0, "repaired")

    # As if the worker had died between its cordon and the start of a workflow.
    lab.kill_worker()
    lab.temporal("workflow", "terminate", "-w", f"remediation/{N1}")
    assert sre.note(N1, "owner") == f"remediation/{N1}" and "Xid79" in sre.note(N1, "reason")
    xid(lab, N0, 79)
    lab.start_worker(environment=settings)
    lab.wait_for(lambda: sre("node", "approve", N1, exits=None).returncode == 0, "a new workflow")
    until_outcomes(sre, N1, "repaired")
    assert post(firing) == 200
    until_outcomes(sre, N0, "repaired", "quarantined")
    assert "lemon: Xid79 is back after 1 repair" in sre("node", "history", N0).stdout

    withdraw(lab, N0)
    sre("node", "release", N0, "--wait")
    assert (sre.boots(N0), sre.boots(N1), sre.cordoned()) == (1, 1, [])


@pytest.mark.lab(nodes=3)
def test_a_dead_node_is_power_cycled_through_redfish_and_one_without_a_bmc_is_replaced(lab, sre, tmp_path):
    bmcs = Bmcs(lab, tmp_path, [N0])
    put_secret(lab, "gpurefit-bmc", bmcs.secret)
    settings = {"powerCycle": {"redfish": {"urls": bmcs.urls}}, "replace": {"job": JOB}}
    lab.set_policy(remediation=settings | {"rules": {"NotReady": {"after": "1s"}}})
    lab.deployment("web", node=N0, gpus=1)
    (stranded,) = lab.pods(node=N0)
    old_uid = lab.node(N1)["metadata"]["uid"]

    def doctor():
        return next(
            each
            for each in json.loads(sre("doctor", "-o", "json", exits=None).stdout)["checks"]
            if each["name"] == "bmc"
        )

    assert f"{N0}: the BMC does not answer" in doctor()["message"]
    with bmcs.running():
        assert (doctor()["status"], bmcs.commands(N0)) == ("ok", 0)
        lab.inject(N0, "dead-kubelet")
        lab.inject(N1, "dead-kubelet")
        # The worker dies once it has recorded its intent, and must not send that command again.
        lab.wait_for(lambda: bmcs.commands(N0), "the command to switch off")
        lab.kill_worker()
        lab.start_worker()
        until_outcomes(sre, N0, "repaired")

    assert (bmcs.commands(N0), remedies(lab, N0), sre.boots(N0)) == (2, ["power-cycle"], 1)
    assert stranded["metadata"]["uid"] not in [pod["metadata"]["uid"] for pod in lab.pods()]
    sre.until_unclaimed()
    assert lab.node(N1)["metadata"]["uid"] != old_uid
    assert sre.query(f"remediation/{N1}")["outcome"] == "replaced"
    assert sre.cordoned() == []
