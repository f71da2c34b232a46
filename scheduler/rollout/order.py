"""Which nodes an upgrade takes next. `select` decides, for the run and for every wave of a forecast."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from models.values import share_of
from scheduler.common.text import stamp
from scheduler.fleet.windows import next_start, window_refusal
from scheduler.placement.candidates import Candidate
from scheduler.placement.owed_places import owed_to_replacements
from scheduler.rollout.batch import Batch
from scheduler.rollout.closing import CLOSURES, Closing, close, rest_after_reopening
from scheduler.rollout.progress import room_needed
from scheduler.rollout.queue import CandidateQueue
from scheduler.rollout.time_limits import worth_waiting_for

_CLOSED = "its gang has been stopped, and it is kept free for one of the next waves"


@dataclass(frozen=True)
class Start:
    nodes: tuple[str, ...]
    """To be claimed in one compare-and-swap."""
    evict_after: datetime | None = None
    """Set for an early cordon: until then the GPU work on the nodes may run to its end."""


@dataclass(frozen=True)
class Choice:
    """A selection, node by node. Every pending node is in exactly one of `start`, `waiting` and `blocked`."""

    start: list[Start] = field(default_factory=list)
    waiting: Mapping[str, str] = field(default_factory=dict)
    blocked: Mapping[str, str] = field(default_factory=dict)
    """These will not clear by themselves."""
    wake_at: datetime | None = None
    """When the answer changes by time alone."""
    no_schedule: frozenset[str] = frozenset()
    """Waiting nodes of a split gang. Their `keys.OUTDATED_TAINT` must be NoSchedule before any start."""
    closing: Closing = field(default_factory=Closing)
    """The waiting nodes to close to new work, so that they can run empty."""


class Wait(NamedTuple):
    reason: str
    until: datetime | None = None


class Selection(NamedTuple):
    batch: Batch
    """What is to start."""
    waits: Mapping[Candidate, Wait]
    """Why candidates were set aside or refused. The others wait for a place in the budget."""
    closed: Wait | None = None
    """Set before `startAt`, and outside the maintenance windows."""

    @property
    def wake_at(self) -> datetime | None:
        waits = [self.closed] if self.closed else self.waits.values()
        return min(filter(None, map(attrgetter("until"), waits)), default=None)


def choose(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    pending: Collection[str],
    now: datetime,
    *,
    at_most: int | None = None,
    trials: Sequence[tuple[str, ...]] = (),
) -> Choice:
    """Call it again whenever the cluster or the ledger changes, and at `wake_at`.

    `pending` are the nodes that need the upgrade, are in service and are unclaimed. `at_most` is the number
    of canaries still wanted; it is exceeded only where nothing smaller than a gang is to be had.
    """
    queue = CandidateQueue(snapshot, policy, ledger, record, pending, now, trials)
    for other in ledger.upgrades.values() if record.spec.action != "drain" else ():
        queue.budget.take(room_needed(other))
    choice = choice_of(queue, select(queue, at_most))
    starting = {node for start in choice.start for node in start.nodes}
    closing = close(queue, choice.waiting.keys() - choice.no_schedule, starting, at_most)
    wake_at = min(filter(None, [choice.wake_at, closing.wake_at]), default=None)
    return replace(choice, closing=closing, wake_at=wake_at)


def select(queue: CandidateQueue, at_most: int | None = None) -> Selection:
    """What to start at the queue's moment. `at_most` is the number of canaries still wanted."""
    canary = at_most is not None
    batch = Batch(queue, queue.budget.after_returning(()), queue.ledger.claims, at_most)

    if queue.opens_at and queue.now < queue.opens_at:
        return Selection(batch, {}, Wait(f"it starts at {stamp(queue.opens_at)}", queue.opens_at))

    # 1. Take the nodes that are out already. They are empty, and may be all that fills the budget.
    waits = {each: Wait(refusal) for each in queue.quarantined if (refusal := batch.offer_quarantined(each))}

    # 2. Outside the maintenance windows, take no node that is in service.
    if closed := window_refusal(queue.calendar, queue.now):
        return Selection(batch, waits, Wait(*closed))

    # 3. Set aside what is protected for now, and the work that the deadline lets run on.
    begin = queue.evictions_due(canary=canary)
    not_due = _not_due(queue, begin)
    waits |= not_due

    # 4. For a canary, wait for the nodes that the spec names, and prefer waiting to stopping a gang.
    if canary:
        for candidate in filter(queue.is_named, not_due):
            batch.keep_canary_place(candidate)
        waits = (
            _too_few_to_measure(queue) if queue.team_size > 1 else _gangs_unfit_for_canary(queue)
        ) | waits

    # 5. Offer the rest in order, until the budget is full.
    for candidate in () if batch.full else queue.all_but(waits, canary=canary):
        early = queue.now < begin and candidate.only_spare_replicas
        if early and (reason := batch.last_replica(candidate)):
            waits[candidate] = Wait(reason, begin)
        elif wait := _offer(queue, batch, candidate):
            waits[candidate] = wait
        if batch.full:
            break

    # 6. With places to spare, cordon some of what was set aside, so that its work can run out.
    if not (canary or batch.full):
        _cordon_early(queue, batch, not_due, begin)
    return Selection(batch, waits)


def _not_due(queue: CandidateQueue, evictions_begin: datetime) -> dict[Candidate, Wait]:
    not_due: dict[Candidate, Wait] = {}
    if queue.now < evictions_begin:
        busy = [
            each
            for each in queue.candidates
            if each.jobs and each.nodes[0] not in queue.closed and not _moves_freely(queue, each)
        ]
        wait = Wait(f"waits for its work to end, until {stamp(evictions_begin)}", evictions_begin)
        not_due = dict.fromkeys(busy, wait) | _kept_for_replacements(queue)
    elif queue.record.deadline and not queue.is_future:
        busy = [each for each in queue.candidates if each.jobs and each.nodes[0] not in queue.closed]
        for each, end in worth_waiting_for(queue, busy).items():
            not_due[each] = Wait(f"waits for its work to reach its time limit, at {stamp(end)}", end)
    return not_due | {each: Wait(blocker.reason, blocker.until) for each, blocker in queue.delayed.items()}


def _kept_for_replacements(queue: CandidateQueue) -> dict[Candidate, Wait]:
    """A node that lost a pod while it was closed is not taken from under that pod's successor."""
    rest, kept = rest_after_reopening(queue.policy), {}
    closures = queue.snapshot.find(CLOSURES, True)
    for each in queue.candidates if closures and not queue.is_future else ():
        closure = None if each.jobs else closures.get(each.nodes[0])
        until = closure and (queue.now if closure.closed else closure.since) + rest
        if (
            until
            and until > queue.now
            and (owed := owed_to_replacements(queue.snapshot, queue.policy, each.nodes))
        ):
            kept[each] = Wait(f"it is left to {min(owed.values())}, which replaces a pod", until)
    return kept


def _moves_freely(queue: CandidateQueue, candidate: Candidate) -> bool:
    """A service's work never ends, so nothing is gained by waiting for it."""
    return candidate.only_spare_replicas and not queue.capacity_refusal(candidate)


def _too_few_to_measure(queue: CandidateQueue) -> dict[Candidate, Wait]:
    small = [each for each in queue.candidates if len(each.nodes) < queue.team_size]
    wait = Wait(f"the canary goes first, and its benchmarks need {queue.team_size} nodes")
    return dict.fromkeys(small, wait) if len(small) < len(queue.candidates) else {}


def _gangs_unfit_for_canary(queue: CandidateQueue) -> dict[Candidate, Wait]:
    """Gangs that the spec does not name, while a canary is out or a single node is to be had."""
    gangs = [each for each in queue.candidates if len(each.nodes) > 1 and not queue.is_named(each)]
    singles = (each for each in queue.candidates if len(each.nodes) == 1)
    usable = (not (queue.needs_capacity(each) and queue.capacity_refusal(each)) for each in singles)
    out = (claim.upgrade == queue.record.spec.name for claim in queue.ledger.claims.values())
    if gangs and (any(out) or any(usable)):
        return dict.fromkeys(gangs, Wait("the canary goes first, on nodes outside gangs"))
    return {}


def _offer(queue: CandidateQueue, batch: Batch, candidate: Candidate) -> Wait | None:
    notice, evict_after = queue.policy.scheduling.notice, None
    if candidate.nodes[0] in queue.closed:
        evict_after = _end_of_gangs_notice(queue, candidate)
    elif notice and candidate.jobs:
        evict_after = next_start(queue.calendar, queue.now + notice, queue.duration(candidate))
        if evict_after is None:
            return Wait("no maintenance window is open after the notice that its work must be given")
    if candidate.slurm_until and candidate.slurm_until > (evict_after or queue.now):
        longest = queue.now + queue.policy.scheduling.longest_protection
        evict_after = next_start(
            queue.calendar, min(candidate.slurm_until, longest), queue.duration(candidate)
        )
        if evict_after is None:
            return Wait("no maintenance window is open after its Slurm jobs have ended")
    # A checkpoint must fit the window too. One that follows a notice is known to fit its later window.
    checkpoints_now = candidate.notice and not evict_after
    if checkpoints_now and (closed := window_refusal(queue.calendar, queue.now, queue.duration(candidate))):
        return Wait(*closed)
    refusal = batch.offer(candidate, evict_after)
    return Wait(refusal) if refusal else None


def _end_of_gangs_notice(queue: CandidateQueue, part: Candidate) -> datetime | None:
    """A split gang runs on during the notice of its first wave, and no later wave may cut that short."""
    claims = (queue.ledger.claims.get(node) for gang in part.stopped + part.shrunk for node in gang.nodes)
    ends = [claim.evict_after for claim in claims if claim and claim.evict_after]
    return max((end for end in ends if end > queue.now), default=None)


def _cordon_early(
    queue: CandidateQueue, batch: Batch, not_due: Mapping[Candidate, Wait], evictions_begin: datetime
) -> None:
    """Stops new work from landing where the old could otherwise never run out."""
    places = share_of(queue.policy.budget.max_early_cordons, queue.budget.fleet_size)
    claims = queue.ledger.claims.values()
    places -= sum(bool(claim.evict_after and claim.evict_after > queue.now) for claim in claims)
    places -= sum(len(candidate.nodes) for candidate in batch.evict_after)
    after_notice = queue.now + queue.policy.scheduling.notice
    # Job lengths have a long tail, so the youngest work is the likeliest to end soon and free its place.
    for candidate in sorted(not_due, key=lambda each: (-each.since, each.nodes)) if places > 0 else ():
        until = not_due[candidate].until
        if until is None or len(candidate.nodes) > places or candidate in queue.to_split:
            continue
        earliest = max(until, evictions_begin, after_notice)
        evict_after = next_start(queue.calendar, earliest, queue.duration(candidate))
        if evict_after and not batch.offer(candidate, evict_after):
            places -= len(candidate.nodes)
        if batch.full:
            return


def choice_of(queue: CandidateQueue, selection: Selection) -> Choice:
    """Gives every node of the queue its start or its reason."""
    batch, closed = selection.batch, selection.closed
    waiting = dict.fromkeys(
        _nodes([*queue.quarantined, *queue.candidates]), closed.reason if closed else batch.full or ""
    )
    waiting |= {node: wait.reason for candidate, wait in selection.waits.items() for node in candidate.nodes}
    waiting |= dict.fromkeys(batch.split_off, _CLOSED)
    for node in _nodes(batch.taken):
        waiting.pop(node, None)

    hopeless: Sequence[Candidate] = ()
    if closed and closed.until is None:
        hopeless = queue.candidates
    elif not (batch.taken or queue.ledger.claims):
        # No node is on its way back, so nothing that we do will make room.
        hopeless = batch.crowded
    blocked = {**queue.blocked, **{node: waiting.pop(node) for node in _nodes(hopeless)}}
    starts = [Start(candidate.nodes, batch.evict_after.get(candidate)) for candidate in batch.taken]
    no_schedule = frozenset(waiting.keys() & (queue.closed | batch.split_off))
    return Choice(starts, waiting, blocked, selection.wake_at, no_schedule)


def _nodes(candidates: Sequence[Candidate]) -> list[str]:
    return [node for candidate in candidates for node in candidate.nodes]
