"""Starts one Notification for each occasion. Fixed names make it one, however many workers see it."""

import asyncio
import logging
from datetime import datetime, timedelta
from itertools import chain

from temporalio.client import Client
from temporalio.service import RPCError

from activities.base import now
from activities.telling import NEWS_FOR, is_heard, start_notification
from kube.changed_nodes import ChangedNodes
from kube.cluster import Cluster
from kube.events import leave_event
from models import keys
from models.cluster.node import Node
from models.stored import our_configmap
from scheduler.common.text import digest
from scheduler.fleet.gates import may_write
from scheduler.reports.neighbours import News, together
from scheduler.reports.notifications import Occasion, ledger_occasions, node_occasion, outcome_occasions
from worker.surprises import surviving

log = logging.getLogger(__name__)

# The cluster forgets Events, so a restarted worker could not tell that an older one was left.
_EVENT_LASTS = timedelta(hours=1)
# A node's own workflow leaves the node's Events.
_EVENTS = {"breaker": "BreakerOpen", "upgrade-paused": "UpgradePaused", "upgrade-done": "UpgradeDone"}
_GATHER_SECONDS = 0.25
_AFTER_AN_ERROR = timedelta(seconds=5)


async def notify(cluster: Cluster, temporal: Client) -> None:
    changed, of_nodes, faulty = ChangedNodes(cluster.snapshot), dict[str, Occasion](), dict[str, Node]()
    outcomes: dict[str, list[Occasion]] = {}
    told: set[object] = set()
    while True:
        for name in changed.take():
            of_nodes.pop(name, None)
            faulty.pop(name, None)
            outcomes.pop(name, None)
            with surviving(f"look for news of {name}"):
                if (node := cluster.snapshot.nodes.get(name)) and node.incident:
                    faulty[name] = node
                if node and (occasion := node_occasion(node)):
                    of_nodes[name] = occasion
                if node and (ended := [each for each in outcome_occasions(node) if _is_recent(each)]):
                    outcomes[name] = ended
        if not may_write(cluster.policy):
            await changed.wait()
            continue
        news: list[News] = []
        with surviving("look for news in the ledger"):
            alone = [*ledger_occasions(cluster.ledger.cached, now()), *chain(*outcomes.values())]
            told &= {each.identity for each in (*alone, *of_nodes.values())}
            news += [News(each, [each.identity]) for each in alone if each.identity not in told]
        with surviving("gather the news of nodes"):
            if untold := {name: each for name, each in of_nodes.items() if each.identity not in told}:
                news += together(cluster.policy.notify, faulty.values(), untold)
        look_again = await _tell_news(cluster, temporal, news, told)
        await asyncio.sleep(_GATHER_SECONDS)
        await changed.wait(*look_again)


async def _tell_news(
    cluster: Cluster, temporal: Client, news: list[News], told: set[object]
) -> list[datetime]:
    """Adds to `told`, and returns when the rest is due."""
    later = []
    for occasion, covers, due in news:
        if due and now() < due:
            later.append(due)
            continue
        with surviving(f"tell of {occasion.notification.topic} {occasion.notification.subject}"):
            try:
                if _is_recent(occasion):
                    await _tell(cluster, temporal, occasion)
            except RPCError as error:
                log.warning("could not start a notification, and will try again: %s", error)
                return [*later, now() + _AFTER_AN_ERROR]
        told.update(covers)
    return later


def _is_recent(occasion: Occasion) -> bool:
    return now() - occasion.notification.at < NEWS_FOR


async def _tell(cluster: Cluster, temporal: Client, occasion: Occasion) -> None:
    notification, name = occasion.notification, digest(*occasion.identity)
    ledger, reason = our_configmap(cluster.snapshot, keys.LEDGER_CONFIGMAP), _EVENTS.get(notification.topic)
    if ledger and reason and now() - notification.at < _EVENT_LASTS:
        warning = notification.topic != "upgrade-done"
        await leave_event(cluster.api, ledger, reason, notification.message, occasion=name, warning=warning)
    if is_heard(cluster.policy, notification.topic):
        await start_notification(temporal, notification, name)
