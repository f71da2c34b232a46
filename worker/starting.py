"""Starts the workflows that the worker's watchers decide on."""

from collections.abc import Mapping
from datetime import timedelta

from temporalio.client import Client

from models import keys
from models.values import Input
from workflows.calling import HEARTBEAT_TIMEOUT

RPC_PATIENCE = timedelta(seconds=10)


async def start(
    temporal: Client,
    workflow: str,
    request: Input,
    workflow_id: str,
    summary: str,
    *,
    memo: Mapping[str, object] | None = None,
    signal: str | None = None,
) -> None:
    """Raises WorkflowAlreadyStartedError if it runs, unless a signal is given."""
    await temporal.start_workflow(
        workflow,
        request,
        id=workflow_id,
        task_queue=keys.TASK_QUEUE,
        task_timeout=HEARTBEAT_TIMEOUT,
        static_summary=summary,
        memo=memo,
        start_signal=signal,
        start_signal_args=[memo[keys.SIGNATURE]] if signal and memo else [],
        rpc_timeout=RPC_PATIENCE,
    )
