"""Runs the operators' controllers, for as long as any machine is theirs."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from lab import names
from lab.api import NODES, Object, path_of
from lab.objects import is_driver_pod, labels
from lab.operators import amd, nvidia, nvidia_owners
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
        self._changed, self._prompted = asyncio.Event(), asyncio.Event()
        self._driver_pods: set[str] = set()
        self._of_real_operators: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []

    def set_running(self, running: bool) -> None:
        if running and not self._tasks:
            self._tasks += map(asyncio.create_task, (self._reconcile(), self._assign_owners()))
            for kind in (CLUSTER_POLICY, NVIDIA_DRIVER, DEVICE_CONFIG, MODULE):
                path = f"/apis/{kind.group}/{kind.versions[0]}/{kind.plural}"
                self._tasks.append(
                    asyncio.create_task(Watch(self._api, path, partial(self._see, kind.kind)).run())
                )
        elif not running:
            while self._tasks:
                self._tasks.pop().cancel()
            self.objects.clear()

    def on_node(self, node: Object, gone: bool) -> None:
        uid, present = node["metadata"]["uid"], labels(node)
        if gone:
            self._of_real_operators.discard(uid)
        elif names.REAL_OPERATOR in present:
            self._of_real_operators.add(uid)
        if self._tasks and present.get(names.OPERATOR) == "nvidia" and names.REAL_OPERATOR not in present:
            self._keep("Node", node, gone)
            if self.objects["NVIDIADriver"]:
                self._changed.set()

    def on_pod(self, pod: Object, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        if gone:
            self._driver_pods.discard(uid)
        elif is_driver_pod(pod) and uid not in self._driver_pods:
            self._driver_pods.add(uid)
            self._prompted.set()

    def _see(self, kind: str, item: Object, gone: bool) -> None:
        self._keep(kind, item, gone)
        self._changed.set()
        self._wake_machines()

    def _keep(self, kind: str, item: Object, gone: bool) -> None:
        before = self.objects[kind].pop(item["metadata"]["uid"], None)
        if not gone:
            self.objects[kind][item["metadata"]["uid"]] = item
        if nvidia_owners.prompts(self.objects, kind, before, None if gone else item):
            self._prompted.set()

    async def _assign_owners(self) -> None:
        while await self._prompted.wait():
            self._prompted.clear()
            try:
                for node, owner in nvidia_owners.reassignments(self.objects).items():
                    await self._api.merge(f"{NODES}/{node}", {"metadata": {"labels": {nvidia.OWNER: owner}}})
            except API_FAILURES as error:
                log.warning("NVIDIA's operator will try again: %s", error)
                self._prompted.set()
                await asyncio.sleep(_LAG_SECONDS)
            except (KeyError, TypeError, AttributeError):
                log.exception("NVIDIA's operator cannot read its object")

    async def _reconcile(self) -> None:
        applied: dict[str, Object] = {}
        while True:
            await self._changed.wait()
            await asyncio.sleep(_LAG_SECONDS if applied else 0.02)
            self._changed.clear()
            if self._of_real_operators:
                continue
            try:
                wanted = {
                    path_of(each): each
                    for each in (*nvidia.desired(self.objects), *amd.desired(self.objects))
                }
                for path in applied.keys() - wanted.keys():
                    await self._api.delete(path, nvidia.deletion(self.objects, applied[path]))
                await asyncio.gather(
                    *(self._write(each) for path, each in wanted.items() if applied.get(path) != each)
                )
                applied = wanted
            except API_FAILURES as error:
                log.warning("an operator will try again: %s", error)
                self._changed.set()
                await asyncio.sleep(_LAG_SECONDS)
            except (KeyError, TypeError, AttributeError):
                log.exception("an operator cannot read its object")

    async def _write(self, manifest: Object) -> None:
        of_a_driver = labels(manifest).get(names.COMPONENT) == "nvidia-driver"
        await (self._api.put if of_a_driver else self._api.apply)(manifest)
