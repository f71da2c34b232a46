"""Starts a lab and the guest, and makes the guest that lab's only node."""

import base64
import contextlib
import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

from lab import cluster, names
from lab.api import NODES, Object, path_of
from lab.credentials import SERVICE_ADDRESS
from tests.harness.fixture import LabFixture
from tests.vm.node.cache import require_tools
from tests.vm.node.disks import disks
from tests.vm.node.images import small_images
from tests.vm.node.kernels import disks_with_grub, from_debian
from tests.vm.node.machine import Machine
from tests.vm.node.mirror import Mirror
from tests.vm.node.real_node import MODULES, NAME, RealNode
from tests.vm.node.repositories import repositories
from tests.vm.node.witness import Witness

TEMPORAL_PORT = 7233

_FILES = Path(__file__).with_name("joined")
_PRESENT = {"nvidia": names.GPU_PRESENT, "amd": names.AMD_PRESENT}


@contextlib.contextmanager
def real_node(folder: Path, vendor: str = "nvidia", *, grub: bool = False) -> Iterator[RealNode]:
    """Builds whatever is not cached yet."""
    require_tools()
    with (
        Mirror(repositories()) as mirror,
        LabFixture.start(folder / "lab", nodes=0, worker=False) as lab,
    ):
        ports = lab.description.ports
        forwarded = {80: mirror.server_port, 443: ports.api_server, TEMPORAL_PORT: ports.temporal}
        if grub:
            mirror.debian = from_debian()
        with Machine(folder, disks_with_grub() if grub else disks(), forwarded, MODULES[vendor]) as machine:
            node = RealNode(lab, machine, mirror, vendor)
            try:
                _prepare_lab(node)
                _start_kubelet(node)
                yield node
            finally:
                node.save_logs()


def _prepare_lab(node: RealNode) -> None:
    lab, images = node.lab, small_images()
    node.mirror.images = images | {"workload": images["pause"]}
    lab.backend = "amd" if node.vendor == "amd" else "host"
    node.set_policy()
    lab.create_namespace(lab.namespace)
    for operand in (names.EXPORTER, names.DEVICE_PLUGIN):
        lab.api.delete(path_of(cluster.operand_manifest(operand)))
    lab.api.apply(_device_plugin(node.vendor))
    metadata = {"name": NAME, "labels": {_PRESENT[node.vendor]: "true"}}
    # The API server reaches the kubelet at its node's address, so that is loopback from the start.
    status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    lab.api.create(NODES, {"metadata": metadata, "status": status})
    node.mirror.on_testimony = Witness(lab, NAME).hear
    lab.start_worker()


def _start_kubelet(node: RealNode) -> None:
    node.machine.wait_for_boot()
    node.sh(f"echo {_settings(node)} | base64 -d | tar -xzmC /")
    node.refresh_initramfs(node.machine.has_grub)
    if node.vendor == "amd":
        node.sh("systemctl --no-reload disable nvidia-fabricmanager nvidia-imex")
    node.sh("systemctl enable --now kubelet pod-network")
    node.until_in_service()


def _device_plugin(vendor: str) -> Object:
    name = names.DEVICE_PLUGIN if vendor == "nvidia" else "amdgpu-device-plugin"
    manifest = cluster.operand_manifest(name, _PRESENT[vendor])
    program = ["/usr/local/bin/device-plugin", names.RESOURCES[vendor], MODULES[vendor]]
    container = {
        "name": "plugin",
        "image": "lab.invalid/pause:1",
        "command": ["chroot", "/host", *program],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    volumes = [{"name": "host", "hostPath": {"path": "/"}}]
    pod = manifest["spec"]["template"]["spec"]
    pod |= {"containers": [container], "volumes": volumes, "hostNetwork": True}
    return manifest


def _settings(node: RealNode) -> str:
    """The files that make the guest a node of this lab, as an archive in base64."""
    files = {str(path.relative_to(_FILES)): path.read_text() for path in _FILES.rglob("*") if path.is_file()}
    kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    files["etc/kubernetes/kubelet.d/port.conf"] = json.dumps(kubelet | {"port": node.machine.kubelet_port})
    kubeconfig = (node.lab.directory.state / "kubeconfig").read_text()
    server = f"127.0.0.1:{node.lab.description.ports.api_server}"
    files["etc/kubernetes/kubeconfig"] = kubeconfig.replace(server, SERVICE_ADDRESS)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755 if text.startswith("#!") else 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
    return base64.b64encode(packed.getvalue()).decode()
