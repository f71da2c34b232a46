"""Reads nodes, and patches them on condition that they have not changed since the decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kube import paths
from kube.api import Api, Json, KubeError
from kube.cache import Cache
from models import keys
from models.cluster.node import Node, Taint
from models.cluster.pod import Pod

# The node controller would make it follow the cordon, in a write of its own that collides with our next.
_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True)
class NodeChange:
    """None removes a label, an annotation or a taint."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    taints: Mapping[str, Taint | None] = field(default_factory=dict)
    unschedulable: bool | None = None

    def patch_for(self, node: Node) -> Json | None:
        labels = {key: value for key, value in self.labels.items() if node.labels.get(key) != value}
        notes = {key: value for key, value in self.annotations.items() if node.annotations.get(key) != value}
        if keys.FORMAT not in node.annotations and any(
            key.startswith("gpurefit/") and notes[key] for key in notes
        ):
            notes[keys.FORMAT] = keys.FORMAT_VERSION
        spec: Json = {}
        wanted = dict(self.taints)
        if self.unschedulable not in (None, node.unschedulable):
            spec["unschedulable"] = self.unschedulable or None
            wanted[_CORDON.key] = _CORDON if self.unschedulable else None
        taints = [taint for taint in node.taints if taint.key not in wanted]
        taints += filter(None, wanted.values())
        if set(taints) != set(node.taints):
            spec["taints"] = [taint.model_dump(by_alias=True, exclude_none=True) for taint in taints]
        if not (labels or notes or spec):
            return None
        metadata = {"resourceVersion": node.resource_version, "labels": labels, "annotations": notes}
        return {"metadata": metadata, "spec": spec}


class NodeStore:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def fetch(self, name: str) -> Node | None:
        raw = await self._api.get(paths.node(name))
        return self._remember(raw) if raw else None

    async def fetch_pods(self, name: str, *, cordoned: Node | None = None) -> list[Pod]:
        """With the node as it was once cordoned, any answer from after that moment will do.

        The API server then answers from its index, where it would otherwise read every pod in etcd.
        """
        query, seen = {"fieldSelector": f"spec.nodeName={name}"}, self._cache.version_of(Pod)
        if cordoned and seen >= int(cordoned.resource_version):
            query |= {"resourceVersion": str(seen), "resourceVersionMatch": "NotOlderThan"}
        listed = await self._api.get(paths.ALL_PODS, **query)
        assert listed is not None
        return [Pod.model_validate(raw) for raw in listed["items"]]

    async def change(self, node: Node | None, decide: Callable[[Node], NodeChange | None]) -> Node | None:
        """Returns the node afterwards, or None if it is gone. A conflict repeats the decision."""
        while node:
            change = decide(node)
            patch = change.patch_for(node) if change else None
            if patch is None:
                return node
            try:
                return self._remember(await self._api.patch(paths.node(node.name), patch))
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
            node = await self.fetch(node.name)
        return None

    def _remember(self, raw: Json) -> Node:
        node = Node.model_validate(raw)
        self._cache.refresh(node)
        return node
