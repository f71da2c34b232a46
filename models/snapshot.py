"""The cluster as last seen: what every decision is made on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from models.cluster.base import KubeObject
from models.cluster.memo import Memo
from models.cluster.node import Node
from models.cluster.pod import Pod

log = logging.getLogger(__name__)

Object = TypeVar("Object", bound=KubeObject)
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Index(Generic[Object, Value]):
    """A grouping of one kind. A snapshot builds it on first use and keeps it up to date."""

    model: type[Object]
    group: Callable[[Object], Hashable | None]
    """None leaves the object out."""
    value: Callable[[Object], Value]
    """What is kept of an object. A change to anything else does not disturb remembered results."""

    def entry(self, item: Object | None) -> tuple[Hashable, Value] | tuple[None, None]:
        """An object that makes either function raise is left out, or it would spoil the index for all."""
        try:
            if item is not None and (group := self.group(item)) is not None:
                return group, self.value(item)
        except Exception:
            log.exception("could not index %s %s", self.model.__name__, item and item.key)
        return None, None


def itself(item: Object) -> Object:
    return item


_PODS_BY_NODE: Index[Pod, Pod] = Index(Pod, lambda pod: pod.node_name, itself)
_Groups = dict[Hashable, dict[str, Any]]


class Snapshot:
    """Objects by kind and key. The watch cache keeps one up to date; the objects never change."""

    def __init__(self, objects: Iterable[KubeObject] = ()) -> None:
        self.memo = Memo()
        self.observers: list[Callable[[KubeObject | None, KubeObject | None], None]] = []
        """Each is told of every change: the object before and after."""
        self._objects: defaultdict[type[KubeObject], dict[str, KubeObject]] = defaultdict(dict)
        self._indexes: defaultdict[type[KubeObject], dict[Index[Any, Any], _Groups]] = defaultdict(dict)
        self._indexes[Pod][_PODS_BY_NODE] = {}
        for each in objects:
            self.put(each)

    def all(self, model: type[Object]) -> Mapping[str, Object]:
        self.memo.read(model)
        return cast("Mapping[str, Object]", self._objects[model])

    def get(self, model: type[Object], key: str) -> Object | None:
        self._note_read(model, (model, key))
        return cast("Object | None", self._objects[model].get(key))

    def find(self, index: Index[Object, Value], group: Hashable) -> Mapping[str, Value]:
        """The members of one group, by object key."""
        self._note_read(index.model, (index, group))
        groups = self._indexes[index.model].get(index)
        if groups is None:
            groups = self._indexes[index.model][index] = {}
            for key, item in cast(dict[str, Object], self._objects[index.model]).items():
                its_group, value = index.entry(item)
                if its_group is not None:
                    groups.setdefault(its_group, {})[key] = value
        return groups.get(group, {})

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.all(Node)

    def pods_on(self, node: str) -> Collection[Pod]:
        return self.find(_PODS_BY_NODE, node).values()

    def put(self, item: KubeObject) -> None:
        model, key = type(item), item.key
        old = self._objects[model].get(key)
        self._objects[model][key] = item
        self._replaced(model, key, old, item)

    def remove(self, model: type[KubeObject], key: str) -> None:
        if old := self._objects[model].pop(key, None):
            self._replaced(model, key, old, None)

    def _note_read(self, model: type[KubeObject], part: Hashable) -> None:
        # Most kinds are absent, and a note of each look at one would cost more than the answers.
        self.memo.read(part if self._objects[model] else model)

    def _replaced(
        self, model: type[KubeObject], key: str, old: KubeObject | None, new: KubeObject | None
    ) -> None:
        self.memo.changed(model)
        self.memo.changed((model, key))
        for index, groups in self._indexes[model].items():
            (before, _), (after, value) = index.entry(old), index.entry(new)
            if before is not None and before != after:
                del groups[before][key]
                if not groups[before]:
                    del groups[before]
                self.memo.changed((index, before))
            if after is not None:
                members = groups.setdefault(after, {})
                if before != after or value is new or members[key] != value:
                    members[key] = value
                    self.memo.changed((index, after))
        for observer in self.observers:
            try:
                observer(old, new)
            except Exception:
                log.exception("could not pass on a change of %s %s", model.__name__, key)
