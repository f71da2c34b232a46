"""Tells a watcher which nodes have changed, so that it need not look at the others."""

from kube.cache import Changes
from models.cluster.base import ConfigMap, KubeObject
from models.cluster.devices import ResourceSlice
from models.cluster.node import Node
from models.snapshot import Index, Snapshot, itself


class ChangedNodes(Changes):
    """Woken by nodes, their devices and our ConfigMaps, but not by pods. At first every node has changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._names: set[str] = set()
        # A snapshot shows an index each object that comes, changes or goes. These keep none of them.
        for model in (Node, ResourceSlice, ConfigMap):
            snapshot.find(Index(model, self._note, itself), None)

    def add(self, name: str) -> None:
        self._names.add(name)
        self.event.set()

    def take(self) -> set[str]:
        names, self._names = self._names, set()
        return names

    def _note(self, item: KubeObject) -> None:
        if isinstance(item, Node):
            self._names.add(item.name)
        elif isinstance(item, ResourceSlice) and item.node_name:
            self._names.add(item.node_name)
        self.event.set()
