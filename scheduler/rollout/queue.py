"""An upgrade's pending nodes at one moment: which can never go, and in what order the others should."""

import copy
import math
from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from itertools import chain, filterfalse
from operator import attrgetter
from typing import NamedTuple, Self

from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from models.values import format_duration
from scheduler.benchmarks.soak import soak_length
from scheduler.claims.admission import in_line_for_repair
from scheduler.claims.benchmarking import measures_changes, team_size
from scheduler.claims.budget import Budget
from scheduler.drain.blocker import Blocker, in_force
from scheduler.fleet.gates import is_urgent
from scheduler.fleet.node_state import is_parked, is_split_off
from scheduler.fleet.windows import last_start, next_start
from scheduler.placement.candidates import Candidate, candidate_of, candidates_of, together
from scheduler.placement.what_if import WhatIf
from scheduler.rollout.allowances import Allowances
from scheduler.rollout.ranking import Ranking
from scheduler.rollout.schedule import opens_at
from scheduler.rollout.teams import in_teams, trial_candidates

# Nodes take longer than expected more often than not.
_DEADLINE_MARGIN = 1.25
# A forecast reckons the start of evictions anew each time that the queue has changed by a twentieth.
_RECKONINGS = 20


class _Reckoning(NamedTuple):
    size: int
    canary: bool
    begin: datetime


class CandidateQueue:
    """All that `select` decides on. A queue never changes: `later` makes the one of a later moment."""

    calendar: Policy
    """The policy, without its windows and freezes if the upgrade is urgent."""
    budget: Budget
    at_rest: Budget
    """The budget as it will be once the claims and repairs are over, and quarantined candidates are back."""
    what_if: WhatIf
    what_if_later: WhatIf
    """Trials like `what_if`'s, in which the nodes that are claimed now are back in service."""
    blocked: Mapping[str, str]
    quarantined: Sequence[Candidate]
    """Nodes that are out already: quarantined, kept for it, or to be released. They are not `candidates`."""
    candidates: Sequence[Candidate]
    """Those that are not blocked."""
    delayed: Mapping[Candidate, Blocker]
    """Those of them that must wait, with what they will wait for longest."""
    to_split: Set[Candidate]
    """Those of them that are larger than the budget."""
    closed: Set[str]
    """The nodes left of a gang that is being split."""
    team_size: int
    """How many nodes must be taken together to be measured."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        ledger: Ledger,
        record: UpgradeRecord,
        pending: Collection[str],
        now: datetime,
        trials: Sequence[tuple[str, ...]] = (),
    ) -> None:
        self.snapshot, self.policy, self.ledger, self.record, self.now = snapshot, policy, ledger, record, now
        # The policy can take urgency back from an upgrade that runs. A new one is checked when it is entered.
        urgent = is_urgent(policy, record.spec) if record.spec.name in ledger.upgrades else record.spec.urgent
        self.calendar = _without_windows(policy) if urgent else policy
        nodes = snapshot.nodes
        retaken = [name for name in pending if is_parked(nodes[name])]
        self.opens_at = opens_at(snapshot, policy, record, pending)
        self.quarantined = [candidate_of(snapshot, policy, (name,)) for name in sorted(retaken)]
        self.budget = Budget(snapshot, policy, ledger, record.spec)
        self._repairs = in_line_for_repair(snapshot, policy, ledger, self.budget.unavailable)
        self.at_rest = self.budget.after_returning([*ledger.claims, *retaken, *self._repairs])
        self.what_if = WhatIf(snapshot, policy, ledger.claims)
        self.what_if_later = (
            WhatIf(snapshot, policy, returning=ledger.claims) if ledger.claims else self.what_if
        )
        self._splits = policy.scheduling.split_gangs and record.spec.action != "drain"
        drains = [name for name, other in ledger.upgrades.items() if other.spec.action == "drain"]
        self.closed = {name for name in pending if self._splits and is_split_off(nodes[name], drains)}
        self.allowances = Allowances(snapshot, drains_under_way=bool(ledger.claims))
        self._named = frozenset(record.spec.first)
        self._capacity_refusals: dict[Candidate, str | None] = {}
        self._reckoned: _Reckoning | None = None
        self.is_future = self._sorted_for_canary = False
        in_service = set(pending).difference(retaken)
        measures = record.spec.action == "test" or measures_changes(policy, record)
        self.team_size = team_size(policy, record.spec.benchmarks) if measures else 1
        if record.spec.gives_way or (record.spec.action == "test" and self.team_size > 1):
            self._sort_out(trial_candidates(snapshot, policy, record.spec, in_service, trials))
        elif record.spec.action == "drain" and in_service:
            self._sort_out([candidate_of(snapshot, policy, tuple(sorted(in_service)))])
        else:
            candidates = candidates_of(snapshot, policy, in_service, self.closed)
            self._sort_out(in_teams(snapshot, policy, record.spec, candidates, self.team_size))

    def later(
        self,
        now: datetime,
        claims: dict[str, Claim],
        chosen: Collection[Candidate],
        split_off: Set[str],
        *,
        canary: bool,
    ) -> Self:
        """The queue at `now`, if `chosen` were started, only `claims` were still out, and no job ended.

        `split_off` are the nodes of a chosen gang that were left for later waves.
        """
        other = copy.copy(self)
        other.now, other.ledger = now, self.ledger.model_copy(update={"claims": claims})
        started = {node for candidate in chosen for node in candidate.nodes} - split_off
        other.budget = self.budget.after_returning(started.union(self.ledger.claims, self._repairs))
        other.budget.take(claims)
        other.closed = (self.closed - started) | split_off
        # A blocker that names no end, such as a PDB whose replica is restarting, is taken to pass soon.
        other.delayed = {
            each: why
            for each, why in self.delayed.items()
            if why.until and why.until > now and each.nodes[0] not in started
        }
        if self.what_if is not self.what_if_later:
            other.what_if, other._capacity_refusals = self.what_if_later, {}

        other.quarantined = [each for each in self.quarantined if each not in chosen]
        gone = [each for each in chosen if each not in self.quarantined]
        # A forecast has thousands of moments, so each inherits the order of the last.
        left, rank = list(self.candidates), other._ranking(canary).key
        for candidate in gone:
            left.remove(candidate)
        if not self._is_sorted(canary):
            left.sort(key=rank)
        for part in together(self.snapshot, self.policy, split_off) if split_off else ():
            insort(left, candidate_of(self.snapshot, self.policy, part), key=rank)
        other.candidates, other.is_future, other._sorted_for_canary = left, True, canary
        return other

    def _sort_out(self, candidates: Iterable[Candidate]) -> None:
        """Tells the candidates that can never go from those that can, now or later."""
        policy, back = self.policy, self.record.rolling_back
        blocked: dict[str, str] = {}
        possible: list[Candidate] = []
        delayed: dict[Candidate, Blocker] = {}
        to_split: set[Candidate] = set()
        # With room for a node and no narrower limit, single nodes need not be asked about one by one.
        singles_fit = self.at_rest.slots("upgrade") and not (policy.budget.pools or policy.budget.levels)
        for candidate in candidates:
            if singles_fit and len(candidate.nodes) == 1 and not (candidate.blockers or candidate.notice):
                possible.append(candidate)
                continue
            applying = (each for each in candidate.blockers if not (back and each.waived_for == "rollback"))
            blockers = in_force(applying, self.now, policy.scheduling.longest_protection)
            too_large = self.at_rest.refusal(candidate.nodes, "upgrade")
            if reason := self._why_blocked(candidate, blockers, too_large):
                blocked.update(dict.fromkeys(candidate.nodes, reason))
                continue
            possible.append(candidate)
            if too_large:
                to_split.add(candidate)
            if blockers:
                delayed[candidate] = blockers[0]
        self.blocked, self.candidates, self.delayed, self.to_split = blocked, possible, delayed, to_split

    def _why_blocked(
        self, candidate: Candidate, blockers: list[Blocker], too_large: str | None
    ) -> str | None:
        if blockers and blockers[0].lasting:
            more = sum(each.lasting for each in blockers) - 1
            return blockers[0].reason + (f" (and {more} more; see `gpurefit node explain`)" if more else "")
        if candidate.notice and not next_start(self.calendar, self.now, self.duration(candidate)):
            needed = format_duration(self.duration(candidate))
            return f"no maintenance window is as long as the {needed} that it needs with checkpoint notice"
        if not too_large or len(candidate.nodes) == 1:
            return too_large
        if self.record.spec.action == "drain":
            return f"a drain takes its {len(candidate.nodes)} nodes together or not at all: {too_large}"
        if len(candidate.nodes) <= self.team_size:
            return f"its benchmarks take {candidate.describe()}: {too_large}"
        parts = together(self.snapshot, self.policy, candidate.nodes)
        if any(self.at_rest.refusal(part, "upgrade") for part in parts):
            return f"cannot take {candidate.describe()}: {too_large}"
        if not self._splits:
            remedy = "raise the budget, or set scheduling.splitGangs"
            return f"cannot take {candidate.describe()}: {too_large}; {remedy}"
        return None

    def duration(self, candidate: Candidate) -> timedelta:
        return self.policy.upgrade.node_duration + candidate.notice

    def is_named(self, candidate: Candidate) -> bool:
        """Whether the spec wants it first."""
        return not self._named.isdisjoint(candidate.nodes)

    def all_but(self, left_out: Collection[Candidate], *, canary: bool) -> Iterator[Candidate]:
        """The other candidates, in the order in which to take them."""
        others = filterfalse(left_out.__contains__, self.candidates)
        return others if self._is_sorted(canary) else self.in_order(others, canary=canary)

    def in_order(self, candidates: Iterable[Candidate], *, canary: bool = False) -> Iterator[Candidate]:
        return self._ranking(canary).in_order(candidates)

    def ranked(self, candidates: Iterable[Candidate], *, canary: bool = False) -> list[list[Candidate]]:
        """Tiers of candidates, each with its cheapest first. Unlike `in_order`, it tries no placements."""
        return [sorted(tier, key=attrgetter("cost")) for tier in self._ranking(canary).tiers(candidates)]

    def _ranking(self, canary: bool) -> Ranking:
        return Ranking(self.record.spec.first, self.closed, self.capacity_refusal, canary=canary)

    def _is_sorted(self, canary: bool) -> bool:
        return self.is_future and canary == self._sorted_for_canary

    def capacity_refusal(self, candidate: Candidate) -> str | None:
        """Why the candidate's work would not fit elsewhere, were it taken alone."""
        if candidate not in self._capacity_refusals:
            self._capacity_refusals[candidate] = self.what_if.refusal(candidate, work_only=True)
        return self._capacity_refusals[candidate]

    def needs_capacity(self, candidate: Candidate) -> bool:
        """By the policy, for a surge, or because a PDB lets the next pod go only once the last runs again."""
        if candidate.surged or (candidate.jobs and self.policy.scheduling.require_spare_capacity):
            return True
        return not self.policy.drain.force_after_timeout and any(
            len(pods) > 1 and len(pods) > self.allowance(pdb) for pdb, pods in candidate.guarded.items()
        )

    def allowance(self, budget: str) -> int:
        """How many evictions the PodDisruptionBudget of this name allows at this moment."""
        return self.allowances.usual(budget) if self.is_future else self.allowances.present(budget)

    def evictions_due(self, *, canary: bool) -> datetime:
        """`evictions_begin` for the whole queue.

        Reckoning it takes a pass over the queue, so a later queue of nearly the same size keeps the answer.
        """
        size, last = len(self.candidates) + len(self.ledger.claims), self._reckoned
        if not (last and last.canary == canary and abs(size - last.size) < last.size // _RECKONINGS):
            last = self._reckoned = _Reckoning(
                size, canary, self.evictions_begin(self.candidates, canary=canary)
            )
        return last.begin

    def evictions_begin(self, candidates: Collection[Candidate], *, canary: bool) -> datetime:
        """The last moment from which evicting what still runs lets the upgrade meet its deadline."""
        deadline, spec = self.record.deadline, self.record.spec
        # A drain's `startAt` has been allowed for by `opens_at`.
        if deadline is None or spec.deadline is None or deadline <= self.now or not candidates:
            return self.now
        waves = self._waves_for(candidates) + canary
        each = self.policy.upgrade.node_duration + max(map(attrgetter("notice"), candidates))
        begin = last_start(self.calendar, self.now, deadline, math.ceil(waves * _DEADLINE_MARGIN) + 1, each)
        soak = soak_length(self.policy.soak, spec.canary.soak) if canary and spec.canary else timedelta()
        return self.now + max(begin - self.now - soak - waves * self.policy.scheduling.notice, timedelta())

    def _waves_for(self, candidates: Collection[Candidate]) -> int:
        is_sorted = candidates is self.candidates and self._is_sorted(False)
        ranked = candidates if is_sorted else chain(*self.ranked(candidates))
        # Nodes in progress need a turn too, and those cordoned early have theirs still to come.
        waves = self.at_rest.waves_for([*zip(self.ledger.claims), *map(attrgetter("nodes"), ranked)])
        return (
            waves if self.policy.drain.force_after_timeout else self.allowances.waves_for(candidates, waves)
        )


def _without_windows(policy: Policy) -> Policy:
    always = policy.scheduling.model_copy(update={"windows": [], "freezes": []})
    return policy.model_copy(update={"scheduling": always})
