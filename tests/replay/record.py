"""Saves what the present code stores: `pytest tests/replay/record.py`, before a release.

It writes a new folder beside this file, named after the version, or `unreleased` if that one's is complete.
A history that exists is never rewritten.
"""

import asyncio
import json
import urllib.request
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest

from lab import names
from lab.api import ENGINE_CONFIG_MAPS, NODES, pod_path
from tests.chaos.tour import NODE_COUNT, tour
from tests.harness.drained_work import serving
from tests.harness.outside import free_port, is_listening, listener, put_secret
from tests.harness.sre import FIRMWARE, KERNEL, NEW, Sre
from tests.replay import documents
from tests.replay.histories import FILLER, one_of_each_course

FOLDER = Path(__file__).parent / version("gpurefit")
if (FOLDER / "objects.jsonl").exists():
    FOLDER = FOLDER.with_name("unreleased")
TOUR, COMMANDS, GOALS, BENCHMARKS, NOTICES, OBJECTS = (
    FOLDER / f"{name}.jsonl"
    for name in ("histories", "commands", "goals", "benchmarks", "notices", "objects")
)

RUNNING = "ExecutionStatus='Running'"

pytestmark = pytest.mark.timeout(500)


@pytest.mark.skipif(TOUR.exists(), reason="this version's tour is recorded")
@pytest.mark.lab(nodes=NODE_COUNT)
def test_record_the_tour(lab):
    sre = Sre(lab)
    tour(lab, sre)
    # Left in mid-step, so that a running history, a live claim and a node's marks are among the records.
    lab.annotate("gpu-0000", {"lab/install-seconds": "600"})
    sre.start_on("gpu-0000", name="running", version="590.44.01")
    sre.until_state("gpu-0000", "installing")

    stored = {
        "ledger": lab.api.get(f"{ENGINE_CONFIG_MAPS}/gpurefit-ledger")["data"],
        "policy": lab.api.get(f"{ENGINE_CONFIG_MAPS}/gpurefit-policy")["data"],
        "nodes": {
            node["metadata"]["name"]: {
                k: v for k, v in node["metadata"]["annotations"].items() if "gpurefit/" in k
            }
            for node in lab.nodes()
        },
    }
    save_histories(lab, TOUR)
    (FOLDER / "stored.json").write_text(json.dumps(stored, indent=1) + "\n")


@pytest.mark.skipif(COMMANDS.exists(), reason="this version's commands are recorded")
@pytest.mark.lab(nodes=9)
def test_record_the_commands(lab):
    lab.set_policy(budget={"maxUnavailable": "100%"}, drain={"timeout": "10m"})
    sre, nodes = Sre(lab), (node["metadata"]["name"] for node in lab.nodes())
    pause_resume_and_roll_back_after_the_end(lab, sre, next(nodes), next(nodes))
    abort_and_retry_after_the_end(lab, sre, next(nodes), next(nodes))
    retry_a_failed_canary(lab, sre, next(nodes), next(nodes))
    roll_back_with_a_node_in_flight(lab, sre, next(nodes))
    cancel(lab, sre, next(nodes))
    continue_as_new(lab, sre, next(nodes))
    save_histories(lab, COMMANDS)


@pytest.mark.skipif(GOALS.exists(), reason="this version's goals are recorded")
@pytest.mark.lab(nodes=2)
def test_record_the_goals(lab):
    lab.set_policy(budget={"maxUnavailable": "100%"})
    sre = Sre(lab)
    lab.inject("gpu-0001", "ineffective-step")
    sre.roll_out(name="steps", version=NEW, steps=[KERNEL, FIRMWARE], approval=True)
    sre("rollout", "approve", "steps", "--wait", exits=1)
    sre.roll_out("--wait", name="reboot", action="reboot")
    sre.roll_out("--wait", name="drain", action="drain")
    sre("rollout", "release", "drain", "--wait")
    save_histories(lab, GOALS)


@pytest.mark.skipif(BENCHMARKS.exists(), reason="this version's benchmarks are recorded")
@pytest.mark.lab(nodes=2)
def test_record_the_benchmarks(lab):
    lab.set_policy(budget={"maxUnavailable": "100%"}, testing={"repairedNodes": ["gemm"]})
    sre = Sre(lab)
    sre.roll_out("--wait", name="test", action="test", benchmarks=["allreduce"])
    lab.inject("gpu-0001", "slow-with-new-driver")
    sre.start("--wait", benchmarks=["gemm"], exits=1)
    sre("rollout", "resume", "q1", "--wait", exits=1)
    lab.inject("gpu-0000", "gpu-off-bus")
    lab.wait_for(lambda: '"repaired"' in sre.note("gpu-0000", "history"), "the repair")
    sre.until_unclaimed()
    save_histories(lab, BENCHMARKS)


@pytest.mark.skipif(NOTICES.exists(), reason="this version's notices are recorded")
@pytest.mark.lab(nodes=1)
def test_record_the_notices(lab):
    with listener(lambda *_: 200) as url:
        put_secret(lab, "hooks", {"url": url})
        lab.set_policy(notify={"webhooks": [{"secret": "hooks", "topics": ["workload"]}]})
        lab.deployment("web")
        Sre(lab)("node", "drain", "gpu-0000", "--wait")
        lab.wait_for(
            lambda: "notice/" not in lab.temporal("workflow", "list", "-q", RUNNING).stdout, "their end"
        )
    save_histories(lab, NOTICES)


@pytest.mark.skipif(OBJECTS.exists(), reason="this version's objects are recorded")
@pytest.mark.lab(nodes=4)
def test_record_what_stands_on_other_objects(lab, tmp_path):
    lab.set_policy(budget={"maxUnavailable": "100%"}, drain={"surge": True}, remediation={"approval": True})
    sre, port = Sre(lab), free_port()
    (tmp_path / "token").write_text("token")
    lab.kill_worker()
    lab.start_worker(
        environment={
            "GPUREFIT_ALERTS_ADDRESS": f"127.0.0.1:{port}",
            "GPUREFIT_ALERTS_TOKEN_FILE": str(tmp_path / "token"),
        }
    )
    lab.job("train", backoff_limit=0)
    lab.deployment("web")
    lab.pdb("web", min_available=1)
    lab.wait_for(lambda: serving(lab, "web"), "the replica")
    spec = {"action": "reboot", "maxUnavailable": 1}
    rollout = {"apiVersion": "gpurefit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": "git"}}
    lab.kubectl("apply", "-f", "-", input=json.dumps(rollout | {"spec": spec}))
    lab.kubectl("wait", "noderollout/git", "--for=condition=Complete", "--timeout=120s")

    lab.wait_for(lambda: is_listening(port), "the receiver")
    alerts = [
        {
            "status": "firing",
            "labels": {"alertname": "Xid", "Hostname": host, "xid": "79"},
            "startsAt": datetime.now(UTC).isoformat(),
        }
        for host in ("gpu-0003", "elsewhere")
    ]
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/alerts",
        json.dumps({"alerts": alerts}).encode(),
        {"Authorization": "Bearer token"},
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    sre.until_state("gpu-0003", "awaiting-approval")
    save_histories(lab, OBJECTS)


def pause_resume_and_roll_back_after_the_end(lab, sre, first, second):
    lab.annotate(first, {"lab/install-seconds": "3"})
    start(lab, sre, "paused", first, second, maxUnavailable=1)
    sre.until_state(first, "installing")
    sre("upgrade", "pause", "paused", "--wait")
    sre("upgrade", "resume", "paused", "--wait")
    sre("upgrade", "rollback", "paused", "--wait")


def abort_and_retry_after_the_end(lab, sre, half_changed, untouched):
    lab.annotate(half_changed, {"lab/install-seconds": "6"})
    hold_in_its_drain(lab, untouched)
    start(lab, sre, "aborted", half_changed, untouched)
    sre.until_state(half_changed, "installing")
    sre.until_state(untouched, "draining")
    sre("upgrade", "abort", "aborted", "--wait")
    assert (sre.state(half_changed), sre.state(untouched)) == ("quarantined", None)
    let_the_drain_end(lab, untouched)
    sre("upgrade", "retry", "aborted", "--wait")


def retry_a_failed_canary(lab, sre, canary, second):
    lab.inject(canary, "wrong-version")
    start(lab, sre, "retried", canary, second, canary={"soak": "1s"})
    sre.until_paused("retried")
    sre("upgrade", "retry", "retried", "--wait")


def roll_back_with_a_node_in_flight(lab, sre, node):
    lab.annotate(node, {"lab/install-seconds": "3"})
    start(lab, sre, "rolled-back", node)
    sre.until_state(node, "installing")
    sre("upgrade", "rollback", "rolled-back", "--wait")


def cancel(lab, sre, node):
    hold_in_its_drain(lab, node)
    start(lab, sre, "cancelled", node)
    sre.until_state(node, "draining")
    lab.temporal("workflow", "cancel", "-w", "upgrade/cancelled")
    assert sre.result("cancelled")["phase"] == "aborted"


def continue_as_new(lab, sre, node):
    async def lengthen_its_history():
        upgrade = (await lab.temporal_client()).get_workflow_handle("upgrade/long")
        while (await upgrade.describe()).history_length <= 4000:
            await asyncio.gather(*(upgrade.signal(FILLER) for _ in range(20)))

    hold_in_its_drain(lab, node)
    start(lab, sre, "long", node)
    sre.until_state(node, "draining")
    # With no worker, no workflow task comes between the fillers, and they fold into one entry.
    lab.kill_worker()
    asyncio.run(lengthen_its_history())
    lab.start_worker()
    sre("upgrade", "pause", "long")
    let_the_drain_end(lab, node)
    assert sre.result("long")["phase"] == "completed"


def start(lab, sre, name, *nodes, **spec):
    for node in nodes:
        lab.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"pool": name}}})
    sre.start(name=name, nodeSelector={"pool": name}, first=nodes, **spec)


def hold_in_its_drain(lab, node):
    lab.deployment(f"on-{node}", node=node, annotations={names.WILL_NOT_STOP: "true"})


def let_the_drain_end(lab, node):
    lab.api.delete(f"/apis/apps/v1/namespaces/{lab.namespace}/deployments/on-{node}")

    def emptied():
        pods = lab.pods(node=node)
        return not [lab.api.delete(pod_path(pod), gracePeriodSeconds="0") for pod in pods]

    lab.wait_for(emptied, f"{node} to be empty")


def save_histories(lab, file):
    histories = asyncio.run(one_of_each_course(lab))
    assert histories
    FOLDER.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in histories))
    documents.add_one_of_each_shape(lab, FOLDER)
