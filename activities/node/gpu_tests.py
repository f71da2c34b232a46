"""Runs one of the policy's test Jobs on a node, and judges it."""

import asyncio
import json
from copy import deepcopy
from datetime import datetime, timedelta

from activities.base import now
from activities.claimed import ClaimedNode, Waiting
from activities.errors import Failed
from activities.host.job import NodeJob
from activities.host.output import keep_output
from activities.host.task import report_delay
from kube.api import Json
from kube.lookups import events_about
from models import keys
from models.cluster.node import Node
from models.policy.remediation import RepairTest
from scheduler.claims.task_pods import kubelets_reason, start_delay, start_error

_NO_PASS = {"TestFailed", "TestTimedOut", "TestSkipped"}
_REPORT_PATIENCE = timedelta(seconds=10)


async def run_test(claimed: ClaimedNode, test: RepairTest, recipe: str | None, deadline: datetime) -> None:
    node, ticket = await claimed.current(), claimed.ticket
    # Without a reboot between them, a rollback's test must not find the Job of the one before.
    job = NodeJob(claimed, "test", node.boot_id if ticket.reboots else f"{node.boot_id}/{ticket.step}")
    await job.start_on_node(node, job_spec(test, recipe), {"GPUREFIT_RECIPE": recipe or ""})
    await claimed.event(node, "Testing", f"running Job {job.key}")
    try:
        await _until_complete(claimed, job, deadline)
    except Failed as failure:
        causes = []
        for pod in (await job.pods())[-1:]:
            await keep_output(claimed, "test", pod)
            causes.append(kubelets_reason(pod) or start_error(pod) or start_delay(pod))
        raise Failed("; ".join(filter(None, [failure.message, *causes]))) from None

    # AMD's runner exits 0 when it has skipped its test. Only its Event tells.
    give_up = now() + _REPORT_PATIENCE
    while True:
        reported = await _reported(claimed, job)
        if bad := reported & _NO_PASS:
            raise Failed(f"the test reported {min(bad)}, which is no pass")
        if "TestPassed" in reported or not test.amd_runner:
            return
        if now() >= give_up:
            raise Failed("the test ended without reporting TestPassed")
        await asyncio.sleep(1)


async def _until_complete(claimed: ClaimedNode, job: NodeJob, deadline: datetime) -> None:
    """Meanwhile the node shows why the kubelet cannot start the Job's pod, for as long as that is so."""
    shown = ""

    def news(node: Node) -> str | Waiting | None:
        if job.complete():
            return None
        pods = claimed.cluster.snapshot.pods_on(node.name)
        delays = (start_delay(pod) for pod in pods if pod.controller and pod.controller.name == job.name)
        delay = next(filter(None, delays), "")
        return Waiting("the test Job has not finished") if delay == shown else delay

    while (delay := await claimed.wait(deadline, news, aloud=False)) is not None:
        shown = delay
        await (report_delay(claimed, f"the test pod cannot start: {delay}") if delay else claimed.show(""))


async def _reported(claimed: ClaimedNode, job: NodeJob) -> set[str]:
    return {
        event.get("reason", "")
        for pod in await job.pods()
        if pod.phase == "Succeeded"
        for event in await events_about(claimed.cluster.api, "Pod", pod.name, keys.NAMESPACE)
    }


def job_spec(test: RepairTest, recipe: str | None) -> Json:
    """AMD's runner gets its config.json from its own pod's annotation, so nothing is left to clean up."""
    spec, runner = deepcopy(test.job), test.amd_runner
    if runner is None:
        return spec
    case = {
        "Framework": runner.framework,
        "Recipe": runner.recipe or recipe or "gst_single",
        "Iterations": runner.iterations,
        "StopOnFailure": runner.stop_on_failure,
        "TimeoutSeconds": max(int(test.timeout.total_seconds()) // runner.iterations, 1),
    }
    trigger = {"global": {"TestParameters": {"MANUAL": {"TestCases": [case]}}}}
    config = {"TestConfig": {"GPU_HEALTH_CHECK": {"TestLocationTrigger": trigger}}}
    template = spec["template"]
    template.setdefault("metadata", {}).setdefault("annotations", {})[keys.TEST_CONFIG] = json.dumps(config)
    file = {"path": "config.json", "fieldRef": {"fieldPath": f"metadata.annotations['{keys.TEST_CONFIG}']"}}
    template["spec"].setdefault("volumes", []).append(
        {"name": "test-config", "downwardAPI": {"items": [file]}}
    )
    for container in template["spec"]["containers"]:
        container.setdefault("volumeMounts", []).append(
            {"name": "test-config", "mountPath": "/etc/test-runner"}
        )
    return spec
