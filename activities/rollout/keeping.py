"""Keeps what a rollout's report could not work out later. Failing to do so holds nothing up."""

import logging

from activities.base import now
from kube import paths
from kube.api import KubeError
from kube.cluster import Cluster
from kube.slices import in_slices
from models.upgrade import Planned, UpgradeSpec
from scheduler.reports.left_out import left_out_manifest
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.state import Rollout

log = logging.getLogger(__name__)


async def plan_to_keep(cluster: Cluster, spec: UpgradeSpec) -> Planned | None:
    # What is remembered of a plan's nodes rests on its start, so that must not move between slices.
    start = now()
    try:
        plan = await in_slices(
            cluster.snapshot,
            lambda: plan_upgrade(cluster.snapshot, cluster.policy, cluster.ledger.cached, spec, start),
        )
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
