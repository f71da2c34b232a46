"""AMD's operator: a KMM Module and the operands' DaemonSets for each DeviceConfig."""

from collections.abc import Iterator

from lab import names
from lab.api import Object
from lab.operators.agent import Objects
from lab.operators.manifests import MODULE, daemon_set, manifest, owned_by

KERNEL = "6.8.0-generic"
MODPROBE = {"moduleName": "amdgpu"}

_PARTITIONING = {"key": "amd-dcm", "operator": "Equal", "value": "up"}
_UNHEALTHY = {"key": "amd-gpu-unhealthy", "operator": "Exists", "effect": "NoSchedule"}
_UPGRADING = {"key": "amd-gpu-driver-upgrade", "operator": "Equal", "value": "true", "effect": "NoSchedule"}
# Name, section of the spec, its switch, whether that is on by default, and its tolerations.
_OPERANDS: tuple[tuple[str, str, str, bool, list[Object]], ...] = (
    ("device-plugin", "devicePlugin", "enableDevicePlugin", True, []),
    ("node-labeller", "devicePlugin", "enableNodeLabeller", True, []),
    ("dra-driver", "draDriver", "enable", False, []),
    ("metrics-exporter", "metricsExporter", "enable", False, [_UNHEALTHY]),
    ("test-runner", "testRunner", "enable", False, []),
    ("device-config-manager", "configManager", "enable", False, [_PARTITIONING | {"effect": "NoExecute"}]),
)


def version_label(module: Object) -> str:
    return "kmm.node.kubernetes.io/version-module.{namespace}.{name}".format(**module["metadata"])


def ready_label(module: Object) -> str:
    return "kmm.node.kubernetes.io/{namespace}.{name}.ready".format(**module["metadata"])


def desired(objects: Objects) -> Iterator[Object]:
    for config in objects["DeviceConfig"].values():
        for each in (_module(config), *_operands(config)):
            each["metadata"]["ownerReferences"] = owned_by(config)
            yield each


def _module(config: Object) -> Object:
    driver = config["spec"]["driver"]
    image = f"{driver['image']}:ubuntu-24.04-${{KERNEL_FULL_VERSION}}-{driver['version']}"
    container = {
        "version": driver["version"],
        "modprobe": MODPROBE,
        "kernelMappings": [{"literal": KERNEL, "containerImage": image}],
    }
    spec = {
        "selector": config["spec"]["selector"],
        "moduleLoader": {"container": container},
        "tolerations": [*driver.get("tolerations", []), _UPGRADING, _PARTITIONING, _UNHEALTHY],
    }
    return manifest(MODULE, config["metadata"]["name"], spec, config["metadata"]["namespace"])


def _operands(config: Object) -> Iterator[Object]:
    for name, section, switch, default, tolerations in _OPERANDS:
        settings = config["spec"].get(section, {})
        if settings.get(switch, default):
            loaded = {} if name == "node-labeller" else {ready_label(config): ""}
            pod = {
                "nodeSelector": config["spec"]["selector"] | loaded,
                "tolerations": tolerations,
                "containers": [{"name": name, "image": settings.get("image", f"lab.invalid/{name}")}],
            }
            full_name = f"{config['metadata']['name']}-{name}"
            marks = {"daemonset-name": config["metadata"]["name"], names.OPERAND: names.AMD_OPERANDS[name]}
            yield daemon_set(full_name, config["metadata"]["namespace"], marks, pod)
