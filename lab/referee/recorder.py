"""Writes down each change that bears on a promise: to nodes, pods, their owners, PDBs, ledger and policy."""

import json
import re
import time
from pathlib import Path

from lab import names, objects
from lab.api import Object

_GPU_STACK_NAMESPACES = (names.OPERAND_NAMESPACE, names.AMD_NAMESPACE, "kai-resource-reservation")
_AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# The names of the volumes that KubeRay, CloudNativePG, Spark and Longhorn's UI add for temporary files.
_SCRATCH = {
    "ray.io/cluster": "ray-logs",
    "cnpg.io/cluster": "scratch-data|plugins",
    "spark-role": "spark-local-dir-.*",
    "app=longhorn-ui": "nginx-cache|nginx-config|var-run",
}
_WORKLOAD_NAMES = (
    "kueue.x-k8s.io/workload",
    "kueue.x-k8s.io/prebuilt-workload-name",
    "kueue.x-k8s.io/pod-group-name",
)


def node_facts(node: Object) -> Object:
    labels, annotations = objects.labels(node), objects.annotations(node)
    return {
        "name": node["metadata"]["name"],
        "gpu": "true" in map(labels.get, (names.GPU_PRESENT, names.AMD_PRESENT))
        or names.GPU in node["status"].get("capacity", {}),
        "cordoned": bool(node["spec"].get("unschedulable")),
        "ready": objects.is_ready(node),
        "state": labels.get(names.STATE),
        "token": annotations.get(names.TOKEN),
        "owner": annotations.get(names.OWNER),
        "reason": annotations.get(names.REASON),
        "since": annotations.get(names.SINCE),
        "driver": annotations.get(names.LOADED_VERSION),
        "steps": {key: value for key, value in annotations.items() if key.endswith("-version")},
        "labels": labels,
    }


def pod_facts(pod: Object) -> Object:
    notes, status, volumes = objects.annotations(pod), pod.get("status", {}), _disk_volumes(pod)
    listed = {name.strip() for name in notes.get(f"{_AUTOSCALER}-local-volumes", "").split(",")}
    workload = next(filter(None, map((notes | objects.labels(pod)).get, _WORKLOAD_NAMES)), None)
    return {
        "name": objects.full_name(pod),
        "node": pod["spec"].get("nodeName"),
        "created": pod["metadata"]["creationTimestamp"],
        "initTimeout": objects.annotations(pod).get(names.INIT_TIMEOUT),
        "ready": objects.is_ready(pod),
        "finished": objects.is_finished(pod),
        "terminating": objects.is_terminating(pod),
        "claims": objects.holds_claims(pod),
        "daemon": objects.is_daemon(pod),
        "operand": objects.operand(pod),
        "driver": objects.is_driver_pod(pod) and {"nodeSelector": pod["spec"].get("nodeSelector") or {}},
        "engine": objects.is_engine_pod(pod),
        "task": objects.labels(pod).get(names.TASK),
        "token": objects.labels(pod).get(names.TOKEN),
        "labels": objects.labels(pod),
        "tenant": pod["metadata"]["namespace"] not in _GPU_STACK_NAMESPACES,
        "gpus": objects.uses_gpus(pod),
        "givenTheDriver": _is_given_the_driver(pod),
        "controller": _controller(pod).get("name"),
        "parent": _controller(pod).get("uid"),
        "workload": workload and f"{pod['metadata']['namespace']}/{workload}",
        "emptyDir": bool(volumes),
        "emptyDirsListed": volumes <= listed,
        "doNotDisrupt": notes.get(names.DO_NOT_DISRUPT),
        "safeToEvict": notes.get(names.SAFE_TO_EVICT),
        "autoscaler": notes.get(_AUTOSCALER),
        "karpenter": notes.get("karpenter.sh/do-not-disrupt"),
        "started": status.get("startTime") if "karpenter.sh/do-not-disrupt" in notes else None,
        "failed": status.get("phase") == "Failed",
        "disrupted": objects.condition(pod, "DisruptionTarget").get("status") == "True",
    }


def owner_facts(kind: str, owner: Object) -> Object:
    metadata, spec, notes = owner["metadata"], owner.get("spec") or {}, objects.annotations(owner)
    queued = kind == "Workload"
    endings = (objects.condition(owner, each) for each in ("FailureTarget", "Failed"))
    failure = next((each for each in endings if each.get("status") == "True"), None)
    return {
        "kind": kind,
        "name": objects.full_name(owner),
        "created": metadata["creationTimestamp"],
        "terminating": objects.is_terminating(owner),
        "parent": None if queued else _controller(owner).get("uid"),
        "serves": [each["uid"] for each in metadata.get("ownerReferences") or []] if queued else [],
        "off": spec.get("active") is False if queued else _is_suspended(spec),
        "admitted": objects.condition(owner, "Admitted").get("status") == "True",
        "marked": names.SUSPENDED in notes,
        "nodeName": spec.get("template", {}).get("spec", {}).get("nodeName"),
        "replicas": spec.get("replicas", 1),
        "failed": failure and (failure.get("reason") or "no reason given"),
        "initTimeout": notes.get(names.INIT_TIMEOUT),
        "doNotDisrupt": notes.get(names.DO_NOT_DISRUPT),
        "safeToEvict": notes.get(names.SAFE_TO_EVICT),
    }


def _is_suspended(spec: Object) -> bool:
    return bool(spec.get("suspend") or (spec.get("runPolicy") or {}).get("suspend"))


def _controller(item: Object) -> Object:
    return next(
        (each for each in item["metadata"].get("ownerReferences") or [] if each.get("controller")), {}
    )


def _disk_volumes(pod: Object) -> set[str]:
    """The emptyDirs whose data a removal would lose."""
    volumes = (each for each in pod["spec"].get("volumes") or [] if "emptyDir" in each)
    marks = {mark for key, value in objects.labels(pod).items() for mark in (key, f"{key}={value}")}
    scratch = "|".join(pattern for mark, pattern in _SCRATCH.items() if mark in marks)
    on_disk = (each["name"] for each in volumes if not each["emptyDir"].get("medium"))
    return {name for name in on_disk if not re.fullmatch(scratch, name)}


def _is_given_the_driver(pod: Object) -> bool:
    """Without asking for a GPU: through NVIDIA's runtime, or placed by NVIDIA's operand labels."""
    spec = pod["spec"]
    placed = any(label.startswith("nvidia.com/gpu.deploy.") for label in spec.get("nodeSelector") or {})
    variables = {each["name"] for container in spec["containers"] for each in container.get("env") or []}
    return (
        placed
        or spec.get("runtimeClassName", "").startswith("nvidia")
        or "NVIDIA_VISIBLE_DEVICES" in variables
    )


class Recorder:
    def __init__(self, path: Path) -> None:
        self._file = path.open("a", buffering=1)
        self._latest: dict[str, Object] = {}

    def on_node(self, node: Object, gone: bool) -> None:
        self._record("node", node, gone, node_facts(node))

    def on_pod(self, pod: Object, gone: bool) -> None:
        self._record("pod", pod, gone, pod_facts(pod))

    def on_pdb(self, pdb: Object, gone: bool) -> None:
        facts = {"name": objects.full_name(pdb), "selector": pdb["spec"].get("selector")}
        self._record("pdb", pdb, gone, facts | {"allows": pdb["status"].get("disruptionsAllowed", 0)})

    def on_owner(self, kind: str, owner: Object, gone: bool) -> None:
        self._record("owner", owner, gone, owner_facts(kind, owner))

    def on_config_map(self, config_map: Object, gone: bool) -> None:
        if kind := {names.LEDGER: "ledger", names.POLICY: "policy"}.get(config_map["metadata"]["name"]):
            self._record(kind, config_map, gone, config_map.get("data") or {})

    def restart(self) -> None:
        self._file.truncate(0)
        self._file.writelines(json.dumps(entry) + "\n" for entry in self._latest.values())

    def _record(self, kind: str, item: Object, gone: bool, facts: Object) -> None:
        uid = item["metadata"]["uid"]
        if not gone and uid in self._latest and self._latest[uid]["facts"] == facts:
            return
        entry = {"kind": kind, "uid": uid, "revision": objects.revision(item), "at": time.time()}
        self._latest[uid] = entry | {"gone": gone, "facts": facts}
        self._file.write(json.dumps(self._latest[uid]) + "\n")
        if gone:
            del self._latest[uid]
