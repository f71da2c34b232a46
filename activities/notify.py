"""Calls webhooks. Their URLs are secrets, so nothing here returns, logs or raises one."""

import html

import aiohttp
from temporalio import activity

from activities.base import Activities
from activities.errors import Refused
from kube.api import Json
from kube.secrets import read_secret
from models.repair import Delivery, NotificationSpec
from scheduler.reports.notifications import link_to

_TIMEOUT = aiohttp.ClientTimeout(total=15)


class WebhookError(Exception):
    pass


class NotifyActivities(Activities):
    @activity.defn
    async def address_notice(self, notice: NotificationSpec) -> list[Delivery]:
        settings = self.cluster.policy.notify
        return [
            Delivery(notice=notice, secret=hook.secret, key=hook.key, give_up_after=settings.give_up_after)
            for hook in settings.webhooks
            if notice.topic in hook.topics
        ]

    @activity.defn
    async def deliver_notice(self, delivery: Delivery) -> None:
        hooks, name = self.cluster.policy.notify.webhooks, f"the webhook in Secret {delivery.secret}"
        hook = next(
            (each for each in hooks if (each.secret, each.key) == (delivery.secret, delivery.key)), None
        )
        if hook is None:
            raise Refused(f"{name} is not in the policy")
        url = (await read_secret(self.cluster.api, hook.secret)).get(hook.key, "").strip()
        if not url.startswith(("https://", "http://")):
            raise WebhookError(f"Secret {hook.secret} has no URL under `{hook.key}`")
        cluster, notice = self.cluster, delivery.notice
        named, link = cluster.policy.cluster_name, link_to(cluster.policy, cluster.ledger.cached, notice)
        body = (
            slack_form(notice, named, link)
            if hook.format == "slack"
            else notice.model_dump(mode="json") | {"cluster": named, "link": link}
        )
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
                session.post(url, json=body, allow_redirects=False) as response,
            ):
                problem = None if response.status < 300 else f"answered {response.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            problem = f"does not answer ({type(error).__name__})"
        # Raised out here, so that it has no context that holds the URL.
        if problem:
            raise WebhookError(f"{name} {problem}")


def slack_form(notice: NotificationSpec, cluster: str = "", link: str = "") -> Json:
    text = f"gpurefit on {cluster}: {notice.message}" if cluster else f"gpurefit: {notice.message}"
    # A condition's message must not be able to ping a channel or hide a link.
    return {"text": html.escape(text, quote=False) + (f" <{html.escape(link)}|Open>" if link else "")}
