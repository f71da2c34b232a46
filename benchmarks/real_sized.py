"""Gives a small node or pod all that a real one carries: about 25 KB and 10 KB of compact JSON.

What the small object says is kept, so a plan is the same for both.
"""

import hashlib
import uuid
from datetime import datetime, timedelta

from tests.builders import Json, rfc3339

NODE_LABELS = 150
NODE_IMAGES = 50
_SINCE = "2026-12-01T08:00:00Z"
_PRESSURES = {
    "MemoryPressure": ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "NetworkUnavailable": ("CiliumIsUp", "Cilium is running on this node"),
}
_POD_STAGES = {"PodReadyToStartContainers": 2, "Initialized": 0, "ContainersReady": 9, "PodScheduled": 0}


def real_sized(item: Json) -> Json:
    """Other kinds are returned as they are."""
    match item["kind"]:
        case "Node":
            return _managed(_under(item, _node_filling(item["metadata"]["name"])), "nfd-master")
        case "Pod":
            return _managed(_filled_pod(item), "kube-controller-manager")
    return item


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _uuid(text: str) -> str:
    return str(uuid.UUID(_digest(text)[:32]))


def _address(text: str) -> str:
    return "10.{}.{}.{}".format(*bytes.fromhex(_digest(text)[:6]))


def _under(given: Json, filling: Json) -> Json:
    """Lays the filling under what is given. Conditions are joined by their type."""
    merged = filling | given
    for key in given.keys() & filling.keys():
        if isinstance(given[key], dict):
            merged[key] = _under(given[key], filling[key])
        elif key == "conditions":
            types = {each["type"] for each in given[key]}
            merged[key] = given[key] + [each for each in filling[key] if each["type"] not in types]
    return merged


def _node_filling(name: str) -> Json:
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "example.com/serial": _uuid(name)}
    labels |= {
        f"feature.node.kubernetes.io/cpu-{index}": "true" for index in range(NODE_LABELS - len(labels) - 1)
    }
    resources = {"ephemeral-storage": "3750197248Ki", "hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    times = {"lastHeartbeatTime": _SINCE, "lastTransitionTime": _SINCE}
    images = [f"registry.example/image-{index}" for index in range(NODE_IMAGES)]
    return {
        "metadata": {
            "labels": labels,
            "annotations": {
                "csi.volume.kubernetes.io/nodeid": f'{{"csi.example.com":"{name}"}}',
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"podCIDR": f"{_address(name + 'pods')}/24"},
        "status": {
            "addresses": [
                {"address": _address(name), "type": "InternalIP"},
                {"address": name, "type": "Hostname"},
            ],
            "allocatable": dict(resources),
            "capacity": dict(resources),
            "conditions": [
                {"type": type_, "status": "False", "reason": reason, "message": message} | times
                for type_, (reason, message) in _PRESSURES.items()
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": [
                {"names": [f"{image}@sha256:{_digest(image)}", f"{image}:v1.2.3"], "sizeBytes": 987654321}
                for image in images
            ],
            "nodeInfo": {
                "architecture": "amd64",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.8.0-60-generic",
                "kubeletVersion": "v1.34.1",
                "machineID": _digest(name)[:32],
                "operatingSystem": "linux",
                "osImage": "Ubuntu 24.04.3 LTS",
                "systemUUID": _uuid(name + "system"),
            },
        },
    }


def _filled_pod(pod: Json) -> Json:
    name, on = pod["metadata"]["name"], pod["spec"].get("nodeName")
    token = f"kube-api-access-{_digest(name)[:5]}"
    containers = [_under(each, _container_filling(token)) for each in pod["spec"]["containers"]]
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    ]
    filling: Json = {
        "metadata": {
            "labels": {
                "app.kubernetes.io/managed-by": "Helm",
                "app.kubernetes.io/part-of": "research",
                "app.kubernetes.io/version": "1.2.3",
                "example.com/cost-center": "4711",
            },
            "annotations": {"checksum/config": _digest("config"), "prometheus.io/scrape": "true"},
        },
        "spec": {
            "dnsPolicy": "ClusterFirst",
            "enableServiceLinks": True,
            "preemptionPolicy": "PreemptLowerPriority",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [
                {"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300}
                for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
            ],
            "volumes": [
                {"name": "config", "configMap": {"defaultMode": 420, "name": "settings"}},
                {"name": token, "projected": {"defaultMode": 420, "sources": sources}},
            ],
        },
    }
    if pod.get("status", {}).get("phase") == "Running":
        since = pod["status"].get("startTime", _SINCE)
        stages = {
            stage: rfc3339(datetime.fromisoformat(since) + timedelta(seconds=seconds))
            for stage, seconds in _POD_STAGES.items()
        }
        filling["status"] = {
            "conditions": [
                {"type": stage, "status": "True", "lastProbeTime": None, "lastTransitionTime": time}
                for stage, time in stages.items()
            ],
            "containerStatuses": [_running(each, name, since) for each in containers],
            "hostIP": _address(on or name),
            "podIP": _address(name),
            "podIPs": [{"ip": _address(name)}],
            "qosClass": "Burstable",
        }
    return _under(pod | {"spec": pod["spec"] | {"containers": containers}}, filling)


def _container_filling(token: str) -> Json:
    return {
        "args": ["--config=/etc/settings/config.yaml", "--log-level=info"],
        "env": [{"name": f"SETTING_{index:02}", "value": _digest(str(index))[:40]} for index in range(37)],
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [
            {"mountPath": "/etc/settings", "name": "config"},
            {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token, "readOnly": True},
        ],
    }


def _running(container: Json, pod: str, since: str) -> Json:
    return {
        "containerID": f"containerd://{_digest(pod + container['name'])}",
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{_digest(container['image'])}",
        "lastState": {},
        "name": container["name"],
        "ready": True,
        "restartCount": 0,
        "started": True,
        "state": {"running": {"startedAt": since}},
    }


def _managed(item: Json, manager: str) -> Json:
    """Adds the API server's record of who wrote which field."""
    metadata = item["metadata"]
    written = {key: metadata[key] for key in ("labels", "annotations", "ownerReferences") if key in metadata}
    entry = {"apiVersion": "v1", "fieldsType": "FieldsV1", "operation": "Update", "time": _SINCE}
    managed = [
        entry | {"manager": manager, "fieldsV1": _fields({"metadata": written, "spec": item["spec"]})},
        entry | {"manager": "kubelet", "fieldsV1": _fields({"status": item.get("status", {})})},
    ]
    return item | {"metadata": metadata | {"managedFields": managed}}


def _fields(value: object) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    members = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
    return {
        f'k:{{"{key}":"{member[key]}"}}': {".": {}} | _fields(member)
        for member in members
        if (key := next((each for each in ("name", "type") if each in member), None))
    }
