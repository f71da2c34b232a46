"""The cluster as last seen: what every decision is made on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar, cast

from models.cluster.base import KubeObject
from models.cluster.node import Node
from models.cluster.pod import Pod

Object = TypeVar("Object", bound=KubeObject)


class Snapshot:
    """Objects by kind and key. The watch cache keeps one up to date; the objects never change."""

    def __init__(self, objects: Iterable[KubeObject] = ()) -> None:
        self._objects: defaultdict[type[KubeObject], dict[str, KubeObject]] = defaultdict(dict)
        self._pods_by_node: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        for each in objects:
            self.put(each)

    def all(self, model: type[Object]) -> Mapping[str, Object]:
        return cast(Mapping[str, Object], self._objects[model])

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.all(Node)

    def pods_on(self, node: str) -> Collection[Pod]:
        return self._pods_by_node.get(node, {}).values()

    def put(self, item: KubeObject) -> None:
        self.remove(type(item), item.key)
        self._objects[type(item)][item.key] = item
        if isinstance(item, Pod):
            self._pods_by_node[item.node_name][item.key] = item

    def remove(self, model: type[KubeObject], key: str) -> None:
        item = self._objects[model].pop(key, None)
        if isinstance(item, Pod):
            del self._pods_by_node[item.node_name][key]
