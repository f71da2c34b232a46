"""One list and watch per kind. It serves all reads and wakes all waits."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kube import paths
from kube.api import WATCH_SECONDS, Api, Json, KubeError
from models import keys
from models.cluster.base import ConfigMap, KubeObject, WithConditions
from models.cluster.event import PodEvent
from models.cluster.kinds import KINDS, unreadable_warning
from models.cluster.node import Node
from models.cluster.node_rollout import NodeRollout
from models.cluster.operators import DaemonSet
from models.cluster.owners import PodOwner
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.pod_init.on_node import events_of

log = logging.getLogger(__name__)

STALE_SECONDS = WATCH_SECONDS + 15
_FORBIDDEN_RETRY_SECONDS = 30
# An API server that has just started forbids everything until it has read the roles.
_STARTING_SECONDS = 60
_REST_A_STEP, _LONGEST_REST_SECONDS = 0.05, 1.0
_BACKGROUND = frozenset(kind.model for kind in KINDS if kind.background)

NO_NODE = ""
"""For `subscribe`: leaves out the changes of nodes and of the pods that are bound to them."""


class TaskJob(WithConditions):
    """A Job in our own namespace."""


class _Definition(KubeObject):
    """A CustomResourceDefinition. A change to one is the moment to look for the kinds that were absent."""


@dataclass
class _Source:
    model: type[KubeObject]
    candidates: Sequence[str]
    """The collection's path in each API version that we can read."""
    optional: bool = False
    selector: str = ""
    path: str | None = None
    resource_version: str = ""
    heard_at: float = 0.0
    broken: bool = False
    failure: str = ""
    may_have_appeared: asyncio.Event = field(default_factory=asyncio.Event)
    refused_at: float | None = None

    def refused_since(self) -> float:
        self.refused_at = self.refused_at or time.monotonic()
        return self.refused_at


class Changes:
    """A subscription. A change that comes between two waits is not missed."""

    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, *times: datetime | None) -> None:
        """Returns at the next change, or at the earliest of the times."""
        soonest = min(filter(None, times), default=None)
        seconds = (soonest - datetime.now(UTC)).total_seconds() if soonest else None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.event.wait()
        self.event.clear()


class Cache:
    def __init__(self, api: Api) -> None:
        self.snapshot = Snapshot()
        self.forbidden: set[str] = set()
        """Optional collections that exist, or may, but that we are not allowed to read."""
        self._api = api
        self._subscribers: defaultdict[str | None, set[Changes]] = defaultdict(set)
        self._steps_are_due, self._steps_woken_at = False, 0.0
        self._sources = [
            _Source(ConfigMap, [paths.OUR_CONFIGMAPS], optional=True),
            _Source(_Definition, [paths.DEFINITIONS], optional=True),
            _Source(TaskJob, [paths.OUR_JOBS], optional=True),
            _Source(NodeRollout, [paths.NODE_ROLLOUTS], optional=True),
        ] + [
            _Source(
                kind.model,
                [paths.collection(kind.group, version, kind.plural) for version in kind.versions],
                kind.optional,
                kind.selector,
            )
            for kind in KINDS
        ]
        self._vital = [source for source in self._sources if source.model not in _BACKGROUND]
        self._loaded = self._sources

    async def load(self, *only: type[KubeObject]) -> None:
        """With `only`, the other kinds stay empty."""
        self._loaded = [each for each in self._sources if each.model in only or not only]
        # Pods before Events, so that those of pods which have started are never held.
        for background in (False, True):
            wanted = [each for each in self._loaded if (each.model in _BACKGROUND) == background]
            for outcome in await asyncio.gather(*map(self._list, wanted), return_exceptions=True):
                if outcome is not None:
                    raise outcome

    async def follow(self) -> None:
        """Keeps a loaded cache current, until cancelled."""
        async with asyncio.TaskGroup() as group:
            for source in self._loaded:
                group.create_task(self._follow(source))

    @property
    def age(self) -> float:
        """Seconds since the quietest watch was last known to be alive."""
        return time.monotonic() - min(source.heard_at for source in self._vital if source.path)

    @property
    def fresh(self) -> bool:
        return self.age < STALE_SECONDS and not any(source.broken for source in self._vital)

    @property
    def failure(self) -> str | None:
        """What broke a watch that the cache cannot be fresh without."""
        return next((source.failure for source in self._vital if source.broken), None)

    def path_of(self, model: type[KubeObject], namespace: str, name: str = "") -> str:
        """Of an object or a namespace's collection, in the API version that the cluster serves."""
        source = next(source for source in self._sources if source.model is model)
        return paths.within(source.path or source.candidates[0], namespace, name)

    def version_of(self, model: type[KubeObject]) -> int:
        """The resourceVersion up to which a kind has been seen."""
        return int(next(source for source in self._sources if source.model is model).resource_version or 0)

    @contextmanager
    def subscribe(self, node: str | None = None) -> Iterator[Changes]:
        """With a node, changes that belong to other nodes are left out. See also `NO_NODE`."""
        changes = Changes()
        self._subscribers[node].add(changes)
        try:
            yield changes
        finally:
            self._subscribers[node].discard(changes)
            if not self._subscribers[node]:
                del self._subscribers[node]

    def refresh(self, item: KubeObject) -> None:
        """Takes in what a request returned, ahead of the watch. It never revives a deleted object."""
        known = self.snapshot.all(type(item)).get(item.key)
        if known and known.uid == item.uid:
            self._put(item)

    async def _follow(self, source: _Source) -> None:
        pause = 0.0
        while True:
            try:
                if not source.path:
                    await self._until_worth_asking(source)
                if not source.resource_version:
                    await self._list(source)
                if source.path:
                    await self._watch(source, source.path)
                pause = 0.05
            except Exception as error:
                surprise = not isinstance(error, KubeError)
                # After a surprise we cannot know what was missed, so the kind is listed again.
                if not isinstance(error, KubeError) or error.status in (403, 404, 410, 504):
                    source.resource_version = ""
                source.broken, source.failure = source.path is not None, str(error)
                source.may_have_appeared.set()
                pause = min(max(pause * 2, 0.1), 5)
                if isinstance(error, KubeError):
                    pause = max(pause, error.retry_after)
                path = source.path or source.candidates[0]
                log.warning("watch of %s failed: %s", path, error, exc_info=surprise)
            await asyncio.sleep(pause)

    async def _until_worth_asking(self, source: _Source) -> None:
        # No watch tells of a change in our permissions.
        blind = self.forbidden & {paths.DEFINITIONS, *source.candidates}
        with suppress(TimeoutError):
            async with asyncio.timeout(_FORBIDDEN_RETRY_SECONDS if blind else None):
                await source.may_have_appeared.wait()
                # The API server serves a kind a moment after it reports it established.
                await asyncio.sleep(1)
        source.may_have_appeared.clear()

    async def _list(self, source: _Source) -> None:
        listed: dict[str, KubeObject] = {}
        was_broken = source.broken
        for path in source.candidates:
            try:
                async for page in self._api.pages(paths.selecting(path, source.selector), source.model):
                    items = (self._read(source.model, raw) for raw in page["items"] or ())
                    listed |= {item.key: item for item in items if self._wanted(item)}
            except KubeError as error:
                if error.status not in (403, 404) or not source.optional:
                    raise
                if error.status == 404:
                    self.forbidden.discard(path)
                elif source.path and time.monotonic() - source.refused_since() < _STARTING_SECONDS:
                    # Believing it would empty the cache of the policy, the ledger and every gang.
                    raise
                else:
                    self.forbidden.add(path)
            else:
                self.forbidden.discard(path)
                source.path, source.resource_version = path, page["metadata"]["resourceVersion"]
                break
        else:
            source.path = None
        for key in self.snapshot.all(source.model).keys() - listed.keys():
            self._remove(self.snapshot.all(source.model)[key])
        for item in listed.values():
            # Unconditionally: after a restore of etcd, the truth has lower versions than we do.
            self.snapshot.put(item)
        self._alive(source)
        if listed and source.model not in _BACKGROUND:
            self._wake(None)
        if source.model is _Definition and was_broken:
            self._look_for_new_kinds()

    async def _watch(self, source: _Source, path: str) -> None:
        selected = paths.selecting(path, source.selector)
        async with self._api.watch(selected, source.resource_version, source.model) as events:
            self._alive(source)
            async for event in events:
                source.heard_at = time.monotonic()
                source.resource_version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK" and not self._is_echo(source.model, event):
                    item = self._read(source.model, event["object"])
                    (self._remove if event["type"] == "DELETED" else self._put)(item)
                    if source.model is _Definition:
                        self._look_for_new_kinds()

    def _is_echo(self, model: type[KubeObject], event: Json) -> bool:
        """Whether the reply to our own write has already brought this version of a node."""
        metadata = event["object"]["metadata"]
        known = self.snapshot.nodes.get(metadata["name"]) if model is Node else None
        return event["type"] == "MODIFIED" and bool(
            known and known.resource_version == metadata["resourceVersion"]
        )

    def _read(self, model: type[KubeObject], raw: Json) -> KubeObject:
        item = model.read(raw)
        if item.unreadable:
            known = self.snapshot.all(model).get(item.key)
            if not known or known.unreadable != item.unreadable:
                log.warning("%s", unreadable_warning(item))
        return item

    def _look_for_new_kinds(self) -> None:
        for source in self._sources:
            source.may_have_appeared.set()

    def _alive(self, source: _Source) -> None:
        was_stale = source.broken or time.monotonic() - source.heard_at >= STALE_SECONDS
        source.heard_at, source.broken, source.refused_at = time.monotonic(), False, None
        if was_stale and source.model not in _BACKGROUND:
            self._wake(None)

    def _put(self, item: KubeObject) -> None:
        known = self.snapshot.all(type(item)).get(item.key)
        if self._wanted(item) and (not known or _is_news(known, item)):
            self.snapshot.put(item)
            self._announce(item)
            if known and isinstance(item, PodOwner) and known.annotations != item.annotations:
                self._wake(None)
            if isinstance(item, Pod):
                for event in events_of(self.snapshot, item):
                    if not self._wanted(event):
                        self._remove(event)

    def _wanted(self, item: KubeObject) -> bool:
        """A fleet that starts all its pods leaves more Events than it has pods."""
        if not isinstance(item, PodEvent):
            return True
        pod = self.snapshot.get(Pod, f"{item.namespace}/{item.pod_name}")
        return item.telling and not (pod and pod.uid == item.pod_uid and (pod.finished or pod.has("Ready")))

    def _remove(self, item: KubeObject) -> None:
        self.snapshot.remove(type(item), item.key)
        self._announce(item)

    def _announce(self, item: KubeObject) -> None:
        if isinstance(item, ConfigMap) and item.name == keys.LEDGER_CONFIGMAP:
            self._wake(NO_NODE)
            self._wake_steps_soon()
        elif type(item) not in _BACKGROUND:
            self._wake(_node_of(item))

    def _wake_steps_soon(self) -> None:
        """Each node changes the ledger twice, so waking every step each time would cost their square.

        A step reads the ledger before it acts, whatever has woken it.
        """
        if not self._steps_are_due:
            self._steps_are_due = True
            rest = min(len(self._subscribers) * _REST_A_STEP, _LONGEST_REST_SECONDS)
            asyncio.get_running_loop().call_later(
                self._steps_woken_at + rest - time.monotonic(), self._wake_steps
            )

    def _wake_steps(self) -> None:
        self._steps_are_due, self._steps_woken_at = False, time.monotonic()
        for node in self._subscribers.keys() - {None, NO_NODE}:
            for changes in self._subscribers[node]:
                changes.event.set()

    def _wake(self, node: str | None) -> None:
        for key in self._subscribers.keys() if node is None else (node, None):
            for changes in self._subscribers.get(key, ()):
                changes.event.set()


def _is_news(known: KubeObject, item: KubeObject) -> bool:
    if int(item.resource_version) <= int(known.resource_version):
        return False
    # A DaemonSet's counts change with each of its pods. We keep none of them, and never patch it.
    return not (isinstance(item, DaemonSet) and item.is_like(known))


def _node_of(item: KubeObject) -> str | None:
    return item.name if isinstance(item, Node) else getattr(item, "node_name", None)
