"""Tells the owners of workloads what is ahead of their nodes, and keeps that current until the day."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

from temporalio.client import Client
from temporalio.service import RPCError

from activities.base import now
from activities.telling import announce, is_heard
from kube.api import KubeError
from kube.cluster import Cluster
from kube.notices import Place
from kube.slices import in_slices
from models.notice import WorkloadNotice
from scheduler.fleet.gates import may_write
from scheduler.tenants.addressees import is_running
from scheduler.tenants.notices import Letter, called_off, letters
from scheduler.tenants.revisions import closed, revised
from worker.surprises import surviving

log = logging.getLogger(__name__)

_WRITES_PER_SECOND = 20
# A look plays every rollout through. The rest after it keeps that to a hundredth of the worker's time.
_REST_PER_LOOK, _SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 100, 1.0, 60.0
_LOOK_HOLDS_SECONDS = 5.0
# A drain tells of a stop a moment after the pod has gone, and a claim shows a moment after its request.
_SETTLING = timedelta(seconds=3)
_LOOK_AT_LEAST = timedelta(minutes=1)
_AFTER_AN_ERROR = timedelta(seconds=30)

_Write = tuple[Place, Callable[[], Awaitable[None]]]


class Forewarner:
    def __init__(self, cluster: Cluster, temporal: Client) -> None:
        self._cluster, self._temporal, self._store = cluster, temporal, cluster.notices
        self._load_at: datetime | None = now()
        self._lapsed_since: dict[Place, datetime] = {}
        self._failed_at: dict[Place, datetime] = {}
        self._wake_at: list[datetime] = []

    async def run(self) -> None:
        cluster = self._cluster
        with cluster.cache.subscribe() as changes:
            while True:
                self._wake_at = [now() + _LOOK_AT_LEAST]
                if may_write(cluster.policy) and cluster.cache.fresh:
                    with surviving("give notice of maintenance"):
                        await self._round()
                await asyncio.sleep(_SHORTEST_REST_SECONDS)
                await changes.wait(*self._wake_at)

    async def _round(self) -> None:
        if self._load_at and now() >= self._load_at:
            await self._load()
        began = 0.0

        def look() -> list[_Write]:
            nonlocal began
            began = time.thread_time()
            return self._due(now())

        writes = await in_slices(self._cluster.snapshot, look)
        rest = min((time.thread_time() - began) * _REST_PER_LOOK, _LONGEST_REST_SECONDS)
        rested = time.monotonic() + rest
        # However slowly the API server answers, an old look must not go on announcing an aborted rollout.
        outdated = time.monotonic() + max(rest, _LOOK_HOLDS_SECONDS)
        for place, write in writes:
            if time.monotonic() > outdated or not may_write(self._cluster.policy):
                self._wake_at.append(now())
                break
            await asyncio.gather(self._attempt(place, write), asyncio.sleep(1 / _WRITES_PER_SECOND))
        await asyncio.sleep(rested - time.monotonic() - _SHORTEST_REST_SECONDS)

    async def _load(self) -> None:
        try:
            await self._store.load()
            self._load_at = None
        except KubeError as error:
            self._load_at = now() + _AFTER_AN_ERROR
            log.warning("could not list the notices that stand, and will try again: %s", error)

    def _due(self, moment: datetime) -> list[_Write]:
        """The writes to make, for the soonest drain first."""
        cluster, standing = self._cluster, self._store.standing
        wanted = {
            Place.of(each.notice.namespace, each.notice.stage, each.key): each
            for each in letters(cluster.snapshot, cluster.policy, cluster.ledger.cached, moment)
        }
        self._failed_at = {
            place: at for place, at in self._failed_at.items() if moment < at + _AFTER_AN_ERROR
        }
        self._wake_at += [at + _AFTER_AN_ERROR for at in self._failed_at.values()]
        self._lapsed_since = {
            place: self._lapsed_since.get(place, moment) for place in standing.keys() - wanted.keys()
        }
        writes: list[_Write] = []
        for place, letter in sorted(wanted.items(), key=lambda each: each[1].notice.at or moment):
            told = standing.get(place)
            if not told and letter.due and moment < letter.due:
                self._wake_at.append(letter.due)
            elif _is_due(letter, told is not None) and revised(told, letter.notice, moment):
                writes.append((place, partial(self._send, place, letter)))
        for place, since in self._lapsed_since.items():
            notice = standing[place].notice
            if moment < since + _SETTLING:
                self._wake_at.append(since + _SETTLING)
            else:
                running = is_running(cluster.snapshot, cluster.policy, notice)
                writes.append((place, partial(self._close, place, notice, running=running)))
        return [each for each in writes if each[0] not in self._failed_at]

    async def _attempt(self, place: Place, write: Callable[[], Awaitable[None]]) -> None:
        with surviving(f"write the Event {place.namespace}/{place.name}"):
            self._failed_at[place] = now()
            try:
                await write()
                del self._failed_at[place]
            except (KubeError, RPCError) as error:
                log.warning("could not give a notice in %s, and will try again: %s", place.namespace, error)
                self._wake_at.append(now() + _AFTER_AN_ERROR)

    async def _send(self, place: Place, letter: Letter) -> None:
        notice = letter.notice
        stored = await self._store.change(
            place,
            letter.to.about,
            lambda told: (
                revised(told, notice, now()) if _is_due(letter, bool(told and not told.over)) else None
            ),
        )
        if stored and not stored.told.over and is_heard(self._cluster.policy, "workload"):
            # Until Temporal has it, it counts as untold.
            self._store.standing.pop(place, None)
            await announce(self._temporal, stored, notice)
            self._store.standing[place] = stored.told

    async def _close(self, place: Place, notice: WorkloadNotice, *, running: bool) -> None:
        stop = await self._store.read(place.of_its_stop)
        record = self._cluster.ledger.cached.upgrades.get(notice.rollout or "")
        decide = partial(
            closed, stop=stop, now=now(), running=running, aborted=bool(record and record.aborted)
        )
        stored = await self._store.change(place, None, decide)
        if stored and stored.told.notice.stage == "called-off" and is_heard(self._cluster.policy, "workload"):
            self._store.standing[place] = stored.told
            await announce(self._temporal, stored, called_off(notice))
            self._store.standing.pop(place, None)


def _is_due(letter: Letter, standing: bool) -> bool:
    return standing or not letter.tentative


async def forewarn_owners(cluster: Cluster, temporal: Client) -> None:
    await Forewarner(cluster, temporal).run()
