"""What stands in the way of a drain."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from models.policy.drain import Safeguard
from scheduler.common.text import some, stamp


@dataclass(frozen=True)
class Blocker:
    pod: str
    """As `namespace/name`. The reason names it too, and reads on its own."""
    reason: str
    lasting: bool = False
    """Waiting will not clear it."""
    until: datetime | None = None
    """When it ends, if that is known."""
    forced: bool = False
    """Only the deletion at the drain's timeout will clear it."""
    waived_for: Literal["repair", "rollback"] | None = None
    """The kind of work that goes ahead in spite of it."""
    safeguard: Safeguard | None = None
    """The name under which the policy can waive it on a faulty node."""
    notice: Literal["work", "checkpoint"] | None = None
    """Set if it is only time that the pod was promised: to run on, or to write a checkpoint."""


def in_force(blockers: Iterable[Blocker], now: datetime, patience: timedelta) -> list[Blocker]:
    """The blockers that still stand, once each and worst first. One that outlasts `patience` is lasting."""
    standing = [
        replace(each, lasting=True) if each.until and each.until - now > patience else each
        for each in dict.fromkeys(blockers)
        if each.until is None or each.until > now
    ]
    return sorted(standing, key=lambda each: (not each.lasting, now - (each.until or now), each.reason))


def first_end(blockers: Iterable[Blocker]) -> datetime | None:
    return min((blocker.until for blocker in blockers if blocker.until), default=None)


def with_notices_merged(blockers: Iterable[Blocker]) -> list[Blocker]:
    """For people: the pods that have the same kind of notice share one sentence, where the first stood."""
    groups: dict[object, list[Blocker]] = {}
    for each in blockers:
        groups.setdefault((each.notice, bool(each.until)) if each.notice else each, []).append(each)
    return [_merged(group) if group[0].notice and len(group) > 1 else group[0] for group in groups.values()]


def _merged(group: list[Blocker]) -> Blocker:
    pods = {each.pod for each in group}
    who, until = (
        f"{len(pods)} pods ({some(pods, 2)})",
        max(filter(None, (b.until for b in group)), default=None),
    )
    if until is None:
        reason = f"{who} are being asked for a checkpoint"
    elif group[0].notice == "checkpoint":
        reason = f"{who} have until {stamp(until)} to write a checkpoint"
    else:
        reason = f"{who} may run until {stamp(until)}"
    return replace(group[0], reason=reason, until=until)
