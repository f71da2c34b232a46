"""Reads nodes, and patches them on condition that they have not changed since the decision."""

import asyncio
from collections.abc import Callable
from functools import partial

from kube import paths
from kube.api import Api, Json, KubeError
from kube.cache import Cache
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.node_change import NodeChange

_FEW_PODS = 1000
_INDEX_IS_BEHIND = 504


class NodeStore:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        amend: Callable[[Node, NodeChange], NodeChange] = lambda _, change: change,
    ) -> None:
        """`amend` may add to each change that is about to be written."""
        self._api, self._cache, self._amend = api, cache, amend
        self._reading_every_pod = asyncio.Lock()

    async def fetch(self, name: str) -> Node | None:
        raw = await self._api.get(paths.node(name), Node)
        return self._remember(raw) if raw else None

    async def fetch_pods(self, name: str, *, cordoned: Node | None = None) -> list[Pod]:
        """With the node as it was once cordoned, any answer from after that moment will do.

        The API server then answers from its index. Otherwise it may read every pod in etcd, and forty such
        reads at once can exhaust its memory.
        """
        listed = partial(self._api.get, paths.ALL_PODS, Pod, fieldSelector=f"spec.nodeName={name}")
        seen, needed = self._cache.version_of(Pod), int(cordoned.resource_version) if cordoned else 0
        # The index may take a second to learn that no pod has changed. A few pods are read sooner than that.
        if cordoned and (seen >= needed or len(self._cache.snapshot.all(Pod)) > _FEW_PODS):
            try:
                since = str(max(seen, needed))
                return _pods(await listed(resourceVersion=since, resourceVersionMatch="NotOlderThan"))
            except KubeError as error:
                if error.status != _INDEX_IS_BEHIND:
                    raise
        async with self._reading_every_pod:
            return _pods(await listed())

    async def change(self, node: Node | None, decide: Callable[[Node], NodeChange | None]) -> Node | None:
        """Returns the node afterwards, or None if it is gone. A conflict repeats the decision."""
        while node:
            change = decide(node)
            news = change and (change.patch_for(node) or change.command or change.step_of)
            patch = self._amend(node, change).patch_for(node) if change and news else None
            if patch is None:
                return node
            try:
                return self._remember(await self._api.patch(paths.node(node.name), patch, Node))
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
            node = await self.fetch(node.name)
        return None

    def _remember(self, raw: Json) -> Node:
        node = Node.read(raw)
        self._cache.refresh(node)
        return node


def _pods(listed: Json | None) -> list[Pod]:
    assert listed is not None
    return [Pod.read(raw) for raw in listed["items"]]
