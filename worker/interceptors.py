"""What holds for every activity and every workflow."""

import asyncio
from typing import Any

from temporalio import activity, worker, workflow

from activities.errors import Failed, Refused, Unfinished
from activities.stalls import end_stall, is_refusal, show_stall
from kube.api import KubeError
from kube.cluster import Cluster
from models.repair import RepairRequest
from models.steps import ClaimRequest, MaintenanceSpec, Release, Step, Ticket
from workflows.calling import LOCAL_PATIENCE

HEARTBEAT_SECONDS = 2
# The workflow has a way on when an activity with such an argument fails. Any other must keep trying.
_MAY_FAIL = (Step, MaintenanceSpec, ClaimRequest)


class Guards(worker.Interceptor):
    def __init__(self, cluster: Cluster | None = None) -> None:
        """Without a cluster, as in a replay, refused writes are not shown."""
        self._cluster = cluster

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Activity(next, self._cluster)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Workflow


class _Activity(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, cluster: Cluster | None) -> None:
        super().__init__(next)
        self._cluster = cluster

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        heartbeat = asyncio.create_task(_keep_beating())
        patience = asyncio.timeout(LOCAL_PATIENCE.total_seconds() if activity.info().is_local else None)
        (argument,), cluster = input.args, self._cluster
        node, token = _subject(argument)
        try:
            async with patience:
                result = await super().execute_activity(input)
                if cluster and node and token:
                    await end_stall(cluster, node, token)
                return result
        except TimeoutError:
            if patience.expired():
                raise Unfinished from None
            raise
        except KubeError as error:
            if is_refusal(error, activity.info().attempt):
                if isinstance(argument, _MAY_FAIL) and not error.transient:
                    raise Failed(f"the API server refused: {error}") from None
                if cluster and node:
                    await show_stall(cluster, node, error, token)
            raise
        finally:
            heartbeat.cancel()


def _subject(argument: object) -> tuple[str | None, str | None]:
    """The node that an activity works on, and the token of the claim under which it does."""
    match argument:
        case Ticket() as ticket:
            return ticket.node, ticket.claim.token
        case Step(ticket=ticket) | Release(ticket=ticket):
            return ticket.node, ticket.claim.token
        case RepairRequest():
            return argument.spec.node, None
    return None, None


async def _keep_beating() -> None:
    while not activity.info().is_local:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


class _Workflow(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Readable(outbound))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        # Python would raise TypeError at a wrong number of arguments, and that hangs a workflow.
        if len(input.args) != 1:
            raise Refused(f"expected one JSON object as input, not {len(input.args)}")
        return await super().execute_workflow(input)

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        # A signal takes a signature at most, and anything more would fail the workflow's task.
        input.args = input.args[:1]
        await super().handle_signal(input)


class _Readable(worker.WorkflowOutboundInterceptor):
    """Words for Temporal's UI. Only its starter can give a workflow a summary, and tctl gives none."""

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.summary = input.summary or input.activity.replace("_", " ")
        workflow.set_current_details(f"Latest step: {input.summary}")
        return super().start_activity(input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        workflow.set_current_details(f"Latest step: {input.summary}")
        return super().start_local_activity(input)
