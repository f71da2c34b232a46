"""Keeps what a rollout's report could not work out later. Failing to do so holds nothing up."""

import asyncio
import logging

from activities.base import now
from kube import paths
from kube.api import KubeError
from kube.cluster import Cluster
from models.upgrade import Planned, UpgradeSpec
from scheduler.claims.membership import selected
from scheduler.placement.candidates import candidate_of
from scheduler.reports.left_out import left_out_manifest
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.state import Rollout

log = logging.getLogger(__name__)


async def plan_to_keep(cluster: Cluster, spec: UpgradeSpec) -> Planned | None:
    snapshot = cluster.snapshot
    try:
        # The rollout needs these anyway. In one go, a large fleet's would hold up the heartbeats.
        for count, name in enumerate([*selected(snapshot, cluster.policy, spec)], 1):
            if name in snapshot.nodes:
                candidate_of(snapshot, cluster.policy, (name,))
            if count % 200 == 0:
                await asyncio.sleep(0)
        plan = plan_upgrade(snapshot, cluster.policy, cluster.ledger.cached, spec, now())
    except Exception:
        log.exception("could not plan %s for its report", spec.name)
        return None
    # It takes these over from their present owners, though no wave can say when.
    shared = {each.node for each in plan.skipped} & cluster.ledger.cached.claims.keys()
    return Planned(
        finish=plan.finish,
        nodes=sum(len(wave.nodes) for wave in plan.waves) + len(shared),
        blocked=len(plan.blocked),
        jobs=len(plan.jobs),
        gpu_hours=plan.gpu_hours_at_risk,
    )


async def keep_reasons(cluster: Cluster, rollout: Rollout) -> None:
    if manifest := left_out_manifest(rollout):
        try:
            await cluster.api.ensure(paths.OUR_CONFIGMAPS, manifest)
        except KubeError as error:
            log.warning("could not keep why %s left nodes out: %s", rollout.record.spec.name, error)
