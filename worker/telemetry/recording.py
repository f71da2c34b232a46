"""Times and traces every workflow and activity, so that none of them needs to know."""

import asyncio
import logging
import time
from collections import deque
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from opentelemetry import metrics, trace
from temporalio import activity, worker, workflow
from temporalio.exceptions import ApplicationError, FailureError

from activities.errors import Halted, Unfinished, Withdrawn
from models.document import InputError, read_document
from models.values import NodeName, Record
from worker.telemetry.logs import current_node
from worker.telemetry.traces import Traces

log = logging.getLogger(__name__)

# From a cordon to a wait for a long job.
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
_histogram = partial(
    metrics.get_meter("gpurefit").create_histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS
)
_steps = _histogram("gpurefit.step.duration", description="Attempts at a step.")
_operations = _histogram("gpurefit.operation.duration", description="Workflow runs that ended.")
# Temporal has a workflow end a second time if an event, such as a child's end, came during the first.
_ended_runs: deque[str] = deque(maxlen=1000)


class Recording(worker.Interceptor):
    def __init__(self, traces: Traces | None) -> None:
        self._traces = traces

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Activity(next, self._traces)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        class Bound(_Workflow):
            traces = self._traces

        return Bound


class _Activity(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, traces: Traces | None) -> None:
        super().__init__(next)
        self._traces = traces

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        info, node = activity.info(), _node_in(input.args[0]) if input.args else None
        # Never reset: the task is this activity's own, and the SDK logs its failure afterwards.
        current_node.set(node)
        run_id, step = info.workflow_run_id or "", info.activity_type
        attributes = _attributes(info.workflow_id or "", run_id, node) | {"temporal.attempt": info.attempt}
        traced = (
            self._traces.step(step, run_id, attributes) if self._traces else nullcontext(trace.INVALID_SPAN)
        )
        started, outcome = time.monotonic(), "done"
        with traced as span:
            try:
                return await super().execute_activity(input)
            except BaseException as error:
                outcome, failure = _ending(error)
                if failure is not None:
                    span.set_status(trace.StatusCode.ERROR, failure)
                raise
            finally:
                span.set_attribute("gpurefit.outcome", outcome)
                _steps.record(time.monotonic() - started, {"step": step, "outcome": outcome})


class _Workflow(worker.WorkflowInboundInterceptor):
    traces: Traces | None

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        try:
            result = await super().execute_workflow(input)
        except (FailureError, asyncio.CancelledError, workflow.ContinueAsNewError) as error:
            # Any other exception ends only the workflow's task, which is then tried again.
            self._ended(input, *_ending(error))
            raise
        outcome = getattr(result, "outcome", None) or getattr(result, "phase", None) or "done"
        self._ended(input, str(outcome), None)
        return result

    def _ended(self, input: worker.ExecuteWorkflowInput, outcome: str, failure: str | None) -> None:
        if workflow.unsafe.is_replaying() or workflow.info().run_id in _ended_runs:
            return
        info, now = workflow.info(), workflow.now()
        _ended_runs.append(info.run_id)
        kind, started = info.workflow_type, info.workflow_start_time
        with workflow.unsafe.sandbox_unrestricted():
            node = _node_asked_for(input)
            log.info("%s ended: %s", info.workflow_id, failure or outcome, extra={"node": node})
            _operations.record((now - started).total_seconds(), {"workflow": kind, "outcome": outcome})
            if self.traces:
                related = (info.parent and info.parent.run_id, info.continued_run_id)
                self.traces.run_ended(
                    kind,
                    info.run_id,
                    _attributes(info.workflow_id, info.run_id, node) | {"gpurefit.outcome": outcome},
                    lasted=(started, now),
                    related_runs=[run for run in related if run],
                    failure=failure,
                )


def _ending(error: BaseException) -> tuple[str, str | None]:
    """The outcome, and what may be said of a failure. Only our own errors' texts are known to be safe."""
    match error:
        case workflow.ContinueAsNewError():
            return "continued", None
        case asyncio.CancelledError():
            return "cancelled", None
        case Halted() | Unfinished() | Withdrawn():
            return type(error).__name__.lower(), None
        case ApplicationError(type=str(kind)):
            return kind.lower(), error.message
    return "error", type(error).__name__


def _attributes(workflow_id: str, run_id: str, node: str | None) -> dict[str, str | int]:
    about: dict[str, str | int] = {"temporal.workflow.id": workflow_id, "temporal.run.id": run_id}
    return about | {"k8s.node.name": node} if node else about


def _node_in(argument: object) -> str | None:
    node = getattr(getattr(argument, "ticket", argument), "node", None)
    return node if isinstance(node, str) else None


class _AboutNode(Record):
    node: NodeName | None = None


def _node_asked_for(input: worker.ExecuteWorkflowInput) -> str | None:
    with suppress(InputError, IndexError, AttributeError):
        return read_document(_AboutNode, input.args[0].payload.data).node
    return None
