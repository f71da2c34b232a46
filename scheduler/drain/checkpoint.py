"""The checkpoint handshake: a pod that opts in is told first, and goes when it answers or its notice ends."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.policy import Policy
from models.values import parse_duration
from scheduler.common.parsing import moment
from scheduler.common.text import quoted, stamp
from scheduler.drain.blocker import Blocker

_CLOCK_SKEW = timedelta(minutes=1)


def notice_of(policy: Policy, pod: Pod, problems: list[str] | None = None) -> timedelta:
    """The notice that the pod is due. One that opted in with an unreadable value gets the most."""
    text = pod.annotations.get(keys.CHECKPOINT_NOTICE)
    if text is None or pod.phase != "Running":
        return timedelta()
    try:
        return min(parse_duration(text), policy.drain.max_checkpoint_notice)
    except ValueError:
        if problems is not None:
            problems.append(
                f"{keys.CHECKPOINT_NOTICE}: {quoted(text)} is not a duration; given the most allowed"
            )
        return policy.drain.max_checkpoint_notice


def drain_began(policy: Policy, node: Node | None, now: datetime) -> datetime:
    """A request older than this belongs to an earlier drain."""
    since = moment(node.annotations.get(keys.SINCE)) if node else None
    # A request may be written in whole seconds.
    return since.replace(microsecond=0) if since else now - policy.drain.timeout


def gang_drain_began(policy: Policy, own: datetime, nodes: Iterable[Node], now: datetime) -> datetime:
    """A gang has one clock, so a request that the drain of another of its nodes has made counts too."""
    others = min((drain_began(policy, node, now) for node in nodes if node.token), default=own)
    # A node that was cordoned days ahead must not revive the request of a drain that was given up.
    return min(own, max(others, now - policy.drain.timeout))


def _requested_at(pod: Pod, began: datetime, now: datetime) -> datetime | None:
    """When this drain told the pod, if it has."""
    requested = moment(pod.annotations.get(keys.CHECKPOINT_REQUESTED))
    return requested if requested and began <= requested <= now + _CLOCK_SKEW else None


def checkpoint_blocker(policy: Policy, pod: Pod, began: datetime, now: datetime) -> Blocker | None:
    """Stands until the pod has been told, and has answered or run out of notice."""
    notice = notice_of(policy, pod)
    if not notice:
        return None
    requested = _requested_at(pod, began, now)
    if requested is None:
        return Blocker(pod.key, f"{pod.key} is being asked for a checkpoint", notice="checkpoint")
    # The answer is the request's value, or the time at which the checkpoint was written.
    answered = moment(pod.annotations.get(keys.CHECKPOINT_DONE))
    until = requested + notice
    if now >= until or (answered and answered >= requested.replace(microsecond=0)):
        return None
    reason = f"{pod.key} has until {stamp(until)} to write a checkpoint"
    return Blocker(pod.key, reason, until=until, notice="checkpoint")
