"""Tells the owners of a node's work that its drain begins, and that their work was stopped."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial

from temporalio import activity
from temporalio.service import RPCError

from activities.base import now
from activities.claimed import ClaimedNode
from activities.telling import announce, is_heard
from kube.api import KubeError
from kube.notices import Place
from models.cluster.pod import Pod
from models.notice import StopMethod, Told
from scheduler.drain.verdict import DrainState, Verdict
from scheduler.reports.upcoming import cause_of, under_claim
from scheduler.tenants.addressees import Addressee, addressee_of, is_told
from scheduler.tenants.notices import Letter, scheduled, stopped
from scheduler.tenants.revisions import begun, stopped_again

log = logging.getLogger(__name__)

# The work on a faulty node must not wait long for an Event or for Temporal.
_PATIENCE_SECONDS = 5


async def forewarn(claimed: ClaimedNode) -> None:
    """The worker gives notice ahead of time, but a drain may come before its next look."""
    cluster, moment = claimed.cluster, now()
    snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
    if maintenance := under_claim(snapshot, policy, ledger, claimed.name, claimed.claim, moment):
        ahead = {claimed.name: [maintenance]}
        await asyncio.gather(
            *(
                _send(claimed, letter, partial(begun, notice=letter.notice, now=moment))
                for letter in scheduled(snapshot, policy, ahead, moment)
            )
        )


class StoppedOwners:
    """Tells each once in a drain."""

    def __init__(self, claimed: ClaimedNode) -> None:
        self._claimed = claimed
        self._seen: set[str] = set()
        self._told: set[str] = set()

    async def after_round(self, verdict: Verdict, state: DrainState) -> None:
        accepted = [each.pod for each in verdict.removals if each.pod.uid not in state.refusals]
        # A worker may have died between an eviction and its Event.
        going = [pod for pod in verdict.remaining if _was_evicted(pod)]
        await self.tell([*accepted, *going], "evicted")

    async def tell(self, pods: Iterable[Pod], method: StopMethod) -> None:
        claimed, due = self._claimed, dict[str, tuple[Addressee, Pod]]()
        snapshot, policy = claimed.cluster.snapshot, claimed.cluster.policy
        for pod in pods:
            if pod.uid not in self._seen and is_told(snapshot, policy, pod):
                to = addressee_of(snapshot, policy, pod)
                due.setdefault(to.id, (to, pod))
            self._seen.add(pod.uid)
        await asyncio.gather(*(self._tell(*due[each], method) for each in due.keys() - self._told))
        self._told.update(due)

    async def _tell(self, to: Addressee, pod: Pod, method: StopMethod) -> None:
        claimed, cluster, moment = self._claimed, self._claimed.cluster, now()
        cause = cause_of(cluster.snapshot, cluster.ledger.cached, claimed.name, claimed.claim)
        letter = stopped(to, claimed.name, cause, method, moment)
        decide = partial(
            stopped_again, notice=letter.notice, started=pod.created_at, now=moment, service=to.service
        )
        await _send(claimed, letter, decide)


def _was_evicted(pod: Pod) -> bool:
    condition = pod.condition("DisruptionTarget")
    return bool(pod.deleted_at and condition and condition.reason == "EvictionByEvictionAPI")


async def _send(claimed: ClaimedNode, letter: Letter, decide: Callable[[Told | None], Told | None]) -> None:
    cluster, notice = claimed.cluster, letter.notice
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            place = Place.of(notice.namespace, notice.stage, letter.key)
            stored = await cluster.notices.change(place, letter.to.about, decide)
            if stored and is_heard(cluster.policy, "workload"):
                await announce(activity.client(), stored, notice)
    except (KubeError, RPCError, TimeoutError) as error:
        log.warning("could not tell the owner of %s: %r", notice.workload, error)
