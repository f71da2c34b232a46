"""Carries out the parts of a drain's verdict that change a workload rather than a pod."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from activities.base import now
from activities.claimed import ClaimedNode
from activities.node.owners import StoppedOwners
from activities.stalls import is_refusal
from kube import workloads
from kube.api import KubeError
from kube.events import leave_event
from kube.removals import refused_by_pdb, remove
from models import keys
from models.cluster.base import KubeObject
from models.cluster.owners import Deployment
from models.cluster.pod import Pod
from models.marks import DrainMark
from scheduler.drain.removal import Removal, Way
from scheduler.drain.stops import Method, Stop
from scheduler.drain.surge import Surge
from scheduler.drain.verdict import DrainState, Verdict

# What was read from the API server within this time is taken to be current.
_CURRENT = timedelta(seconds=5)
_CATCHING_UP_SECONDS = 0.1


class Stopper:
    def __init__(self, claimed: ClaimedNode, state: DrainState, owners: StoppedOwners) -> None:
        self._owners = owners
        self._claimed, self._cluster, self._state = claimed, claimed.cluster, state
        self._read_at: dict[str, datetime] = {}
        self._refused_at: dict[str, datetime] = {}
        self._surged: set[str] = set()

    def begin_round(self) -> None:
        """Forgets old reads, and old refusals too, as a right may have been granted since."""
        self._read_at = {key: at for key, at in self._read_at.items() if now() - at < _CURRENT}
        for uid, at in list(self._refused_at.items()):
            if now() - at >= _CURRENT:
                del self._refused_at[uid], self._state.unchangeable[uid]

    async def read_afresh(self, verdict: Verdict) -> bool:
        """Reads the jobs that are about to be stopped. Returns whether the verdict must be reached again."""
        known = (each for each in verdict.stops if each.workload.record and each.method is not Method.AWAIT)
        due = [stop for stop in known if stop.workload.id not in self._read_at]
        for stop in due:
            workload = stop.workload
            await workloads.confirm(self._cluster, [*workload.owners, *filter(None, [workload.queued])])
            # If the cache shows a pod that has gone, its job may have been stopped and resumed already.
            if await workloads.confirm(self._cluster, stop.pods[:1]):
                self._read_at[workload.id] = now()
            else:
                await asyncio.sleep(_CATCHING_UP_SECONDS)
        return bool(due)

    async def carry_out(self, verdict: Verdict) -> None:
        """Makes only the first change, as the next may be under a PDB that this one uses up."""
        if verdict.surges:
            async with self._changing(verdict.surges[0].deployment):
                await self._surge(verdict.surges[0])
        elif verdict.suspensions and (switch := verdict.suspensions[0].workload.switch):
            async with self._changing(switch):
                await self._stop(verdict.suspensions[0], switch)

    @asynccontextmanager
    async def _changing(self, item: KubeObject) -> AsyncIterator[None]:
        try:
            yield
        except KubeError as error:
            if error.status == 409:
                await workloads.confirm(self._cluster, [item])
            elif is_refusal(error):
                self._refuse(item, f"the API server refuses to change it: {error}")
                if isinstance(item, Deployment):
                    await self._tell_of_no_surge(item)
            else:
                raise

    def _refuse(self, item: KubeObject, why: str) -> None:
        self._state.unchangeable[item.uid], self._refused_at[item.uid] = why, now()

    async def _stop(self, stop: Stop, switch: KubeObject) -> None:
        cluster = self._cluster
        refusal = (
            await workloads.suspension_refusal(cluster, switch) if stop.method is Method.SUSPEND else None
        )
        if refusal := refusal or await self._eviction_refusal(stop):
            self._refuse(switch, refusal)
        elif stop.method is Method.END:
            await self._owners.tell(stop.pods, "ended")
            await workloads.delete(cluster, switch)
            # Kueue removes the pods. Should it not, they are evicted.
            self._refuse(switch, "it has been deleted")
        else:
            marks = {keys.SUSPENDED: self._mark(switch)}
            if stop.workload.queued and all(pod.has("Ready") for pod in stop.pods):
                # Or a pod timeout would stop it for waiting for the very nodes that we have taken.
                marks[keys.INITIALIZED] = switch.uid
            await workloads.change(cluster, switch, marks, on=False)
            for pod in stop.pods:
                self._state.returns.evicted(pod)
            await self._owners.tell(stop.pods, "suspended")

    async def _eviction_refusal(self, stop: Stop) -> str | None:
        """Whatever would refuse to let its pods be evicted, such as a webhook, has its say here too."""

        async def ask(pod: Pod) -> str | None:
            try:
                await remove(self._cluster.api, Removal(pod, Way.EVICT), dry_run=True)
            except KubeError as error:
                # A busy API server is no reason to do the job more harm.
                if error.transient and not (refused_by_pdb(error) or "admission webhook" in str(error)):
                    raise
                return f"the eviction of {pod.key} is refused: {error}"
            return None

        return next(filter(None, await asyncio.gather(*map(ask, stop.pods))), None)

    async def _surge(self, surge: Surge) -> None:
        deployment = surge.deployment
        if surge.pod.uid in self._surged:
            self._state.unchangeable[deployment.uid] = "somebody has scaled it back"
            await self._tell_of_no_surge(deployment)
            return
        mark = self._mark(deployment, surge.pod.name)
        await workloads.change(self._cluster, deployment, {keys.SURGED: mark}, replicas=2)
        self._surged.add(surge.pod.uid)
        message = (
            f"node {self._claimed.name} is being drained; it has 2 replicas until {surge.pod.name} has gone"
        )
        await self._tell(deployment, "DrainSurged", message)

    async def _tell_of_no_surge(self, deployment: Deployment) -> None:
        claimed, why = self._claimed, self._state.unchangeable[deployment.uid]
        message = f"Deployment {deployment.key} is not surged for the drain of {claimed.name}, as {why}"
        for about in (deployment, await claimed.current()):
            occasion = f"{claimed.claim.token} {deployment.uid}"
            await leave_event(
                self._cluster.api, about, "SurgeSkipped", message, occasion=occasion, warning=True
            )

    def _mark(self, item: KubeObject, pod: str | None = None) -> str:
        claimed = self._claimed
        mark = DrainMark(uid=item.uid, node=claimed.name, token=claimed.claim.token, at=now(), pod=pod)
        return mark.model_dump_json(exclude_none=True)

    async def _tell(self, about: KubeObject, reason: str, message: str) -> None:
        await leave_event(self._cluster.api, about, reason, message, occasion=self._claimed.claim.token)
