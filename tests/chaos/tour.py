"""Runs every workflow and every activity at once, under one budget, and checks how each ends."""

import json

from lab import stuck_pods
from lab.api import NODES, path_of, pod_path
from lab.processes import python_module
from lab.simulator.stalls import STALL
from tests.harness.detector import JOB, report, xid
from tests.harness.outside import listener, put_secret
from tests.harness.sre import FIRMWARE, NEW, OLD

NODE_COUNT = 12
CANARY, SECOND, BAD_DRIVER, BY_HAND, LADDER, REPLACED, APPROVED, CALLED_OFF, STALLING, TESTED, BYSTANDER = (
    f"gpu-{number:04d}" for number in range(NODE_COUNT - 1)
)
MEASURED = "gpu-0011"
TOPICS = ["approval", "upgrade-done", "repaired", "workload"]


def start_altered_worker(lab, name, module):
    environment = lab.environment() | {"KUBECONFIG": str(lab.directory.worker_kubeconfig)}
    lab.processes.start(name, python_module(module), environment)
    lab.wait_for(lambda: "worker ready" in lab.worker_log(name), "the worker")


def tour(lab, sre):
    heard = []
    with listener(lambda path, body: heard.append(body) or 200) as url:
        _prepare(lab, url)
        stuck_job = _start_everything(lab, sre)
        _steer(lab, sre, heard)
        _check(lab, sre, stuck_job)
        lab.wait_for(lambda: {*TOPICS} <= {each["topic"] for each in heard}, "the notices")


def _prepare(lab, webhook):
    put_secret(lab, "hooks", {"all": webhook})
    lab.set_policy(
        budget={"maxUnavailable": 10},
        driver={"versionLabels": []},
        drain={"ownerlessPods": "evict"},
        validation={"timeout": "60s", "job": JOB},
        notify={"webhooks": [{"secret": "hooks", "key": "all", "topics": TOPICS}]},
        podInit={"limits": {"sandbox": "3s"}, "retries": 1, "probeTimeout": "6s"},
        remediation={
            "breaker": {"maxFaulty": "100%"},
            "powerCycle": {"job": JOB},
            "replace": {"job": JOB},
            "tests": {"amd": {"job": JOB}},
            "rules": {"Xid79": {"approval": True}, "KernelDeadlock": {"action": "replace"}},
        },
    )
    for node, pool in ((CANARY, "a"), (SECOND, "a"), (BAD_DRIVER, "b")):
        lab.api.patch(f"{NODES}/{node}", {"metadata": {"labels": {"pool": pool}}})
    lab.create_namespace("other")
    lab.deployment("web", node=SECOND)
    # It keeps the canary in its drain until the engine has been stopped.
    lab.pod("slow", node=CANARY, annotations={"lab/will-not-stop": "true"})
    lab.inject(BAD_DRIVER, "wrong-version")
    lab.inject(LADDER, "lasting-conditions")
    lab.annotate(STALLING, {STALL: "sandbox"})


def _start_everything(lab, sre):
    sre.start(name="a", nodeSelector={"pool": "a"}, canary={"soak": "1h"}, first=[CANARY])
    sre.start(name="b", nodeSelector={"pool": "b"})
    sre.roll_out(name="c", nodes=[MEASURED], steps=[FIRMWARE], benchmarks=["gemm"])
    sre("node", "hold", BY_HAND)
    xid(lab, LADDER, 48)
    report(lab, REPLACED, "KernelDeadlock")
    report(lab, TESTED, "AMDGPUHwsHang")
    xid(lab, APPROVED, 79)
    xid(lab, CALLED_OFF, 79)
    for namespace in ("work", "other"):
        lab.create(stuck_pods.pod("victim", namespace, node=STALLING))
    return lab.create(stuck_pods.job("stuck", "work", stall="sandbox", node=BYSTANDER))


def _steer(lab, sre, heard):
    sre.until_state(CANARY, "draining")
    sre("stop")
    lab.wait_for(lambda: sre.query(f"upgrade/a/{CANARY}")["step"] == "stopped", "the canary to stop")
    for pod in lab.pods(node=CANARY):
        lab.api.delete(pod_path(pod), gracePeriodSeconds="0")
    sre("go")
    for node in (APPROVED, CALLED_OFF):
        sre.until_state(node, "awaiting-approval")
    # A request that is answered while it waits for its neighbours is never sent.
    lab.wait_for(lambda: any(each["topic"] == "approval" for each in heard), "the request for approval")
    sre("node", "approve", APPROVED)
    lab.temporal("workflow", "cancel", "-w", f"remediation/{CALLED_OFF}")
    sre.until_state(BY_HAND, "held")
    sre("node", "release", BY_HAND, "--wait")
    sre("node", "reboot", BY_HAND, "--wait")
    lab.wait_for(lambda: sre.note(CANARY, "history"), "the canary", 120)
    sre("upgrade", "promote", "a")


def _check(lab, sre, stuck_job):
    def outcomes(node):
        return [visit["outcome"] for visit in json.loads(sre.note(node, "history") or "[]")]

    assert [sre.result(name)["reason"] for name in "abc"] == ["2 done", "1 failed", "1 done"]
    assert sre.changes(MEASURED) == ["firmware", "boot"]
    [measured] = sre.json("rollout", "report", "c")["benchmarks"]
    assert lab.benchmark_runs(MEASURED) == len(measured["runsBefore"] + measured["runsAfter"])
    for node in (LADDER, APPROVED, TESTED, STALLING):
        lab.wait_for(lambda node=node: outcomes(node), f"the repair of {node}", 120)
        assert outcomes(node) == ["repaired"], sre.note(node, "history")
    lab.wait_for(lambda: lab.api.get(path_of(stuck_job))["spec"]["suspend"], "the stuck Job to be suspended")
    sre.until_unclaimed()
    assert sre.query(f"remediation/{REPLACED}")["outcome"] == "replaced"
    assert outcomes(BY_HAND) == ["held", "released", "rebooted"]
    assert sre.drivers()[:4] == [NEW, NEW, OLD, OLD]
    boots = {CANARY: 1, SECOND: 1, BAD_DRIVER: 2, BY_HAND: 1, LADDER: 2, APPROVED: 1, CALLED_OFF: 0}
    assert {node: sre.boots(node) for node in boots} == boots
    assert sre.cordoned() == [CALLED_OFF]
