"""The `host` back end: the driver is a set of the host's own packages."""

from collections.abc import Sequence
from datetime import datetime

from activities.claimed import ClaimedNode
from activities.drivers.probe import probe_versions
from activities.errors import Failed
from activities.host.detached import detached, run_to_its_end
from activities.host.task import HostTask, script
from models.cluster.node import Node
from models.cluster.quantity import quantity
from scheduler.fleet.gpus import vendor_of

_INSTALLERS = {"nvidia": "install-nvidia", "amd": "install-amdgpu"}


class HostDriver:
    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        command, _ = _installer(claimed, node)
        await run_to_its_end(detached(claimed, "install", node, command, version), deadline)

    async def prepare_reboot(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> bool:
        return False

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        return await probe_versions(claimed, node, deadline)


def preparation(claimed: ClaimedNode, node: Node, version: str) -> HostTask:
    """The task that checks the disk and downloads the packages. A site's own installer is only looked for."""
    command, ours = _installer(claimed, node)
    return detached(claimed, "prepare", node, checked(claimed, command, download=ours), version)


def checked(claimed: ClaimedNode, command: Sequence[str], *, download: bool) -> list[str]:
    kibibytes = int((quantity(claimed.cluster.policy.driver.min_free_disk) or 0) // 1024)
    return [*script("prepare"), str(kibibytes), "download" if download else "check", *command]


def _installer(claimed: ClaimedNode, node: Node) -> tuple[Sequence[str], bool]:
    """The command, and whether it is one of our scripts."""
    vendor = vendor_of(claimed.cluster.snapshot, node)
    if vendor is None:
        raise Failed("neither resources nor labels tell whose GPUs the node has")
    own = claimed.cluster.policy.driver.installers.get(vendor)
    return own or script(_INSTALLERS[vendor]), not own
