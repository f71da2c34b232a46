"""Notes on a node which jobs its drain interrupts."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from activities.base import now
from activities.claimed import ClaimedNode
from activities.errors import StepError
from kube.api import KubeError
from scheduler.drain.verdict import DrainState, Verdict
from scheduler.record.jobs import JobAtRisk, jobs_at_risk, with_jobs

log = logging.getLogger(__name__)


@asynccontextmanager
async def noting_jobs(claimed: ClaimedNode, verdict: Verdict, state: DrainState) -> AsyncIterator[None]:
    """The block carries out the verdict, or a part of it."""
    cluster = claimed.cluster
    at_risk: list[JobAtRisk] = []
    try:
        if verdict.remaining and not verdict.of_operands:
            at_risk = jobs_at_risk(cluster.snapshot, cluster.policy, claimed.name, verdict, now())
    except Exception:
        log.exception("could not tell which jobs the drain of %s hits", claimed.name)
    if not at_risk:
        yield
        return

    async def note(verdict: Verdict) -> None:
        try:
            await claimed.change(lambda node: with_jobs(node, at_risk, verdict, state))
        except KubeError as error:
            log.warning("could not record the jobs that the drain of %s hits: %s", claimed.name, error)

    await note(verdict)
    try:
        # An abort may have come during that write.
        claimed.check_may_disrupt(await claimed.current())
    except StepError:
        await note(Verdict(remaining=verdict.remaining))
        raise
    yield
    await note(verdict)
