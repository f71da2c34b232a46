"""Asks each of the soak's queries once, which changes nothing."""

import math

from activities.rollout.prometheus import ask
from cli.doctor.finding import Finding
from kube.cluster import Cluster
from scheduler.common.text import counted
from scheduler.fleet.gpus import fleet
from scheduler.rollout.soak import values_by_node


async def check_soak_queries(cluster: Cluster) -> Finding:
    settings = cluster.policy.soak
    if not (settings.prometheus and settings.queries):
        return Finding("ok", "the policy has no queries for the soak")
    nodes, notes, remedy = set(fleet(cluster.snapshot, cluster.policy)), [], None
    for name, answer in (await ask(cluster.api, settings.prometheus, settings.queries)).items():
        if isinstance(answer, str):
            notes.append(f"{name}: {answer}")
            remedy = "mend that; if only the workers can reach Prometheus, run `doctor` in a worker's pod"
            continue
        values = values_by_node(cluster.snapshot, answer)
        covered = sum(any(map(math.isfinite, values[node])) for node in nodes & values.keys())
        notes.append(f"{name} has a value for {covered} of {counted(len(nodes), 'node')}")
        if covered <= settings.min_others:
            remedy = remedy or "a soak needs a canary and soak.minOthers more; check `expr` and `nodeLabel`"
    return Finding("warn" if remedy else "ok", "; ".join(notes), remedy)
