"""How workflows read their input and call activities."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from activities.errors import Abandoned, Failed, Faulted, Halted, Refused, Withdrawn
from models import keys
from models.document import InputError, read_document
from models.signature import Signature, read_signature

Model = TypeVar("Model", bound=BaseModel)
Argument = TypeVar("Argument")
Result = TypeVar("Result")

HEARTBEAT_TIMEOUT = keys.HEARTBEAT_TIMEOUT
LOCAL_PATIENCE = timedelta(seconds=3)
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=250), maximum_interval=timedelta(seconds=5))
_ERRORS = {error.__name__: error for error in (Abandoned, Failed, Faulted, Halted, Refused, Withdrawn)}


def read_input(model: type[Model], request: RawValue) -> Model:
    """Input arrives raw: left to the SDK, a bad one would fail the workflow's task again and again."""
    try:
        return read_document(model, request.payload.data)
    except InputError as error:
        raise Refused(str(error)) from None


def starter() -> Signature:
    """The signature of whoever started this run."""
    return read_signature(workflow.memo_value(keys.SIGNATURE, None))


async def call(
    method: Callable[[Any, Argument], Awaitable[Result]],
    argument: Argument,
    *,
    waits: bool = False,
    give_up_after: timedelta | None = None,
    summary: str | None = None,
) -> Result:
    """Retries until the activity ends in a result or a StepError, which is raised again here."""
    try:
        handle = workflow.start_activity_method(
            method,
            argument,
            task_queue=keys.WAIT_QUEUE if waits else keys.TASK_QUEUE,
            start_to_close_timeout=timedelta(days=365) if waits else timedelta(minutes=5),
            schedule_to_close_timeout=give_up_after,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY,
            # Compensation must not overtake an effect that is still under way.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )
        return await _unless_cancelled(handle)
    except ActivityError as error:
        _raise_if_final(error.cause)
        if isinstance(error.cause, ActivityTimeout):
            raise Abandoned(f"{error.activity_type} found no working worker in time") from None
        raise Abandoned(f"{error.activity_type} kept failing: {error.cause}") from None


async def call_brief(
    method: Callable[[Any, Argument], Awaitable[Result]], argument: Argument, *, summary: str
) -> Result:
    """Runs a step of a few requests. Its first attempt is a local activity, which saves round trips.

    Later ones are not: while a local activity runs, history grows and queries go unanswered.
    """
    try:
        handle = workflow.start_local_activity_method(
            method,
            argument,
            start_to_close_timeout=2 * LOCAL_PATIENCE,
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )
        return await _unless_cancelled(handle)
    except FailureError as error:
        _raise_if_final(error.cause if isinstance(error, ActivityError) else error)
    return await call(method, argument, summary=summary)


async def _unless_cancelled(handle: Awaitable[Result]) -> Result:
    """An activity that ends before it hears of a cancellation swallows it, and the workflow would go on."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        return await handle
    finally:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


def _raise_if_final(cause: BaseException | None) -> None:
    match cause:
        case CancelledError():
            raise asyncio.CancelledError from None
        case ApplicationError(type=str(kind)) if kind in _ERRORS:
            raise _ERRORS[kind](cause.message) from None
