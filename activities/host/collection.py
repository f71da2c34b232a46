"""Fetches files from a machine. It takes no claim, since it disturbs nothing and must work in quarantine."""

import io
import tarfile
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from activities.base import now
from activities.host.manifest import pod_spec
from activities.host.task import script
from kube import paths
from kube.api import KubeError
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.values import roughly
from scheduler.claims.task_pods import cause_of_failure, start_delay
from scheduler.common.parsing import whole_number

# A collection is held in memory, and may be fetched inside a worker's pod.
MOST_BYTES = 64 * 2**20
_MOST_LOG_BYTES = 8 * 2**20
_MOST_PARTS = 32


class NotCollected(Exception):
    pass


class Collection(NamedTuple):
    files: dict[str, bytes]
    status: int
    """The command's exit status."""


async def collect(cluster: Cluster, node: Node, command: Sequence[str], limit: timedelta) -> Collection:
    """Without a command, the kernel logs and what the host says of itself."""
    name, allowance = uuid4().hex[:16], cluster.policy.remediation.evidence_timeout
    first = [*script("collect"), name, str(MOST_BYTES), str(max(int(limit.total_seconds()), 1)), *command]
    try:
        report, parcel = await _run(cluster, node, f"{name}-0", first, limit + allowance)
        size = whole_number(report.get("size"), MOST_BYTES) or 0
        for part in range(1, _MOST_PARTS):
            if len(parcel) >= size:
                break
            further = [*script("send"), name, str(part)]
            parcel += (await _run(cluster, node, f"{name}-{part}", further, allowance))[1]
    except KubeError as error:
        raise NotCollected(str(error)) from None
    if sha256(parcel).hexdigest() != report.get("sha256"):
        raise NotCollected("it arrived damaged; the kubelet's containerLogMaxSize must be 8Mi or more")
    return Collection(unpacked(parcel), whole_number(report.get("status"), 255) or 0)


def unpacked(parcel: bytes) -> dict[str, bytes]:
    """Only plain files, under names that stay inside the folder: the host may have written anything."""
    files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(parcel), mode="r:") as archive:
            for member in archive:
                steps = [step for step in member.name.replace("\\", "/").split("/") if step.strip(".")]
                if (
                    steps
                    and member.isfile()
                    and not member.issparse()
                    and (file := archive.extractfile(member))
                ):
                    files["/".join(steps)] = file.read()
    except tarfile.TarError as error:
        raise NotCollected(f"it is no tar file: {error}") from None
    return files


async def _run(
    cluster: Cluster, node: Node, name: str, command: Sequence[str], limit: timedelta
) -> tuple[dict[str, str], bytes]:
    """Returns what the pod reported, and the part in its log."""
    name, deadline = f"gpurefit-collect-{name}", now() + limit
    start_by = min(deadline, now() + cluster.policy.remediation.evidence_timeout)
    env = {"GPUREFIT_BOOT_ID": node.boot_id, "GPUREFIT_EXPIRES": str(int(start_by.timestamp()))}
    manifest = {
        # Without the node's UID among its labels, the end of somebody's claim does not remove it.
        "metadata": {"name": name, "labels": {keys.MANAGED_BY: "gpurefit", keys.TASK: "collect"}},
        "spec": pod_spec(cluster, node, [*script("enter"), *command], (), env, deadline),
    }
    path = paths.pod(keys.NAMESPACE, name)
    try:
        await cluster.api.ensure(paths.OUR_PODS, manifest)
        said = await _await_end(cluster, node, name, start_by, deadline)
        log = await cluster.api.text(f"{path}/log", limitBytes=str(_MOST_LOG_BYTES))
    finally:
        with suppress(KubeError):
            await cluster.api.delete(path)
    report = dict(line.split("=", 1) for line in said.splitlines() if "=" in line)
    encoded = "".join(line.removeprefix("data=") for line in log.splitlines() if line.startswith("data="))
    with suppress(ValueError):
        return report, b64decode(encoded)
    return report, b""


async def _await_end(cluster: Cluster, node: Node, name: str, start_by: datetime, deadline: datetime) -> str:
    began, seen = now(), False
    with cluster.cache.subscribe(node.name) as changes:
        while True:
            pod = cluster.snapshot.get(Pod, f"{keys.NAMESPACE}/{name}")
            if pod and pod.statuses and pod.statuses[0].exit_code == 0:
                return pod.statuses[0].exit_message
            if pod and pod.finished:
                raise NotCollected(cause_of_failure(pod)[:300])
            latest = cluster.snapshot.nodes.get(node.name)
            if not (latest and latest.ready and latest.boot_id == node.boot_id):
                raise NotCollected("the node went down meanwhile")
            if seen and pod is None:
                raise NotCollected("its pod was deleted before it finished")
            if pod and (delay := start_delay(pod)):
                raise NotCollected(f"its pod cannot start: {delay[:300]}")
            seen, started = pod is not None, pod is not None and pod.phase != "Pending"
            if now() >= (until := deadline if started else start_by):
                lack = "finish" if started else "start"
                raise NotCollected(f"its pod did not {lack} within {roughly(until - began)}")
            await changes.wait(until)
