"""The `amd` back end: KMM swaps the driver when the node's version label changes."""

from datetime import datetime, timedelta

from activities.base import now
from activities.claimed import ClaimedNode, Waiting
from activities.drivers.probe import probe_versions
from activities.errors import Failed
from models.cluster.node import Node
from models.node_change import NodeChange
from scheduler.fleet.holders import gpu_holders
from scheduler.operators.amd import AmdBackend
from scheduler.operators.amd_versions import numbers, release_in

_MOST_RESTARTS = 5
_LOOK_EVERY = timedelta(seconds=1)


class AmdDriver:
    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        def module_has_it(node: Node) -> Waiting | None:
            module = _backend(claimed, node).module
            if module and module.version == version:
                return None
            return Waiting(f"the operator has not given its Module version {version}")

        def loaded(node: Node) -> Waiting | None:
            backend = _backend(claimed, node)
            if backend.reported_version() == version:
                return None
            if backend.config and backend.config.version != version:
                raise Failed(f"{backend.config.title} was changed to {backend.config.version} meanwhile")
            worker = backend.worker
            for status in worker.init_statuses + worker.statuses if worker else ():
                if worker and status.restart_count > _MOST_RESTARTS:
                    raise Failed(f"KMM's worker {worker.key} keeps failing; see its log")
            return Waiting(f"KMM has not loaded {version}")

        # A label that is ahead of the Module unloads the driver and loads nothing.
        await claimed.wait(deadline, module_has_it)
        await _await_build(claimed, deadline)
        await _follow_module(claimed)
        await claimed.wait(deadline, loaded)

    async def prepare_reboot(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> bool:
        await _await_build(claimed, deadline)
        await _follow_module(claimed)
        return False

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        backend = _backend(claimed, node)
        if node.token != claimed.claim.token:
            # Still in service, so nothing is on its way to being loaded.
            return list(filter(None, [backend.reported_version()]))
        driverless = node.changed and backend.reported_version() is None
        if driverless and not gpu_holders(backend.snapshot, backend.policy, node.name):
            # A power cycle comes unprepared.
            await _follow_module(claimed)

        def reported(node: Node) -> str | Waiting:
            version = _backend(claimed, node).reported_version()
            return version or Waiting("KMM has not loaded the driver since the node booted")

        release = await claimed.wait(deadline, reported)
        modules = await probe_versions(claimed, await claimed.current(), deadline)
        # KMM knows only that modprobe succeeded, as it does when another amdgpu is loaded already.
        if "in-tree" in modules:
            return ["in-tree"]
        for module in modules:
            if (actual := release_in(module)) and numbers(actual) != numbers(release):
                return [module, actual]
        return [release]


def _backend(claimed: ClaimedNode, node: Node) -> AmdBackend:
    return AmdBackend(claimed.cluster.snapshot, claimed.cluster.policy, node)


async def _await_build(claimed: ClaimedNode, deadline: datetime) -> None:
    """The build may run on any node, so no change to this one tells of its end."""
    with claimed.cluster.cache.subscribe(claimed.name) as changes:
        while True:
            backend = _backend(claimed, await claimed.current())
            if not (backend.module and (build := backend.awaited_build(backend.module.version))):
                return
            if objection := next(backend.reboot_objections(), None):
                raise Failed(str(objection))
            if now() >= deadline:
                raise Failed(f"timed out: {build}")
            await claimed.show(build)
            await changes.wait(now() + _LOOK_EVERY)


async def _follow_module(claimed: ClaimedNode) -> None:
    """After a reboot, KMM loads only the Module's version, and only where the label names it.

    The label is overwritten. Were it removed first, the operator would put it back at a moment of its own.
    """

    def decide(node: Node) -> NodeChange | None:
        backend = _backend(claimed, node)
        module = backend.module
        return NodeChange({backend.version_label: module.version}) if module and module.version else None

    await claimed.change(decide)
