"""The operators' kinds and objects, as someone who has read the preflight's advice would set them."""

from lab import crds, names
from lab.api import Object

CLUSTER_POLICY = crds.Definition("nvidia.com", "ClusterPolicy", "clusterpolicies", namespaced=False)
NVIDIA_DRIVER = crds.Definition(
    "nvidia.com", "NVIDIADriver", "nvidiadrivers", ("v1alpha1",), namespaced=False
)
DEVICE_CONFIG = crds.Definition("amd.com", "DeviceConfig", "deviceconfigs", ("v1alpha1",))
MODULE = crds.Definition("kmm.sigs.x-k8s.io", "Module", "modules", ("v1beta1",))
NODE_MODULES = crds.Definition(
    "kmm.sigs.x-k8s.io", "NodeModulesConfig", "nodemodulesconfigs", ("v1beta1",), namespaced=False
)
DEFINITIONS = (CLUSTER_POLICY, NVIDIA_DRIVER, DEVICE_CONFIG, MODULE, NODE_MODULES)

DEPLOY = "nvidia.com/gpu.deploy."
SLOT = "gpurefit/driver-slot"

_NO_EVICTION = {"env": [{"name": "ENABLE_GPU_POD_EVICTION", "value": "false"}]}


def manifest(definition: crds.Definition, name: str, spec: Object, namespace: str | None = None) -> Object:
    return {
        "apiVersion": f"{definition.group}/{definition.versions[0]}",
        "kind": definition.kind,
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": spec,
    }


def owned_by(owner: Object) -> list[Object]:
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}]


def cluster_policy() -> Object:
    required = ("daemonsets", "dcgm", "dcgmExporter", "devicePlugin", "gfd", "nodeStatusExporter", "operator")
    spec: Object = {key: {} for key in (*required, "toolkit")}
    spec["driver"] = {"enabled": True, **_nvidia_driver(names.INITIAL_DRIVER)}
    return manifest(CLUSTER_POLICY, "cluster-policy", spec)


def nvidia_driver(slot: str, version: str = names.INITIAL_DRIVER) -> Object:
    """One of a pair."""
    spec = {"driverType": "gpu", "default": False, "nodeSelector": {SLOT: slot}, **_nvidia_driver(version)}
    return manifest(NVIDIA_DRIVER, slot, spec)


def device_config(dra: bool = False) -> Object:
    cordon = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}
    spec = {
        "selector": {names.AMD_PRESENT: "true"},
        "driver": {
            "enable": True,
            "image": "lab.invalid/amdgpu",
            "version": names.INITIAL_AMD_DRIVER,
            "tolerations": [cordon],
            "upgradePolicy": {"enable": False},
        },
        "devicePlugin": {"enableDevicePlugin": not dra},
        "draDriver": {"enable": dra, "image": "lab.invalid/k8s-gpu-dra-driver:v1.0.1"},
        "metricsExporter": {"enable": True, "image": "lab.invalid/device-metrics-exporter:v1.5.0"},
        "testRunner": {"enable": True},
        "configManager": {"enable": True},
    }
    return manifest(DEVICE_CONFIG, "default", spec, names.AMD_NAMESPACE)


def daemon_set(name: str, namespace: str, labels: dict[str, str], pod: Object) -> Object:
    common = {"priorityClassName": "system-node-critical", "automountServiceAccountToken": False}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": common | pod},
        },
    }


def _nvidia_driver(version: str) -> Object:
    return {
        "repository": "lab.invalid/nvidia",
        "image": "driver",
        "version": version,
        "upgradePolicy": {"autoUpgrade": False},
        "manager": _NO_EVICTION,
    }
