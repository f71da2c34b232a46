"""What the lab puts into an empty cluster: the engine's account and policy, GPU operands and nodes."""

import os
import subprocess
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from lab import names
from lab.api import NODES, Api, Object, path_of
from lab.binaries import lab_programs
from lab.control_plane import MANIFESTS
from lab.errors import LabError

CHART = Path(__file__).parent.parent / "charts" / "gpurefit"

_NODES_PER_RACK = 4
_ZONES = "abc"


def device_class(vendor: str) -> Object:
    driver = names.DRA_DRIVERS[vendor]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": driver},
        "spec": {
            "selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}],
            "extendedResourceName": names.RESOURCES[vendor],
        },
    }


def lab_policy(backend: str = "host") -> str:
    """Its benchmarks ask for the kind of GPU that the lab has."""
    return (MANIFESTS / "policy.yaml").read_text().replace(names.GPU, names.RESOURCES.get(backend, names.GPU))


def create_namespace(api: Api, name: str) -> None:
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    # Pods are refused until this account exists; do not wait for its controller.
    api.apply(_in_namespace(name, "ServiceAccount", "default"))


def engine_account() -> list[Object]:
    """The chart's service account and roles, with the rights of every mode: a lab's policy keeps changing."""
    return _rendered("account", "rbac")


def install_engine_kinds(api: Api) -> None:
    """With the marks that let a `helm install` in the lab adopt them."""
    for manifest in _rendered("crds"):
        release = {
            "meta.helm.sh/release-name": "gpurefit",
            "meta.helm.sh/release-namespace": names.ENGINE_NAMESPACE,
        }
        manifest["metadata"]["annotations"] |= release
        manifest["metadata"]["labels"] = {names.MANAGED_BY: "Helm"}
        api.apply(manifest)
    while api.find(names.ROLLOUTS) is None or api.find(names.OPERATIONS) is None:
        time.sleep(0.05)


def _rendered(*templates: str) -> list[Object]:
    command = [str(lab_programs()["helm"]), "template", "gpurefit", str(CHART)]
    command += ["--namespace", names.ENGINE_NAMESPACE, "--kubeconfig", os.devnull]
    command += ["--set", "rbac.alwaysEnforce=true,temporal.address=lab.invalid:7233"]
    command += [f"--show-only=templates/{each}.yaml" for each in templates]
    rendered = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if rendered.returncode:
        raise LabError(f"helm could not render {CHART}: {' '.join(rendered.stderr.split())}")
    return [manifest for manifest in yaml.safe_load_all(rendered.stdout) if manifest]


def install_engine_account(api: Api, planted_secret: str) -> str:
    """Returns the account's bearer token."""
    create_namespace(api, names.ENGINE_NAMESPACE)
    for manifest in engine_account():
        api.apply(manifest)
    secret = _in_namespace(names.ENGINE_NAMESPACE, "Secret", "lab-planted")
    api.apply(secret | {"stringData": {"password": planted_secret}})
    return engine_token(api)


def engine_token(api: Api) -> str:
    account = path_of(_in_namespace(names.ENGINE_NAMESPACE, "ServiceAccount", "gpurefit"))
    granted = api.create(f"{account}/token", {"spec": {"expirationSeconds": 365 * 24 * 3600}})
    return str(granted["status"]["token"])


def write_policy(api: Api, text: str) -> None:
    api.apply(
        _in_namespace(names.ENGINE_NAMESPACE, "ConfigMap", names.POLICY) | {"data": {"policy.yaml": text}}
    )


def install_operands(api: Api, dra: bool) -> None:
    create_namespace(api, names.OPERAND_NAMESPACE)
    api.apply(operand_manifest(names.EXPORTER))
    if dra:
        api.delete(path_of(operand_manifest(names.DEVICE_PLUGIN)))
        api.apply(device_class("nvidia"))
        api.apply(operand_manifest(names.DRA_PLUGIN))
    else:
        api.delete(path_of(operand_manifest(names.DRA_PLUGIN)))
        api.delete(path_of(device_class("nvidia")))
        api.apply(operand_manifest(names.DEVICE_PLUGIN))


def create_nodes(api: Api, count: int, backend: str = "host") -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: api.create(NODES, node_manifest(index, backend=backend)), range(count)))


def node_manifest(
    index: int,
    *,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    driver: str = names.INITIAL_DRIVER,
    backend: str = "host",
    gpus: int = names.GPUS_PER_NODE,
) -> Object:
    """A node as it registers. Its simulated kubelet adds the status and the discovered labels."""
    rack = index // _NODES_PER_RACK
    placement = {
        names.POOL: "gpu" if gpus else "cpu",
        names.RACK: f"rack-{rack:03d}",
        "topology.kubernetes.io/zone": f"zone-{_ZONES[rack % len(_ZONES)]}",
    }
    if backend != "host" and gpus:
        placement[names.OPERATOR] = backend
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name or f"gpu-{index:04d}",
            "labels": placement | dict(labels or {}),
            "annotations": {names.LOADED_VERSION: driver, names.GPU_COUNT: str(gpus)},
        },
    }


def _in_namespace(namespace: str, kind: str, name: str) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def operand_manifest(name: str, node_label: str = names.GPU_PRESENT) -> Object:
    pod = {
        "nodeSelector": {node_label: "true"},
        "priorityClassName": "system-node-critical",
        "automountServiceAccountToken": False,
        "tolerations": [{"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [{"name": "operand", "image": f"lab.invalid/{name}"}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": names.OPERAND_NAMESPACE, "labels": {"app": name}},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }
