"""Reads one namespace, with no more rights than its tenant has."""

import asyncio
from typing import NamedTuple

from kube import paths
from kube.api import Api, Json, KubeError
from models.cluster.base import KubeObject
from models.cluster.devices import ResourceClaim
from models.cluster.event import PodEvent, WorkloadEvent
from models.cluster.groups import (
    CoschedulingPodGroup,
    KueueWorkload,
    NativePodGroup,
    NativeWorkload,
    VolcanoPodGroup,
)
from models.cluster.kai import KaiPodGroup
from models.cluster.kinds import KINDS, Kind
from models.cluster.owners import PodOwner
from models.cluster.pod import DisruptionBudget, Pod
from models.snapshot import Snapshot

_GROUPS = (KueueWorkload, KaiPodGroup, VolcanoPodGroup, CoschedulingPodGroup, NativePodGroup, NativeWorkload)
_OF_TENANTS = (Pod, PodEvent, PodOwner, DisruptionBudget, ResourceClaim, *_GROUPS)
_OF_THE_FLEET = (
    paths.collection("", "v1", "nodes"),
    paths.ALL_PODS,
    paths.collection("policy", "v1", "poddisruptionbudgets"),
    paths.OUR_CONFIGMAPS,
)


class NamespaceView(NamedTuple):
    snapshot: Snapshot
    events: list[WorkloadEvent]
    forbidden: set[type[KubeObject]]
    """The API server also forbids a kind that is not installed."""


async def may_read_the_fleet(api: Api) -> bool:
    try:
        for path in _OF_THE_FLEET:
            await api.get(path, limit="1")
    except KubeError as error:
        if error.status != 403:
            raise
        return False
    return True


async def read_namespace(api: Api, namespace: str) -> NamespaceView:
    view = NamespaceView(Snapshot(), [], set())
    kinds = [kind for kind in KINDS if issubclass(kind.model, _OF_TENANTS)]
    listings = await asyncio.gather(*(_list(api, kind, namespace) for kind in kinds), return_exceptions=True)
    for kind, listing in zip(kinds, listings, strict=True):
        if isinstance(listing, KubeError) and listing.status == 403:
            view.forbidden.add(kind.model)
            continue
        if isinstance(listing, BaseException):
            raise listing
        for item in map(kind.model.read, listing):
            if not isinstance(item, PodEvent) or item.telling:
                view.snapshot.put(item)
        if kind.model is PodEvent:
            view.events.extend(map(WorkloadEvent.read, listing))
    return view


async def _list(api: Api, kind: Kind, namespace: str) -> list[Json]:
    for version in kind.versions:
        try:
            pages = api.pages(paths.collection(kind.group, version, kind.plural, namespace))
            return [item async for page in pages for item in page["items"] or ()]
        except KubeError as error:
            if error.status != 404:
                raise
    return []
