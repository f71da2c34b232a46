"""Asks the API server whether it would admit the pods that work on a node needs. Nothing is stored."""

import asyncio
from collections.abc import Iterator

from activities.base import now
from activities.host.job import job_manifest, placed_on
from activities.host.manifest import pod_spec
from activities.host.task import labels_for, refuses_the_object, script
from kube import paths
from kube.api import Json, KubeError
from kube.cluster import Cluster
from models.cluster.node import Node
from scheduler.fleet.gpus import vendor_of

_DRY_RUN = "dry-run"


async def task_refusal(cluster: Cluster, node: Node) -> str | None:
    """Returns the API server's refusal of a task pod or of the validation Job, if it has one.

    A caller that may not create pods learns nothing about the pods, and gets None.
    """
    trials = list(_trials(cluster, node))
    requests = (cluster.api.create(path, manifest, dryRun="All") for _, path, manifest in trials)
    for (what, *_), answer in zip(
        trials, await asyncio.gather(*requests, return_exceptions=True), strict=True
    ):
        if isinstance(answer, KubeError) and not answer.transient:
            return f"the API server refuses {what}: {answer}" if refuses_the_object(answer) else None
        if isinstance(answer, BaseException):
            raise answer
    return None


def _trials(cluster: Cluster, node: Node) -> Iterator[tuple[str, str, Json]]:
    # The pods of all tasks differ only in their command and in the label that names the task.
    deadline = now() + cluster.policy.driver.install_timeout
    spec = pod_spec(cluster, node, [*script("enter"), *script("reboot")], (), {}, deadline)
    for task in ("install", "reboot", "probe"):
        metadata = {"name": f"gpurefit-{task}-{_DRY_RUN}", "labels": labels_for(task, _DRY_RUN, node.uid)}
        yield f"gpurefit's {task} pod", paths.OUR_PODS, {"metadata": metadata, "spec": spec}

    if test := cluster.policy.validation.test_for(vendor_of(cluster.snapshot, node)):
        name, labels = f"gpurefit-test-{_DRY_RUN}", labels_for("test", _DRY_RUN, node.uid)
        job = job_manifest(name, labels, node, placed_on(node, test.job), {})
        yield "the validation Job", paths.OUR_JOBS, job
        # A Job is admitted even where its pods are not.
        template = job["spec"]["template"]
        pod = {"metadata": template["metadata"] | {"name": name}, "spec": template["spec"]}
        yield "the validation Job's pod", paths.OUR_PODS, pod
