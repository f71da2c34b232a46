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
    operands = (names.VALIDATOR, names.EXPORTER, names.DRA_PLUGIN if dra else names.DEVICE_PLUGIN)
    return [
        manifests.cluster_policy(),
        *(operand_manifest(name, manifests.DEPLOY + names.NVIDIA_OPERANDS[name]) for name in operands),
    ]
