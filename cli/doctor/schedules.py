"""Whether the policy's repeating tests could start. A worker can only log that they cannot."""

from cli.doctor.finding import Finding
from kube.cluster import Cluster
from scheduler.common.text import counted
from scheduler.rollout.admission import room_refusal, spec_refusal
from scheduler.rollout.scheduled_tests import scheduled_tests


async def check_schedules(cluster: Cluster) -> Finding:
    snapshot, policy = cluster.snapshot, cluster.policy
    refusals = [
        f"{spec.name} cannot start: {refusal}"
        for spec, _ in scheduled_tests(policy)
        if (refusal := spec_refusal(snapshot, policy, spec) or room_refusal(snapshot, policy, spec))
    ]
    if refusals:
        return Finding("warn", "; ".join(refusals), "mend it in the policy's `testing.schedules`")
    return Finding("ok", f"the policy has {counted(len(policy.testing.schedules), 'repeating test')}")
