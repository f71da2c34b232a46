"""Runs NVIDIA's or AMD's unmodified operator against a lab of its own. Neither listens on any port."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from lab import cluster, crds, credentials, names
from lab.api import Object, path_of
from lab.directory import write_private
from lab.operators import manifests
from tests.harness.fixture import LabFixture
from tests.harness.reset import empty_ledger

RELEASE = "gpu-operator"
DEFAULT_DIGEST = f"sha256:{'0a' * 32}"

_NAMESPACES = {"nvidia": names.OPERAND_NAMESPACE, "amd": names.AMD_NAMESPACE}
_CHARTS = {"nvidia": "deployments/gpu-operator", "amd": "helm-charts-k8s"}
# The operator runs as a process, so the pod that its chart makes for it must stay unscheduled.
_NOWHERE = {"nodeSelector": {names.POOL: "none"}}
# Each reads a fixed path of its image. It sees `$1` at `$2` in a mount namespace of its own.
_WITH_FOLDER = 'exec 3<"$0" && mount --bind "$1" "$2" && shift 2 && exec /proc/self/fd/3 "$@"'


def _settings(vendor: str) -> list[str | None]:
    setting = f"GPUREFIT_TEST_{vendor.upper()}_OPERATOR"
    return [os.environ.get(setting), os.environ.get(f"{setting}_SOURCE")]


def is_named(vendor: str) -> bool:
    return any(_settings(vendor))


def only_real(vendor: str) -> pytest.MarkDecorator:
    reason = f"the stand-in cannot do this; set GPUREFIT_TEST_{vendor.upper()}_OPERATOR"
    return pytest.mark.skipif(not is_named(vendor), reason=reason)


@contextmanager
def lab_with(
    folder: Path, nodes: int, worker: bool, dra: bool, backend: str, stock: bool = False
) -> Iterator[LabFixture]:
    """The operator is installed by Helm, with the settings of its stand-in, or with its `stock` ones."""
    binary, source = _settings(backend)
    if not (binary and source):
        pytest.fail(f"set both GPUREFIT_TEST_{backend.upper()}_OPERATOR and its _SOURCE, or neither")
    with LabFixture.start(folder / "lab", nodes=0, worker=False) as lab:
        lab.backend = backend
        empty_ledger(lab)
        for name in (names.DEVICE_PLUGIN, names.EXPORTER):
            lab.api.delete(path_of(cluster.operand_manifest(name)))
        for name in (lab.namespace, _NAMESPACES[backend]):
            lab.create_namespace(name)
        _copy_chart(Path(source) / _CHARTS[backend], lab.directory.root / "chart")
        values = folder / "values.json"
        values.write_text(
            json.dumps(_nvidia_values(stock) if backend == "nvidia" else _amd_values(stock, dra))
        )
        if backend == "amd":
            # KMM is simulated, so only its kinds are installed.
            lab.kubectl("create", "-f", lab.directory.root / "chart/charts/kmm/crds")
        helm(lab, "install", "-f", values)
        crds.install(lab.api, *manifests.DEFINITIONS)
        for index in range(nodes):
            lab.create(cluster.node_manifest(index, backend=backend, labels={names.REAL_OPERATOR: "true"}))
        _start(lab, Path(binary).absolute(), Path(source), folder / "image")
        lab.wait_for_fleet()
        if worker:
            lab.start_worker()
        yield lab


def helm(lab: LabFixture, verb: str, *arguments: object, check: bool = True):
    """Installs or upgrades the operator's release. Its hooks are pods, which no simulated node would run."""
    root = lab.directory.root
    homes = {f"HELM_{each}_HOME": str(root / "helm") for each in ("CACHE", "CONFIG", "DATA")}
    where = [RELEASE, root / "chart", "-n", _NAMESPACES[lab.backend], "--no-hooks"]
    return lab.helm(verb, *where, *arguments, check=check, env=homes)


def advised_values(text: str) -> list[str]:
    """The options for Helm that gpurefit has printed."""
    return [f"--set-json={shlex.split(each)[0]}" for each in re.findall(r"--set-json (\S+) too", text)]


def _copy_chart(source: Path, copy: Path) -> None:
    """Helm demands every dependency, even one that is switched off and would have to be downloaded."""
    shutil.copytree(source, copy)
    chart = yaml.safe_load((copy / "Chart.yaml").read_text())
    chart["dependencies"] = [each for each in chart["dependencies"] if any(copy.glob(f"*/{each['name']}*"))]
    (copy / "Chart.yaml").write_text(yaml.safe_dump(chart))


def _nvidia_values(stock: bool) -> Object:
    driver = manifests.cluster_policy()["spec"]["driver"]
    return {
        "driver": {"version": driver["version"]} if stock else driver,
        "nfd": {"enabled": False},
        "operator": _NOWHERE,
    }


def _amd_values(stock: bool, dra: bool) -> Object:
    spec = manifests.device_config(dra)["spec"]
    if stock:
        del spec["driver"]["tolerations"], spec["driver"]["upgradePolicy"]
    return {
        "deviceConfig": {"spec": spec},
        # Otherwise the chart leaves its DeviceConfig alone after the installation.
        "crds": {"defaultCR": {"upgrade": True}},
        "node-feature-discovery": {"enabled": False},
        "installdefaultNFDRule": False,
        "kmm": {"enabled": False, "watch": True},
        "remediation": {"enabled": False},
        "controllerManager": _NOWHERE,
    }


def _start(lab: LabFixture, binary: Path, source: Path, image: Path) -> None:
    """It gets the service account and the environment of the Deployment in its chart."""
    namespace = _NAMESPACES[lab.backend]
    (deployment,) = lab.api.items(f"/apis/apps/v1/namespaces/{namespace}/deployments")
    pod = deployment["spec"]["template"]["spec"]
    token = lab.kubectl("-n", namespace, "create", "token", pod["serviceAccountName"]).stdout.strip()
    kubeconfig = lab.directory.root / "operator.kubeconfig"
    credentials.write_kubeconfig(kubeconfig, lab.directory, token)
    environment = {each["name"]: each.get("value", "") for each in pod["containers"][0]["env"]}
    environment |= {
        "OPERATOR_NAMESPACE": namespace,
        "KUBECONFIG": str(kubeconfig),
        "PATH": os.environ["PATH"],
    }
    if lab.backend == "nvidia":
        shutil.copytree(source / "assets", image / "gpu-operator")
        shutil.copytree(source / "manifests", image / "gpu-operator/manifests")
        # OpenShift's bundle names the driver this way, for a ClusterPolicy that names none.
        environment["DRIVER_IMAGE"] = f"lab.invalid/nvidia/driver@{DEFAULT_DIGEST}"
        arguments = ["/opt", "--metrics-bind-address=0", "--health-probe-bind-address=0"]
    else:
        account = image / "secrets/kubernetes.io/serviceaccount"
        account.mkdir(parents=True)
        write_private(account / "token", token)
        shutil.copy(lab.directory.certificate, account / "ca.crt")
        port = str(lab.description.ports.api_server)
        environment |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
        configuration = lab.directory.root / "operator.json"
        configuration.write_text(json.dumps({"healthProbeBindAddress": "0", "metricsBindAddress": "0"}))
        arguments = ["/var/run", f"--config={configuration}"]
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", _WITH_FOLDER]
    lab.processes.start("operator", [*private, str(binary), str(image), *arguments], environment)
