"""Runs one command of a step in the step's own Job."""

from collections.abc import Sequence
from copy import deepcopy
from datetime import datetime

from activities.claimed import ClaimedNode, Waiting
from activities.errors import Abandoned, Failed
from activities.host.job import NodeJob
from activities.host.manifest import literal
from activities.host.output import keep_output
from activities.host.task import NotStarted, refuses_the_object
from kube.api import Json, KubeError
from scheduler.claims.task_pods import cause_of_failure, start_delay


async def run_in_job(
    claimed: ClaimedNode,
    job: NodeJob,
    spec: Json,
    command: Sequence[str],
    env: dict[str, str],
    deadline: datetime,
    args: Sequence[str] = (),
) -> str:
    """Returns its termination message. A Job that has not ended by the deadline raises Abandoned."""
    spec = deepcopy(spec)
    container = spec["template"]["spec"]["containers"][0]
    container |= {"command": [*map(literal, command)], "args": [*args]}
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    try:
        await job.start_on_node(await claimed.current(), spec, env)
    except KubeError as error:
        if not refuses_the_object(error):
            raise
        raise NotStarted(f"the API server refused the Job: {error}") from None

    waiting = Waiting(f"Job {job.key} has not finished")
    try:
        await claimed.wait(deadline, lambda _: None if job.complete() else waiting, aloud=False)
    except Failed as failure:
        pod = next(reversed(await job.pods()), None)
        if not (job.seen and job.seen.has("Failed")):
            cause = start_delay(pod) if pod else "it has no pod on the node; see its Events"
            raise Abandoned("; ".join(filter(None, [failure.message, cause]))) from None
        if pod is None:
            raise
        await keep_output(claimed, "step", pod)
        raise Failed(f"its Job failed: {cause_of_failure(pod)[:300]}") from None
    statuses = (each for pod in await job.pods() if pod.phase == "Succeeded" for each in pod.statuses)
    return next((each.exit_message for each in statuses if each.exit_message), "")
