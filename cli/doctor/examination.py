"""Runs the checks. Whatever is away or refuses is a finding, not an error."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from typing import TypeVar

from temporalio.client import Client
from temporalio.service import RPCError

from cli.doctor import (
    bmcs,
    detectors,
    fleet,
    host_tasks,
    permissions,
    record,
    rivals,
    schedules,
    soak,
    temporal,
)
from cli.doctor.finding import Finding
from cli.doctor.names import Check
from kube.api import Api, KubeError
from kube.cluster import Cluster
from kube.credentials import Credentials
from models.document import InputError
from models.policy import Policy
from worker.temporal import connect_temporal

Subject = TypeVar("Subject")
Findings = dict[Check, Finding]

_OF_THE_CLUSTER: dict[Check, Callable[[Cluster], Awaitable[Finding]]] = {
    Check.PERMISSIONS: permissions.check_permissions,
    Check.POLICY: fleet.check_policy,
    Check.ENGINE: fleet.check_engine,
    Check.POD_SECURITY: fleet.check_pod_security,
    Check.HOST_TASKS: host_tasks.check_host_tasks,
    Check.DRIVER: fleet.check_driver,
    Check.DRIFT: fleet.check_drift,
    Check.RIVALS: rivals.check_rivals,
    Check.DISRUPTION_BUDGETS: fleet.check_disruption_budgets,
    Check.INVENTORY: fleet.check_inventory,
    Check.DETECTORS: detectors.check_detectors,
    Check.BMC: bmcs.check_bmcs,
    Check.SOAK: soak.check_soak_queries,
    Check.SCHEDULES: schedules.check_schedules,
    Check.RECORD: record.check_record,
}


async def examine(context: str | None, skip: Collection[Check]) -> Findings:
    wanted = set(Check).difference(skip)
    found: Findings = {}
    policy = None
    if wanted - {Check.TEMPORAL, Check.WORKER}:
        found, policy = await _examine_cluster(context, wanted)
    if wanted & {Check.TEMPORAL, Check.WORKER, Check.TEMPORAL_AUTH}:
        found |= await _examine_temporal(policy, wanted)
    return {check: found[check] if check in wanted else Finding("skipped", "as asked") for check in Check}


async def _examine_cluster(context: str | None, wanted: set[Check]) -> tuple[Findings, Policy | None]:
    found = dict.fromkeys(_OF_THE_CLUSTER, Finding("skipped", "it needs the cluster"))
    async with AsyncExitStack() as stack:
        try:
            credentials = Credentials(context)
            cluster = Cluster(await stack.enter_async_context(Api(credentials, "doctor")))
            await cluster.cache.load()
        except (InputError, KubeError) as error:
            remedy = "check KUBECONFIG and --context"
            if isinstance(error, KubeError) and error.status == 403:
                remedy = "this identity needs the `observe` rules of the chart's rights.yaml"
            return found | {Check.CLUSTER: Finding("fail", str(error), remedy)}, None
        found[Check.CLUSTER] = fleet.describe_cluster(cluster, credentials.server)
        found |= await _run(_OF_THE_CLUSTER, cluster, wanted)
        return found, None if cluster.policy_error else cluster.policy


async def _examine_temporal(policy: Policy | None, wanted: set[Check]) -> Findings:
    async def check_auth(client: Client) -> Finding:
        if policy is None:
            return Finding("skipped", "it needs the cluster's policy")
        return await temporal.check_authentication(client, policy)

    checks = {Check.WORKER: temporal.check_worker, Check.TEMPORAL_AUTH: check_auth}
    found = dict.fromkeys(checks, Finding("skipped", "it needs Temporal"))
    try:
        client = await connect_temporal()
    except InputError as error:
        return found | {Check.TEMPORAL: Finding("fail", str(error), temporal.CHECK_SETTINGS)}
    found[Check.TEMPORAL] = await temporal.check_namespace(client)
    if found[Check.TEMPORAL].status == "fail":
        return found
    return found | await _run(checks, client, wanted)


async def _run(
    checks: Mapping[Check, Callable[[Subject], Awaitable[Finding]]], subject: Subject, wanted: set[Check]
) -> Findings:
    async def run(check: Check) -> tuple[Check, Finding]:
        try:
            return check, await checks[check](subject)
        except (KubeError, RPCError) as error:
            if isinstance(error, KubeError) and error.status == 403:
                return check, Finding("warn", f"could not look: {error}", permissions.RUN_IN_WORKER)
            return check, Finding("fail", f"could not look: {error}", "try again")

    return dict(await asyncio.gather(*map(run, wanted.intersection(checks))))
