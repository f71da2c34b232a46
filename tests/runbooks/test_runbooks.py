"""Each test sets up the situation of the runbook that it is named for, and follows the page."""

import signal
import subprocess
import tarfile
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from lab import cluster, crds, credentials, names
from lab.api import ENGINE_CONFIG_MAPS, NODES, path_of
from tests.harness.detector import report, xid
from tests.harness.fixture import LabFixture
from tests.harness.sre import NEW, OLD, Sre
from tests.release.released import Released

N0, N1, N2 = "gpu-0000", "gpu-0001", "gpu-0002"
POLICY = f"{ENGINE_CONFIG_MAPS}/{names.POLICY}"
UPGRADE = {"UPGRADE": "q1", "VERSION": NEW, "POOL_LABEL": names.POOL, "POOL": "gpu"}
PATIENT = {
    "drain": {"timeout": "10m"},
    "upgrade": {"waitForBlocked": "10m", "waitForSkipped": "10m"},
    "remediation": {"rules": {"NotReady": {"after": "10m"}, "NoGPUs": {"after": "10m"}}},
}

pytestmark = pytest.mark.lab(nodes=2)


def until_phase(sre, phase):
    sre.lab.wait_for(lambda: sre.status()["phase"] == phase, f"the upgrade to be {phase}")


def test_routine_upgrade(lab, sre, book):
    lab.set_policy(**PATIENT)
    assert N1 in book.run(lab, "Plan", **UPGRADE)
    lab.deployment("web", node=N1)
    lab.pdb("web", max_unavailable=0)
    book.run(lab, "Start")
    until_phase(sre, "soaking")
    book.run(lab, "End the soak early")
    assert "PodDisruptionBudget work/web" in book.run(lab, "If it stalls", NODE=N1)
    assert sre.drivers() == [NEW, OLD]

    lab.kubectl("delete", "pdb,deployment", "-n", lab.namespace, "web")
    assert "completed" in book.run(lab, "Finish")
    assert (sre.drivers(), sre.cordoned()) == ([NEW, NEW], [])
    assert N1 in (book.folder / "q1.html").read_text()


def test_urgent_upgrade(lab, sre, book):
    freeze = {"start": "2000-01-01T00:00:00Z", "end": "2100-01-01T00:00:00Z", "reason": "launch"}
    lab.set_policy(scheduling={"freezes": [freeze]})
    before = lab.api.get(POLICY)["data"]
    lab.deployment("web", node=N1)
    sre.start(name="routine")

    book.run(lab, "Clear the way", OTHER="routine")
    assert (sre.result("routine")["phase"], sre.drivers()) == ("aborted", [OLD, OLD])
    book.run(lab, "Allow it")
    book.edit_policy("Allow it")
    assert "work/web" in book.run(lab, "Plan", **UPGRADE)
    book.run(lab, "Run")
    assert f"2 at {NEW}" in book.run(lab, "Put the policy back")
    assert (sre.drivers(), lab.api.get(POLICY)["data"]) == ([NEW, NEW], before)


def test_combined_window(lab, sre, book):
    start = (datetime.now(UTC) + timedelta(seconds=12)).strftime("%Y-%m-%dT%H:%M:%SZ")
    book.run(lab, "Start", ROLLOUT="q1", KERNEL="6.8.0-60", FIRMWARE="96.00.bc", VERSION=NEW, START=start)
    until_phase(sre, "awaiting-approval")
    plan = book.run(lab, "Read the plan")
    assert "Firmware now 2 at 96.00.74" in plan
    book.run(lab, "Approve", PLAN=plan.partition("--plan ")[2].split()[0])
    assert f"kernel=6.8.0-60,firmware=96.00.bc,driver={NEW}" in book.run(lab, "Finish")
    assert sre.changes(N0) == sre.changes(N1) == ["kernel", "firmware", "driver", "boot"]


def test_rolling_reboot(lab, sre, book):
    lab.annotate(N1, {names.REBOOT_REQUIRED: "true"})
    lab.deployment("web", node=N1)
    assert "2 to reboot" in book.run(lab, "Plan", ROLLOUT="q1")
    book.run(lab, "Start")
    lab.wait_for(lambda: "waits for its work to end" in str(sre.status()), "the wait for its work")
    book.run(lab, "Hurry it")
    assert "rebooted" in book.run(lab, "Finish")
    assert (sre.boots(N0), sre.boots(N1), sre.cordoned()) == (0, 1, [])


def test_rack_drain(lab, sre, book):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.deployment("web", node=N1)
    start = (datetime.now(UTC) + timedelta(seconds=15)).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert "work/web" in book.run(
        lab, "Plan", ROLLOUT="q1", RACK_LABEL=names.RACK, RACK="rack-000", START=start
    )
    book.run(lab, "Start")
    book.run(lab, "Before the work")
    assert (sre.cordoned(), lab.pods(node=N1)) == ([N0, N1], [])
    assert "released" in book.run(lab, "After the work")
    assert sre.cordoned() == []


def test_gitops(lab, sre, book):
    lab.deployment("web", node=N1)
    assert "work/web" in book.run(lab, "Propose", ROLLOUT="q1", VERSION=NEW)
    book.run(lab, "Merge")
    book.run(lab, "Pause")
    lab.kubectl("delete", "deployment", "-n", lab.namespace, "web")
    book.run(lab, "Go on")
    assert "2 upgraded" in book.run(lab, "Clean up")
    assert (sre.drivers(), lab.api.items(names.ROLLOUTS)) == ([NEW, NEW], [])


def test_failed_canary(lab, sre, book):
    lab.inject(N0, "failed-install")
    sre.start(canary={"soak": "1h"}, first=[N0])
    sre.until_paused()
    shown = book.run(lab, "Find out why", UPGRADE="q1", NODE=N0)
    assert "the canary failed" in shown and "rolled-back" in shown

    book.run(lab, "Try again")
    until_phase(sre, "soaking")
    assert sre.drivers() == [NEW, OLD]
    assert f"2 at {OLD}" in book.run(lab, "Roll back")
    assert (sre.result()["phase"], sre.drivers(), sre.cordoned()) == ("rolled-back", [OLD, OLD], [])


@pytest.mark.lab(nodes=4)
def test_slow_nodes(lab, sre, book):
    lab.set_policy(budget={"maxUnavailable": 4})
    lab.inject(N0, "slow-with-new-driver")
    lab.inject(N1, "slow-link")
    sre.start(canary={"nodes": 1}, first=[N0], benchmarks=["gemm"])
    sre.until_paused()
    assert f"gemm regressed on {N0}" in book.run(lab, "Read why it paused", ROLLOUT="q1")
    assert "rolled-back" in book.run(lab, "Go back")

    assert "1 slow, 3 good" in book.run(lab, "Find the slow node", BENCHMARK="allreduce")
    sre.until_state(N1, "quarantined")
    sre.until_unclaimed()
    assert "Slow" in book.run(lab, "Return it", NODE=N1)
    assert (sre.drivers(), sre.cordoned()) == ([OLD] * 4, [])


def test_stuck_drain(lab, sre, book):
    lab.set_policy(budget={"maxUnavailable": 2}, **PATIENT)
    lab.cordon(N1)
    lab.deployment("web")
    lab.cordon(N1, False)
    lab.pdb("web", min_available=1)
    lab.pod("notebook", node=N0)
    sre("node", "drain", N0)
    sre.until_state(N0, "draining")

    shown = book.run(lab, "Find what it waits for", NODE=N0)
    assert "PodDisruptionBudget work/web" in shown and "work/notebook" in shown
    book.run(lab, "Give a disruption budget room", NAMESPACE=lab.namespace, DEPLOYMENT="web", REPLICAS="2")
    book.run(lab, "Delete a pod", POD="notebook")
    sre.until_state(N0, "held")
    assert lab.pods(node=N0) == []

    # With both nodes cordoned, the replicas have nowhere to go.
    sre("node", "drain", N1)
    sre.until_state(N1, "draining")
    book.run(lab, "Give up for now", NODE=N1)
    sre.until_state(N1, None)
    assert sre.cordoned() == [N0] and lab.pods(node=N1)


def test_hardware_fault(lab, sre, book):
    lab.set_policy(budget={"maxUnavailable": 2})
    report(lab, N0, "AMDGPUXgmi")
    xid(lab, N1, 54)
    sre.until_state(N0, "awaiting-work")
    sre.until_state(N1, "quarantined")
    sre.until_unclaimed()

    shown = book.run(lab, "Find out what it needs", NODE=N1)
    assert "Xid54" in shown and "describe configmap gpurefit-evidence-" in shown
    assert f"{N0} repaired" in book.run(lab, "Approve", NODE=N0)

    assert "has no remediation.collectors.nvidia" in book.run(lab, "Hand it to a technician", NODE=N1)
    (archive,) = book.folder.glob(f"{N1}-*.tar.gz")
    with tarfile.open(archive) as files:
        assert b"Xid54 on GPU 0 at 0000:3b:00 (serial " in files.extractfile(files.next()).read()
    book.run(lab, "Hand it to a technician", TICKET="RMA 4711")
    assert sre.json("node", "explain", N1)["ticket"] == "RMA 4711"
    assert (sre.cordoned(), sre.state(N1), lab.pods(node=N1)) == ([N1], "quarantined", [])
    assert "Xid54" in sre.note(N1, "reason") and sre.note(N1, "reason").endswith("held: RMA 4711")
    book.run(lab, "Clear a stale condition", CONDITION="SysLogsXIDError")
    assert f"{N1} released" in book.run(lab, "Return from repair")
    assert (sre.cordoned(), sre.state(N1), sre.boots(N1)) == ([], None, 0)

    assert f"{N1} repaired" in book.run(lab, "Repair a node now")
    assert (sre.cordoned(), sre.boots(N1)) == ([], 1)


@pytest.mark.lab(nodes=4)
def test_open_breaker(lab, sre, book):
    # Observing, so that the engine meets all the faults at once.
    lab.set_policy(remediation={"mode": "observe"})
    for node in lab.nodes():
        report(lab, node["metadata"]["name"], "KernelDeadlock")
    xid(lab, N0, 79)
    lab.wait_for(lambda: lab.worker_log().count("observe mode; it would") >= 4, "the worker to see them")
    lab.set_policy()
    lab.wait_for(lambda: lab.ledger().get("breaker"), "the breaker")

    shown = book.run(lab, "Find the common cause")
    assert "Breaker: OPEN" in shown and "4 KernelDeadlock" in shown
    book.run(lab, "Switch a rule off")
    book.edit_policy("Switch a rule off")
    book.run(lab, "Apply the policy")
    shown = book.run(lab, "Close the breaker")
    assert "Breaker:" not in shown and "open again" not in shown
    lab.wait_for(lambda: "repaired" in sre.note(N0, "history"), "the repair of the real fault")
    assert (lab.states(N1), lab.ledger().get("breaker")) == ([None], None)


def test_invalid_policy(lab, sre, book):
    good = cluster.lab_policy()
    cluster.write_policy(lab.api, good.replace("maxUnavailable", "maxUnavailible"))
    shown = book.run(lab, "Find the mistake", exits=2)
    assert "Policy: INVALID" in shown and "budget.maxUnavailible" in shown

    file = book.folder / "policy.yaml"
    file.write_text(file.read_text().replace("maxUnavailible", "maxUnavailable"))
    shown = book.run(lab, "Apply the correction")
    assert "INVALID" not in shown and "Mode: enforce" in shown
    assert lab.api.get(POLICY)["data"]["policy.yaml"] == good


def test_worker_down(lab, sre, book):
    """The lab starts no containers, so the test stops and starts the Deployment's process itself."""
    labels, spec = {"app.kubernetes.io/name": "gpurefit"}, {"serviceAccountName": "gpurefit"}
    lab.deployment("gpurefit", namespace="gpurefit", node=N1, gpus=0, labels=labels, spec=spec)
    (old,) = [pod["metadata"]["name"] for pod in lab.pods("gpurefit")]
    # While it still runs, because `doctor` takes 90 s to miss a worker.
    assert old in book.run(lab, "Find what is missing")
    lab.kill_worker()
    sre.start_workflow("NodeMaintenance", f"maintenance/{N0}", {"node": N0, "action": "hold"})

    assert "successfully rolled out" in book.run(lab, "Restart")
    assert {pod["metadata"]["name"] for pod in lab.pods("gpurefit")} - {old}
    lab.start_worker()
    sre.until_state(N0, "held")
    assert f"{N0} held" in book.run(lab, "Check")


@pytest.mark.own_lab
def test_stop_everything(book, tmp_path):
    """In a lab of its own, whose Temporal keeps its workflows through the outage."""
    with LabFixture.start(tmp_path / "lab", nodes=3, temporal_on_disk=True) as lab:
        sre = Sre(lab)
        lab.create_namespace(lab.namespace)
        lab.set_policy(budget={"maxUnavailable": 2}, reboot={"timeout": "10m"}, **PATIENT)
        # One node is caught in its drain with its operands stopped, and one in the middle of its reboot.
        operands = ("pods", "-n", names.OPERAND_NAMESPACE, "--field-selector", f"spec.nodeName={N0}")
        lab.kubectl("annotate", *operands, "lab/will-not-stop=true")
        lab.inject(N1, "no-return")
        lab.deployment("web", node=N2)
        sre.start(first=[N0, N1])
        lab.wait_for(lambda: "gpurefit/driver-change" in taints(lab, N0), "the operands to be stopped")
        lab.wait_for(lambda: "reboot" in lab.journal_events(N1), "the reboot")
        lab.wait_for(lambda: taints(lab, N2) == ["gpurefit/outdated"], "the waiting node's taint")
        lab.stop_temporal()

        book.run(lab, "Stop")
        assert sre.json("status")["stopped"] == "stopped with kubectl"
        shown = book.run(lab, "See what it holds")
        assert f"{N0} draining true <none> upgrade/q1/{N0}" in shown
        assert f"{N1} rebooting true true upgrade/q1/{N1}" in shown and "gpurefit-reboot-" in shown

        # As the NVIDIA back end leaves a node.
        operand = "nvidia.com/gpu.deploy.device-plugin"
        lab.api.patch(f"{NODES}/{N0}", {"metadata": {"labels": {operand: "paused-by-gpurefit"}}})
        book.run(lab, "Release a node", NODE=N0)
        lab.kubectl("annotate", *operands, "lab/will-not-stop-")
        book.run(lab, "Free the waiting nodes")
        lab.deployment("training", node=N0, gpus=8)
        assert (sre.cordoned(), taints(lab, N2)) == ([N1], [])
        assert lab.node(N0)["metadata"]["labels"][operand] == "true"

        lab.start_temporal()
        lab.inject(N1, "power-cycle")
        sre.until_state(N1, None)
        assert (sre.drivers(), sre.cordoned(), lab.states(N2)) == ([OLD, NEW, OLD], [], [None])

        assert "STOPPED" not in book.run(lab, "Start again")
        sre.until_state(N0, None)
        assert "lifted our cordon" in sre.note(N0, "history") and len(lab.pods(node=N0)) == 1
        assert "karpenter.sh/do-not-disrupt" not in lab.node(N0)["metadata"]["annotations"]
        book.run(lab, "Finish the upgrade", UPGRADE="q1")
        assert (sre.drivers(), [sre.boots(node) for node in (N0, N1, N2)]) == ([NEW] * 3, [1] * 3)
        lab.finish()


def taints(lab, node):
    return [each["key"] for each in lab.node(node)["spec"].get("taints", []) if "gpurefit" in each["key"]]


@pytest.mark.own_lab
def test_upgrade_gpurefit(released_source, book, tmp_path):
    """From release 0.1.0's own worker and chart, which brings the account and the policy."""
    with LabFixture.start(tmp_path / "lab", nodes=3, worker=False) as lab:
        sre, released = Sre(lab), Released(released_source, lab)
        lab.create_namespace(lab.namespace)
        install_release(lab, released_source / "charts/gpurefit")
        released.start_worker()
        lab.deployment("stubborn", node=N0, annotations={"lab/will-not-stop": "true"})
        spec = {"name": "q1", "version": NEW, "nodeSelector": {"kubernetes.io/hostname": N0}}
        released.gpurefit("upgrade", "start", "-f", "-", input=yaml.safe_dump(spec))
        sre.until_state(N0, "draining")
        claims, old_image = lab.ledger()["claims"], image(lab)

        assert "valid policy" in book.run(lab, "Before")
        book.run(lab, "Upgrade", CHART=str(cluster.CHART), TAG="0.2.0", UPGRADE="q1")
        assert (old_image[-6:], image(lab)[-6:]) == (":0.1.0", ":0.2.0")
        lab.wait_for(lambda: lab.api.find(names.OPERATIONS), "the new kinds")
        released.stop_worker()
        lab.start_worker()
        assert '"phase":"running"' in book.run(lab, "Check")

        book.run(lab, "Go back")
        lab.kill_worker(how=signal.SIGTERM)
        released.start_worker()
        assert (image(lab), lab.ledger()["claims"]) == (old_image, claims)
        lab.kubectl("annotate", "pods", "-n", lab.namespace, "--all", "lab/will-not-stop-")
        assert (sre.result()["phase"], sre.drivers()[0], sre.boots(N0)) == ("completed", NEW, 1)
        lab.finish()


def install_release(lab, chart):
    for manifest in cluster.engine_account():
        lab.api.delete(path_of(manifest))
    lab.api.delete(POLICY)
    crds.remove(lab.api, *crds.ENGINE_KINDS)
    values = {"temporal": {"address": lab.temporal_address}, "policy": {"mode": "enforce"}}
    subprocess.run(
        [lab.directory.bin / "helm", "install", "gpurefit", chart, "-n", "gpurefit", "-f", "-"],
        input=yaml.safe_dump(values),
        env=lab.environment(),
        text=True,
        check=True,
    )
    credentials.write_kubeconfig(
        lab.directory.worker_kubeconfig, lab.directory, cluster.engine_token(lab.api)
    )


def image(lab):
    deployment = lab.api.get("/apis/apps/v1/namespaces/gpurefit/deployments/gpurefit")
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"]
