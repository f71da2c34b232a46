"""The `host` back end: the driver is a set of the host's own packages."""

import asyncio
from datetime import datetime, timedelta
from itertools import count

from activities.base import now
from activities.claimed import ClaimedNode
from activities.errors import Failed
from activities.host.task import HostTask, script
from models.cluster.node import Node
from scheduler.gpus import vendor_of

_INSTALLERS = {"nvidia": "install-nvidia", "amd": "install-amdgpu"}


class HostDriver:
    rolls_back_one_node = True

    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        vendor = vendor_of(claimed.cluster.snapshot, node)
        if vendor is None:
            raise Failed("neither resources nor labels tell whose GPUs the node has")
        command = claimed.cluster.policy.driver.installers.get(vendor) or script(_INSTALLERS[vendor])
        identity = (claimed.claim.token, version)
        await HostTask(claimed, "install", node.boot_id, command, identity, args=[version]).run(deadline)

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        # After a boot, the module and the fabric manager can take minutes to come up.
        for attempt in count():
            probe = HostTask(claimed, "probe", node.boot_id, script("probe"), (claimed.claim.token, attempt))
            started = now()
            try:
                report = await probe.run(deadline)
                break
            except Failed:
                retry_at = started + timedelta(seconds=min(2**attempt, 120))
                if retry_at + timedelta(seconds=2) >= deadline:
                    raise
                await asyncio.sleep((retry_at - now()).total_seconds())
                node = await claimed.current()
        pairs = (line.partition("=") for line in report.splitlines())
        return [value.strip() for key, _, value in pairs if key == "version"]
