"""Starts the workflows that call webhooks. Fixed IDs make it one for each occasion, whoever starts it."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.base import now
from kube.notices import Stored
from models import keys
from models.notice import WorkloadNotice
from models.policy import Policy
from models.policy.notify import FIRST_TOPICS, Topic
from models.repair import NotificationSpec
from scheduler.common.text import digest

# Temporal forgets closed workflows, so a restarted worker could not tell that older news was told.
NEWS_FOR = timedelta(hours=12)


def is_heard(policy: Policy, topic: Topic) -> bool:
    return any(topic in hook.topics for hook in policy.notify.webhooks)


async def start_notification(temporal: Client, notification: NotificationSpec, occasion: str) -> None:
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            "Notification" if notification.topic in FIRST_TOPICS else "NotificationV2",
            notification,
            id=keys.notification_id(notification.topic, occasion),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_queue=keys.TASK_QUEUE,
            task_timeout=keys.HEARTBEAT_TIMEOUT,
            rpc_timeout=timedelta(seconds=10),
        )


async def announce(temporal: Client, stored: Stored, notice: WorkloadNotice) -> None:
    """Tells the webhooks of an Event's latest news, in the caller's words: a tenant can edit the Event."""
    told = stored.told
    if now() - told.announced < NEWS_FOR:
        message = f"{notice.workload}, of {notice.owner}: {notice.message}"
        notification = NotificationSpec(
            topic="workload",
            subject=notice.workload[:300],
            message=message[:1000],
            at=told.announced,
            workload=notice,
        )
        await start_notification(temporal, notification, digest(stored.uid, told.count))
