"""Runs the operators' controllers, for as long as any machine is theirs."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from lab.api import Object, path_of
from lab.operators import amd, nvidia
from lab.operators.agent import Agent, Objects
from lab.operators.amd_node import AmdAgent
from lab.operators.manifests import CLUSTER_POLICY, DEVICE_CONFIG, MODULE, NVIDIA_DRIVER
from lab.operators.nvidia_node import NvidiaAgent
from lab.simulator.client import API_FAILURES, AsyncApi
from lab.simulator.watch import Watch

log = logging.getLogger(__name__)

AGENTS: dict[str | None, type[Agent]] = {"nvidia": NvidiaAgent, "amd": AmdAgent}

# Long enough to catch out whoever acts on a node before the operator has seen the new version.
_LAG_SECONDS = 0.3


class Controllers:
    def __init__(self, api: AsyncApi, wake_machines: Callable[[], None]) -> None:
        self.objects: Objects = defaultdict(dict)
        self._api, self._wake_machines = api, wake_machines
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    def set_running(self, running: bool) -> None:
        if running and not self._tasks:
            self._tasks.append(asyncio.create_task(self._reconcile()))
            for kind in (CLUSTER_POLICY, NVIDIA_DRIVER, DEVICE_CONFIG, MODULE):
                path = f"/apis/{kind.group}/{kind.versions[0]}/{kind.plural}"
                self._tasks.append(
                    asyncio.create_task(Watch(self._api, path, partial(self._see, kind.kind)).run())
                )
        elif not running:
            while self._tasks:
                self._tasks.pop().cancel()
            self.objects.clear()

    def _see(self, kind: str, item: Object, gone: bool) -> None:
        if gone:
            self.objects[kind].pop(item["metadata"]["uid"], None)
        else:
            self.objects[kind][item["metadata"]["uid"]] = item
        self._changed.set()
        self._wake_machines()

    async def _reconcile(self) -> None:
        applied: dict[str, Object] = {}
        while True:
            await self._changed.wait()
            await asyncio.sleep(_LAG_SECONDS if applied else 0.02)
            self._changed.clear()
            try:
                wanted = {
                    path_of(each): each
                    for each in (*nvidia.desired(self.objects), *amd.desired(self.objects))
                }
                for path in applied.keys() - wanted.keys():
                    await self._api.delete(path, {})
                await asyncio.gather(
                    *(self._api.apply(each) for path, each in wanted.items() if applied.get(path) != each)
                )
                applied = wanted
            except API_FAILURES as error:
                log.warning("an operator will try again: %s", error)
                self._changed.set()
                await asyncio.sleep(_LAG_SECONDS)
            except (KeyError, TypeError, AttributeError):
                log.exception("an operator cannot read its object")
