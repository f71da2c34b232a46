"""NVIDIA's operator: one OnDelete DaemonSet for each driver object that has nodes."""

import hashlib
import json
from collections.abc import Iterator

from lab import names
from lab.api import Object
from lab.objects import labels
from lab.operators.agent import Objects
from lab.operators.manifests import DEPLOY, daemon_set, owned_by

OWNER = "nvidia.com/gpu-operator.driver.owner"

_STOCK_MANAGER = [
    {"name": "ENABLE_GPU_POD_EVICTION", "value": "true"},
    {"name": "ENABLE_AUTO_DRAIN", "value": "false"},
]
_ONE_TO_A_NODE = {
    "labelSelector": {"matchLabels": {names.COMPONENT: "nvidia-driver"}},
    "topologyKey": "kubernetes.io/hostname",
}


def driver_objects(objects: Objects) -> list[Object]:
    policy = next(iter(objects["ClusterPolicy"].values()), None)
    if policy and not settings(policy).get("useNvidiaDriverCRD"):
        return [policy] if settings(policy).get("enabled", True) else []
    return list(objects["NVIDIADriver"].values())


def settings(owner: Object) -> Object:
    found: Object = owner["spec"].get("driver", {}) if owner["kind"] == "ClusterPolicy" else owner["spec"]
    return found


def upgrades_by_itself(owner: Object) -> bool:
    return bool(settings(owner).get("upgradePolicy", {}).get("autoUpgrade", owner["kind"] == "NVIDIADriver"))


def owners_of(objects: Objects, node_labels: dict[str, str]) -> list[Object]:
    """More than one is a conflict."""
    candidates = driver_objects(objects)
    defaults = [each for each in candidates if each["spec"].get("default")]
    return [
        each
        for each in candidates
        if each not in defaults and each["spec"].get("nodeSelector", {}).items() <= node_labels.items()
    ] or defaults


def desired(objects: Objects) -> Iterator[Object]:
    for owner in driver_objects(objects):
        nodes = (labels(node).items() for node in objects["Node"].values())
        if owner["kind"] == "ClusterPolicy" or any(_pool(owner).items() <= each for each in nodes):
            yield _driver_daemon_set(owner)


def deletion(objects: Objects, unwanted: Object) -> Object:
    """A ClusterPolicy that hands its nodes to NVIDIADrivers leaves its driver pods running."""
    policy = objects["ClusterPolicy"].get(unwanted["metadata"]["ownerReferences"][0]["uid"])
    return {"propagationPolicy": "Orphan"} if policy and settings(policy).get("useNvidiaDriverCRD") else {}


def _pool(driver: Object) -> dict[str, str]:
    ours = names.OS_RELEASE | {names.GPU_PRESENT: "true", OWNER: driver["metadata"]["name"]}
    return dict(driver["spec"].get("nodeSelector", {})) | ours


def _image(driver: Object) -> str:
    path, version = f"{driver.get('repository')}/{driver.get('image')}", str(driver.get("version"))
    return f"{path}@{version}" if version.startswith("sha256:") else f"{path}:{version}-ubuntu24.04"


def _driver_daemon_set(owner: Object) -> Object:
    driver, name = settings(owner), "nvidia-driver-daemonset"
    selector, image = {f"{DEPLOY}driver": "true"}, _image(driver)
    manager = _STOCK_MANAGER + driver.get("manager", {}).get("env", [])
    if owner["kind"] == "NVIDIADriver":
        name = f"nvidia-gpu-driver-ubuntu24.04-{_digest(owner['metadata']['name'])}"
        selector |= _pool(owner)
    else:
        # Only an NVIDIADriver's template repeats a name.
        manager = list({each["name"]: each for each in manager}.values())
    config = [image, manager, driver.get("kernelModuleType")]
    digest = {"name": "DRIVER_CONFIG_DIGEST", "value": _digest(config)}
    pod = {
        "nodeSelector": selector,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_ONE_TO_A_NODE]}},
        "tolerations": [{"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}],
        "initContainers": [
            {
                "name": "k8s-driver-manager",
                "image": "lab.invalid/nvidia/k8s-driver-manager",
                "env": [*manager, digest],
            }
        ],
        "containers": [{"name": "nvidia-driver-ctr", "image": image, "env": [digest]}],
    }
    built = daemon_set(name, names.OPERAND_NAMESPACE, {"app": name, names.COMPONENT: "nvidia-driver"}, pod)
    built["metadata"]["ownerReferences"] = owned_by(owner)
    built["spec"]["updateStrategy"] = {"type": "OnDelete"}
    # The UID keeps its revisions apart from those of a deleted namesake.
    cosmetics = owner["spec"].get("daemonsets", owner["spec"]).get("annotations", {})
    built["spec"]["template"]["metadata"]["annotations"] = cosmetics | {"lab/owner": owner["metadata"]["uid"]}
    return built


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]
