"""Tells the webhooks of one occasion. It runs apart from the work, so a dead webhook delays nothing."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from activities.notify import NotifyActivities
from models import keys
from models.repair import Delivery, NotificationSpec
from workflows.calling import call, read_input

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=2), maximum_interval=timedelta(minutes=5))


@workflow.defn
class Notification:
    @workflow.run
    async def run(self, request: RawValue) -> None:
        await self.tell(read_input(NotificationSpec, request))

    async def tell(self, notification: NotificationSpec) -> None:
        deliveries = await call(NotifyActivities.address_notice, notification)
        if missed := [each for each in await asyncio.gather(*map(self.deliver, deliveries)) if each]:
            raise ApplicationError(
                f"gave up on the webhook in Secret {', '.join(missed)}", non_retryable=True
            )

    async def deliver(self, delivery: Delivery) -> str | None:
        """Returns the webhook's Secret if it could not be told."""
        try:
            await workflow.execute_activity_method(
                NotifyActivities.deliver_notice,
                delivery,
                task_queue=keys.WAIT_QUEUE,
                start_to_close_timeout=timedelta(minutes=1),
                schedule_to_close_timeout=delivery.give_up_after,
                retry_policy=_RETRY,
            )
        except ActivityError:
            return delivery.secret
        return None


@workflow.defn
class NotificationV2(Notification):
    """For newer topics. Release 0.1.0 would fail a Notification of one, but leaves this type to others."""

    @workflow.run
    async def run(self, request: RawValue) -> None:
        await self.tell(read_input(NotificationSpec, request))
