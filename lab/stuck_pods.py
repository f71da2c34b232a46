"""Manifests of workloads that wait in a queue or stall, for the demo, the tests and the benchmark."""

from lab import kueue, names
from lab.api import Object
from lab.simulator.stalls import STALL


def pod(name: str, namespace: str, *, queue: str = "", stall: str = "", node: str = "") -> Object:
    body = _template(name, stall, node)
    body["metadata"] |= {"name": name, "namespace": namespace}
    if queue:
        body["metadata"]["labels"][kueue.QUEUE] = queue
        body["spec"]["schedulingGates"] = [kueue.GATE]
    return {"apiVersion": "v1", "kind": "Pod", **body}


def job(
    name: str, namespace: str, *, pods: int = 1, queue: str = "", stall: str = "", node: str = ""
) -> Object:
    """It fails with its first failed pod, as training jobs commonly do, but survives an eviction."""
    evictions = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    spec = {
        "parallelism": pods,
        "completions": pods,
        "backoffLimit": 0,
        "podFailurePolicy": evictions,
        "suspend": bool(queue),
        "template": _template(name, stall, node),
    }
    metadata = {"name": name, "namespace": namespace, "labels": {kueue.QUEUE: queue} if queue else {}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _template(name: str, stall: str, node: str) -> Object:
    container = {"name": "main", "image": f"lab.invalid/{name}", "resources": {"limits": {names.GPU: "1"}}}
    spec: Object = {"containers": [container], "restartPolicy": "Never"}
    if node:
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
    if stall == "init":
        spec["initContainers"] = [{"name": "prepare", "image": "lab.invalid/prepare"}]
    return {
        "metadata": {"labels": {"app": name}, "annotations": {STALL: stall} if stall else {}},
        "spec": spec,
    }
