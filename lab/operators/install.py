"""Puts a stand-in operator into a lab. Its controllers start with the first node labelled `lab/operator`."""

from lab import crds, names
from lab.api import Api, Object, path_of
from lab.cluster import create_namespace, device_class, operand_manifest
from lab.operators import manifests


def install_operator(api: Api, operator: str, dra: bool = False) -> None:
    crds.install(api, *manifests.DEFINITIONS)
    create_namespace(api, names.OPERAND_NAMESPACE if operator == "nvidia" else names.AMD_NAMESPACE)
    for manifest in operator_manifests(operator, dra):
        api.apply(manifest)
    if not dra:
        api.delete(path_of(device_class("amd")))


def operator_manifests(operator: str, dra: bool) -> list[Object]:
    if operator == "amd":
        return [manifests.device_config(dra), *([device_class("amd")] if dra else [])]
    unused = names.DEVICE_PLUGIN if dra else names.DRA_PLUGIN
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
    operands = (_nvidia_operand(name) for name in names.NVIDIA_OPERANDS if name != unused)
    return [manifests.cluster_policy(), runtime | {"handler": "nvidia"}, *operands]


def _nvidia_operand(name: str) -> Object:
    built = operand_manifest(name, manifests.DEPLOY + names.NVIDIA_OPERANDS[name])
    pod = built["spec"]["template"]["spec"]
    if name not in (names.TOOLKIT, names.DRA_PLUGIN):
        pod["runtimeClassName"] = "nvidia"
    if name == names.MPS_DAEMON:
        pod["nodeSelector"]["nvidia.com/mps.capable"] = "true"
    return built
