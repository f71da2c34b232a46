"""The Events that hold notices to the owners of workloads. Each changes only by compare-and-swap."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from kube import paths
from kube.api import Api, Json, KubeError
from models import keys
from models.cluster.base import Owner
from models.notice import Stage, StopMethod, Told, read_told
from scheduler.common.text import stamp

log = logging.getLogger(__name__)

_REASONS: dict[Stage | StopMethod, str] = {
    "scheduled": "MaintenanceScheduled",
    "called-off": "MaintenanceCalledOff",
    "held": "WaitingForNode",
    "evicted": "DrainEvicted",
    "deleted": "DrainEvicted",
    "suspended": "DrainSuspended",
    "ended": "DrainEnded",
}
_ATTEMPTS = 3


class Place(NamedTuple):
    """Names one Event."""

    namespace: str
    name: str

    @classmethod
    def of(cls, namespace: str, stage: Stage, key: str) -> "Place":
        return cls(namespace, f"gpurefit.{stage}.{key}")

    @property
    def of_its_stop(self) -> "Place":
        return Place.of(self.namespace, "stopped", self.name.rpartition(".")[2])


class Stored(NamedTuple):
    told: Told
    uid: str
    """Of the Event. It differs from that of an earlier one of the same name, which has expired."""


class NoticeStore:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.standing: dict[Place, Told] = {}
        """Those that this process has seen and that are not over. Stops are not kept."""

    async def load(self) -> None:
        """Takes up what earlier workers have told."""
        async for page in self._api.pages(paths.collection("", "v1", "events"), labelSelector=keys.NOTICE):
            for event in page["items"] or ():
                place = Place(event["metadata"]["namespace"], event["metadata"]["name"])
                if place not in self.standing:
                    self._note(place, told_in(event))

    async def read(self, place: Place) -> Told | None:
        return told_in(await self._api.get(_path(place)))

    async def change(
        self, place: Place, about: Owner | None, decide: Callable[[Told | None], Told | None]
    ) -> Stored | None:
        """Returns the Event as it now stands, whoever wrote it. Without `about`, none is created."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            event = await self._api.get(_path(place))
            if told := decide(told_in(event)):
                try:
                    event = await self._write(place, about, event, told)
                except KubeError as error:
                    if error.status in (404, 409) and attempts_left:
                        continue
                    raise
            break
        self._note(place, told := told_in(event))
        return Stored(told, event["metadata"]["uid"]) if event and told else None

    async def _write(self, place: Place, about: Owner | None, old: Json | None, told: Told) -> Json:
        notice = told.notice
        metadata = {"labels": {keys.NOTICE: "true"}, "annotations": {keys.NOTICE: told.model_dump_json()}}
        reason = _REASONS[notice.method or notice.stage]
        body: Json = {"reason": reason, "message": notice.message, "lastTimestamp": stamp(told.written)}
        if about:
            reference = about.model_dump(by_alias=True, exclude={"controller"})
            body["involvedObject"] = reference | {"namespace": place.namespace}
        if notice.stage == "stopped" or not old:
            body["count"] = told.count
        if old:
            body["metadata"] = metadata | {"resourceVersion": old["metadata"]["resourceVersion"]}
            event = await self._api.patch(_path(place), body)
        else:
            body |= {"type": "Normal", "source": {"component": "gpurefit"}}
            body |= {"metadata": metadata | {"name": place.name}, "firstTimestamp": stamp(told.written)}
            event = await self._api.create(paths.collection("", "v1", "events", place.namespace), body)
        if told.announced == told.written:
            log.info("%s %s: %s", reason, notice.workload, notice.message)
        return event

    def _note(self, place: Place, told: Told | None) -> None:
        if told and not told.over and told.notice.stage != "stopped":
            self.standing[place] = told
        else:
            self.standing.pop(place, None)


def told_in(event: Json | None) -> Told | None:
    """A tenant may write Events, but must not speak for another namespace."""
    metadata = event["metadata"] if event else {}
    told = read_told((metadata.get("annotations") or {}).get(keys.NOTICE))
    return told if told and told.notice.namespace == metadata["namespace"] else None


def _path(place: Place) -> str:
    return paths.within(paths.collection("", "v1", "events"), place.namespace, place.name)
