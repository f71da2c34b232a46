"""Fills the budget's free places at one moment, one candidate after another."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from functools import cached_property

from scheduler.claims.budget import Budget
from scheduler.fleet.node_state import is_kept
from scheduler.placement.candidates import Candidate, candidate_of, together
from scheduler.rollout.queue import CandidateQueue
from scheduler.workloads.services import has_replica_elsewhere

_CANARY_FIRST = "the canary goes first"


class Batch:
    taken: list[Candidate]
    chosen: list[Candidate]
    """The candidates as offered. Of a split gang, this has the whole and `taken` the first part."""
    evict_after: dict[Candidate, datetime]
    """When evictions begin, for each taken candidate whose work may run on under the cordon."""
    crowded: list[Candidate]
    """Those that were refused because their pods would have nowhere to go."""
    full: str | None
    """Why no candidate at all can be taken any more."""
    split_off: set[str]
    """The other nodes of a gang that was split here."""

    def __init__(
        self, queue: CandidateQueue, budget: Budget, claimed: Collection[str], at_most: int | None
    ) -> None:
        """`budget` changes as candidates are taken. `at_most` is the number of canaries still wanted."""
        self.taken, self.chosen, self.evict_after, self.crowded, self.split_off = [], [], {}, [], set()
        self._queue, self._budget, self._canaries_wanted = queue, budget, at_most
        self._claimed, self._leaving = claimed, set(claimed)
        self._kept: tuple[Candidate, Budget] | None = None
        self._evictions = Counter[str]()
        """By PDB, those that the candidates taken here will make at once."""
        self.full = self._why_full()

    def offer(self, candidate: Candidate, evict_after: datetime | None = None) -> str | None:
        """Takes the candidate, or the first part of one that must be split. Otherwise says why not."""
        if self.full:
            return self.full
        if not evict_after and (spent := self._pdb_spent(candidate)):
            return spent
        if candidate in self._queue.to_split:
            return self._split(candidate, evict_after)
        wanted = self._canaries_wanted
        # Only the first canary may be a gang that is larger than what was asked for.
        if wanted is not None and len(candidate.nodes) > wanted and (self.taken or self._canary_is_out()):
            return _CANARY_FIRST
        if refusal := self._refusal(candidate):
            return refusal
        self._take(candidate, candidate, evict_after)
        return None

    def offer_quarantined(self, candidate: Candidate) -> str | None:
        """Such a node is out of service already, so it may be taken though the budget is used up."""
        if self._canaries_wanted is not None and self._canaries_wanted <= 0:
            return _CANARY_FIRST
        queue = self._queue
        chosen_canaries = self._canaries_wanted is not None and queue.record.spec.first
        if (
            chosen_canaries
            and not queue.is_named(candidate)
            and is_kept(queue.snapshot.nodes[candidate.nodes[0]])
        ):
            return _CANARY_FIRST
        if refusal := self._budget.refusal(candidate.nodes, "upgrade"):
            return refusal
        self._take(candidate, candidate, None)
        return None

    def keep_canary_place(self, candidate: Candidate) -> None:
        """Keeps a place for a candidate that the spec names as a canary, and that cannot go yet."""
        if self._canaries_wanted is not None:
            self._canaries_wanted -= len(candidate.nodes)
            self.full = self._why_full()

    def last_replica(self, candidate: Candidate) -> str | None:
        """Why it should wait, if its services' other replicas are all on nodes that are being taken."""
        snapshot, leaving = self._queue.snapshot, self._leaving.union(candidate.nodes)
        for pod in (victim.pod for victim in candidate.victims if victim.is_work):
            if pod not in candidate.surged and not has_replica_elsewhere(snapshot, pod, leaving):
                return f"{pod.key} keeps its service running while the other replicas move"
        return None

    def _canary_is_out(self) -> bool:
        claims = self._queue.ledger.claims
        return any(
            claims[node].upgrade == self._queue.record.spec.name for node in self._leaving & claims.keys()
        )

    def _refusal(self, candidate: Candidate) -> str | None:
        if refusal := self._budget.refusal(candidate.nodes, "upgrade"):
            if len(candidate.nodes) == 1:
                return refusal
            if self._kept is None:
                # Or single nodes would take each place as it frees, and the gang would starve.
                self._kept = candidate, self._budget.after_returning(())
                self._kept[1].take(candidate.nodes)
                self.full = self._why_full()
            return f"waits to take {candidate.describe()} at once; {refusal}"
        if self._kept and self._kept[1].refusal(candidate.nodes, "upgrade"):
            return self._kept_reason(self._kept[0])
        for gang in candidate.shrunk if candidate.nodes[0] not in self._queue.closed else ():
            if not gang.survives(self._leaving.union(candidate.nodes)):
                return f"{gang} has shrunk as far as it can; it waits for its other nodes to return"
        for other in (*self._earlier, *self.taken) if candidate.databases else ():
            if shared := candidate.databases & other.databases:
                return f"database {'/'.join(min(shared))} gives up one node at a time, to keep a standby"
        if self._queue.needs_capacity(candidate) and (refusal := self._capacity_refusal(candidate)):
            self.crowded.append(candidate)
            return f"no spare capacity: {refusal}"
        return None

    def _pdb_spent(self, candidate: Candidate) -> str | None:
        """A node that would only queue behind other drains for a PDB should not hold a place."""
        for pdb in () if self._queue.policy.drain.force_after_timeout else candidate.guarded:
            if self._evictions[pdb] + self._earlier_evictions[pdb] >= self._queue.allowance(pdb):
                return f"PodDisruptionBudget {pdb} allows no more evictions than are already under way"
        return None

    def _capacity_refusal(self, candidate: Candidate) -> str | None:
        """The work on nodes that were taken before this one has the first right to what is free."""
        queue = self._queue
        strict = queue.policy.scheduling.require_spare_capacity
        deferred = self._earlier | self.evict_after
        rivals = [
            each
            for each in (*self._earlier, *self.taken)
            if (each.jobs or each.guarded) and (strict or not deferred.get(each))
        ]
        return queue.capacity_refusal(candidate) or queue.what_if.refusal(*rivals, candidate, work_only=True)

    @cached_property
    def _earlier(self) -> dict[Candidate, datetime | None]:
        """What is left on the nodes that were claimed before, and until when it may run on."""
        queue, earlier = self._queue, {}
        for node in self._claimed:
            claim = queue.ledger.claims.get(node)
            until = (
                claim.evict_after if claim and claim.evict_after and claim.evict_after > queue.now else None
            )
            earlier[candidate_of(queue.snapshot, queue.policy, (node,))] = until
        return earlier

    @cached_property
    def _earlier_evictions(self) -> Counter[str]:
        evictions = Counter[str]()
        for candidate, deferred in self._earlier.items():
            for pdb, pods in () if deferred else candidate.guarded.items():
                evictions[pdb] += len(pods)
        return evictions

    def _take(self, offered: Candidate, candidate: Candidate, evict_after: datetime | None) -> None:
        self.chosen.append(offered)
        self.taken.append(candidate)
        if evict_after:
            self.evict_after[candidate] = evict_after
        else:
            for pdb, pods in candidate.guarded.items():
                self._evictions[pdb] += len(pods)
        self._leaving.update(candidate.nodes)
        self._budget.take(candidate.nodes)
        if self._kept:
            self._kept[1].take(candidate.nodes)
        if self._canaries_wanted is not None:
            self._canaries_wanted -= len(candidate.nodes)
        self.full = self._why_full()

    def _split(self, candidate: Candidate, evict_after: datetime | None) -> str | None:
        queue = self._queue
        if self.split_off or queue.closed:
            return "another gang that is larger than the budget is being taken in waves"
        budget = self._kept[1] if self._kept else self._budget
        nodes: list[str] = []
        refusal = None
        # The first wave must be one that stops the gang, or its other pods would stay on closed nodes.
        critical = {node for gang in candidate.stopped for node in gang.critical}
        for part in sorted(together(queue.snapshot, queue.policy, candidate.nodes), key=critical.isdisjoint):
            if self._canaries_wanted is not None and len(nodes) >= self._canaries_wanted:
                break
            refusal = budget.refusal([*nodes, *part], "upgrade")
            if refusal is None:
                nodes += part
        if not nodes:
            return refusal
        self._take(candidate, candidate_of(queue.snapshot, queue.policy, tuple(sorted(nodes))), evict_after)
        self.split_off = set(candidate.nodes).difference(nodes)
        return None

    def _why_full(self) -> str | None:
        if self._canaries_wanted is not None and self._canaries_wanted <= 0:
            return _CANARY_FIRST
        if self._queue.record.spec.action == "drain":
            # Its one candidate may need no place at all, since it takes nodes that are out already.
            return None
        if exhausted := self._budget.exhausted("upgrade"):
            return exhausted
        return self._kept_reason(self._kept[0]) if self._kept and self._kept[1].exhausted("upgrade") else None

    @staticmethod
    def _kept_reason(candidate: Candidate) -> str:
        return f"the free places are kept for {candidate.describe()}"
