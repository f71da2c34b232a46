"""`gpurefit pods explain`."""

import re
from datetime import UTC, datetime
from pathlib import Path

from cli.options import Format, Global
from cli.run.command import Failure, command, read_file
from cli.run.situation import Situation, look, parse_time
from cli.run.tenant import blind_spots, pointing_tenants_elsewhere, published_limits
from cli.views.pods import print_namespace, print_pods
from kube.api import Api
from kube.credentials import Credentials
from kube.namespace import may_read_the_fleet, read_namespace
from models import keys
from models.cluster.event import WorkloadEvent
from models.cluster.pod import Pod
from models.document import InputError
from models.ledger import Ledger
from models.policy import Policy
from models.stored import our_configmap
from scheduler.pod_init.explain import explain_pods
from scheduler.tenants.explain import explain_namespace

_COMMAND = "pods explain"
_UNKNOWN_LIMITS = (
    f"cannot read ConfigMap {keys.NAMESPACE}/{keys.LIMITS_CONFIGMAP}, so the limits shown are gpurefit's "
    "defaults, and the cluster's may differ"
)


@command
async def explain(
    snapshot: Path | None,
    policy: Path | None,
    now: str | None,
    output: Format,
    namespace: str | None = None,
    job: str | None = None,
) -> None:
    if namespace is None:
        if job is not None:
            raise InputError(f"give the namespace of {job[:253]!r} with -n")
        with pointing_tenants_elsewhere():
            seen = await look(_COMMAND, snapshot, policy, now)
        seen.show(explain_pods(seen.snapshot, seen.policy, seen.ledger, seen.now), output, print_pods)
        return
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"-n: {namespace[:70]!r} is not the name of a namespace")
    seen, events = await _look_into(namespace, snapshot, policy, now)
    explanation = explain_namespace(seen.snapshot, seen.policy, seen.ledger, events, namespace, job, seen.now)
    if _UNKNOWN_LIMITS in seen.warnings:
        explanation.held = None
    seen.show(explanation, output, print_namespace)


async def _look_into(
    namespace: str, snapshot: Path | None, policy_file: Path | None, now: str | None
) -> tuple[Situation, list[WorkloadEvent]]:
    """With an operator's rights it sees the whole fleet, and reckons the times for itself."""
    if snapshot:
        seen = await look(_COMMAND, snapshot, policy_file, now)
        if not our_configmap(seen.snapshot, keys.LEDGER_CONFIGMAP):
            seen.warnings.append(f"{snapshot} holds no ledger, so the maintenance ahead cannot be seen")
        return seen, []
    moment = datetime.now(UTC) if now is None else parse_time(now)
    policy = read_file(Policy, policy_file) if policy_file else None
    async with Api(Credentials(Global.context), _COMMAND) as api:
        view = await read_namespace(api, namespace)
        if Pod in view.forbidden:
            raise Failure(f"not allowed to list pods in namespace {namespace}")
        if await may_read_the_fleet(api):
            return await look(_COMMAND, None, policy_file, now), view.events
        policy = policy or await published_limits(api)
    warnings = blind_spots(view) + ([] if policy else [_UNKNOWN_LIMITS])
    return Situation(view.snapshot, policy or Policy(), Ledger(), moment, warnings), view.events
