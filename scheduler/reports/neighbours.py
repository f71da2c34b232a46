"""Makes one piece of news of the faults that share a rack or a switch."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from models.cluster.node import Node
from models.history import State
from models.policy.notify import NotifyPolicy
from models.repair import NotificationSpec
from scheduler.common.parsing import named_like
from scheduler.common.text import some
from scheduler.reports.notifications import Occasion

# A neighbour that needs an approval asks for it within seconds of its cordon.
_LONGEST_WAIT = {"approval": timedelta(seconds=3), "quarantine": timedelta(hours=1)}


class News(NamedTuple):
    occasion: Occasion
    covers: list[tuple[object, ...]]
    """The identities of all the occasions that it tells of."""
    due: datetime | None = None
    """Until when it waits for neighbours that are still being repaired."""


def together(
    settings: NotifyPolicy, faulty: Collection[Node], untold: Mapping[str, Occasion]
) -> Iterator[News]:
    """`faulty` are the nodes that have an incident, and `untold` is by node."""
    places: defaultdict[str, list[Node]] = defaultdict(list)
    places_of: defaultdict[str, list[tuple[str, datetime]]] = defaultdict(list)
    for node in faulty:
        if node.incident and node.incident.request is None:
            for key in sorted(
                key for key in node.labels if node.labels[key] and named_like(key, settings.group_by)
            ):
                places[place := f"{key}={node.labels[key]}"].append(node)
                places_of[node.name].append((place, node.incident.since))

    left = dict(sorted(untold.items(), key=lambda each: (each[1].notification.at, each[0])))
    while left:
        name, first = next(iter(left.items()))
        near = {
            place: [
                node
                for node in places[place]
                if node.incident and abs(node.incident.since - since) < settings.group_within
            ]
            for place, since in places_of[name]
        }
        place = max(near, key=lambda each: len(near[each]), default="")
        neighbours, topic = near.get(place, []), first.notification.topic
        alike = [
            node for node in neighbours if node.name in left and left[node.name].notification.topic == topic
        ]
        told = [left.pop(each) for each in sorted({name, *(node.name for node in alike)})]
        waits = any(node.token or node.state == State.FAULTY for node in neighbours)
        due = first.notification.at + min(settings.group_within, _LONGEST_WAIT[topic]) if waits else None
        occasion = first if len(told) == 1 else _of_many(place, alike, told)
        yield News(occasion, [each.identity for each in told], due)


def _of_many(place: str, nodes: list[Node], told: list[Occasion]) -> Occasion:
    # Under the latest one's identity, a restarted worker may repeat a node, but never leaves one out.
    latest = max(told, key=lambda each: (each.notification.at, each.notification.subject))
    faults = {name for node in nodes if node.incident for name in node.incident.names}
    states = " or ".join(sorted({node.state or "" for node in nodes}))
    opening = f"{len(nodes)} nodes that share {place} faulted together ({some(faults, 5)}), and are {states}"
    # As many whole names as fit.
    listings = (f"{opening}: {some([node.name for node in nodes], most)}" for most in range(18, 0, -1))
    message = next((each for each in listings if len(each) <= 1000), opening)
    gpus = [f"{node.name}: {each}" for node in nodes if node.incident for each in node.incident.culprits]
    tied = (f"{message}. {some(gpus, most)}" for most in range(min(len(gpus), 18), 0, -1))
    message = next((each for each in tied if len(each) <= 1000), message)
    topic, at = latest.notification.topic, latest.notification.at
    return Occasion(
        latest.identity, NotificationSpec(topic=topic, subject=place[:300], message=message[:1000], at=at)
    )
