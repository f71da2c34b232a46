"""Promise 11: a rollout waits for its canaries, keeps to its failure budget, and stops when it is told to."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from lab import names
from lab.api import Object
from lab.referee.evidence import Evidence
from lab.referee.goals import goal_text, is_at, selects
from lab.referee.policy import duration_seconds, nodes_allowed
from lab.referee.removals import removals
from lab.referee.timeline import Change, Claim, LedgerState


def rollouts_kept_in_check(evidence: Evidence) -> Iterator[str]:
    rollouts: dict[tuple[str, str], _Rollout] = {}
    for ledger in evidence.timeline.ledgers:
        for name, record in ledger.section("upgrades").items():
            # Once it is forgotten, a name can be given to an upgrade with another goal.
            spec = record.get("spec") or {}
            key = (name, json.dumps([goal_text(spec), spec.get("nodeSelector") or {}], sort_keys=True))
            if key not in rollouts:
                rollouts[key] = _Rollout(evidence, name)
            yield from rollouts[key].follow(ledger, record)
    for rollout in rollouts.values():
        for withdrawal in rollout.withdrawals:
            yield from _stopped_when_told(evidence, withdrawal)


def members(evidence: Evidence, name: str, spec: Object, change: Change) -> int:
    """How many nodes a rollout has: those that it selects, and any other that it has claimed."""
    claims = evidence.timeline.claims
    claimed = {
        c.node for c in claims if c.entry.get("upgrade") == name and c.granted.revision <= change.revision
    }
    return sum(
        node in claimed or any(selects(spec, view) for view in views)
        for node, views in evidence.timeline.views(change, evidence.moment)
    )


@dataclass
class _Withdrawal:
    """A command has called this claim off, until a `retry` takes it up again."""

    claim: Claim
    command: str
    since: float
    until: float = float("inf")


class _Rollout:
    """It goes by what became of the nodes, not by the outcomes that the engine wrote down."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        self._name = name
        self.withdrawals: list[_Withdrawal] = []
        self._in_force: dict[Claim, _Withdrawal] = {}
        self._evidence, self._timeline = evidence, evidence.timeline
        self._record: Object = {}
        self._held: list[Claim] = []
        self._upgraded: dict[str, Claim] = {}
        self._failed: dict[str, Claim] = {}
        self._forgiven_at = 0.0
        self._past_canary = False

    def follow(self, ledger: LedgerState, record: Object) -> Iterator[str]:
        earlier, self._record, change = self._record, record, ledger.change
        held = [claim for claim in ledger.claims.values() if claim.entry.get("upgrade") == self._name]
        for claim in set(self._held) - set(held):
            self._note_outcome(claim, change)
        self._held = held
        self._follow_commands(earlier, change)
        self._follow_withdrawals(change)
        granted = [claim for claim in held if claim.granted is change]
        if granted and self._evidence.engine_write_behind(change):
            yield from self._beyond_the_canaries(granted, change)
            yield from self._beyond_the_failure_budget(granted, change)

    @property
    def _spec(self) -> Object:
        return self._record.get("spec") or {}

    def _follow_commands(self, earlier: Object, change: Change) -> None:
        record = self._record
        resumed = earlier.get("paused") and not record.get("paused")
        if resumed or any(earlier.get(key) != record.get(key) for key in ("attempt", "failuresAccepted")):
            self._failed, self._forgiven_at = {}, change.at
        # The engine also sets `promoted` by itself, but only a person's command moves `steeredAt`.
        by_person = not earlier.get("promoted") and earlier.get("steeredAt") != record.get("steeredAt")
        if not record.get("promoted"):
            self._past_canary = False
        elif not self._past_canary:
            self._past_canary = not earlier or by_person or self._canaries_passed(change)

    def _follow_withdrawals(self, change: Change) -> None:
        for claim in self._held:
            command = self._command_against(claim)
            if command and claim not in self._in_force:
                self._in_force[claim] = _Withdrawal(claim, command, change.at)
                self.withdrawals.append(self._in_force[claim])
            elif not command and claim in self._in_force:
                self._in_force.pop(claim).until = change.at

    def _command_against(self, claim: Claim) -> str | None:
        if self._record.get("aborted"):
            return "abort"
        forward = claim.entry.get("version") == goal_text(self._spec)
        return "rollback" if forward and self._record.get("rollingBack") else None

    def _note_outcome(self, claim: Claim, change: Change) -> None:
        node = self._timeline.node_before(claim.node, change)
        if not node or node.uid != claim.entry.get("uid") or claim.handed_over:
            return
        quarantined = node.facts["state"] == "quarantined"
        if not quarantined and is_at(node.facts, str(claim.entry.get("version"))):
            self._upgraded[claim.node] = claim
            self._failed.pop(claim.node, None)
            return
        # A failure that a person had just seen, or that an earlier attempt began, is forgiven with the rest.
        forgiven = change.at < self._forgiven_at + self._evidence.moment
        current = claim.entry.get("attempt") == self._record.get("attempt")
        if current and not forgiven and (quarantined or self._was_changed(claim, "install")):
            self._failed[claim.node] = claim

    def _was_changed(self, claim: Claim, *events: str) -> bool:
        journal = self._evidence.journals.get(claim.entry["uid"], [])
        return any(
            each["event"] in events and claim.granted.at <= each["at"] <= claim.until for each in journal
        )

    def _canaries(self, change: Change) -> list[Claim]:
        """The finished claims whose nodes have the new version now."""
        nodes = ((claim, self._timeline.node_before(name, change)) for name, claim in self._upgraded.items())
        return [claim for claim, node in nodes if node and is_at(node.facts, goal_text(self._spec))]

    def _canaries_passed(self, change: Change) -> bool:
        canary = self._spec.get("canary") or {}
        soak = duration_seconds(str(canary.get("soak"))) or 0
        ended_by = change.at - soak + self._evidence.moment
        return sum(self._last_step(each) <= ended_by for each in self._canaries(change)) >= int(
            canary.get("nodes", 1)
        )

    def _last_step(self, claim: Claim) -> float:
        """The soak counts from a time between this and the claim's end."""
        states = self._timeline.nodes[claim.node]
        return max((each.at for each in states if each.facts["token"] == claim.entry["token"]), default=0.0)

    def _beyond_the_canaries(self, granted: list[Claim], change: Change) -> Iterator[str]:
        canary = self._spec.get("canary")
        if (
            not canary
            or self._past_canary
            or self._record.get("rollingBack")
            or self._canaries_passed(change)
        ):
            return
        changed = [claim for claim in self._canaries(change) if self._was_changed(claim, "install", "boot")]
        taken = {
            claim.node for claim in [*changed, *self._held] if claim not in granted
        } | self._failed.keys()
        # A gang is taken whole, so the last one may be larger than the places that were left.
        groups: defaultdict[str, set[str]] = defaultdict(set)
        for claim in granted:
            groups[claim.entry.get("group") or claim.node].add(claim.node)
        for nodes in sorted(groups.values(), key=len):
            if nodes - taken and len(taken) >= canary.get("nodes", 1):
                yield f"upgrade {self._name} took {_listed(nodes)} before its canaries had passed"
            taken |= nodes

    def _beyond_the_failure_budget(self, granted: list[Claim], change: Change) -> Iterator[str]:
        failed = {
            node for node, claim in self._failed.items() if claim.until <= change.at - self._evidence.moment
        }
        if not failed:
            return
        size = members(self._evidence, self._name, self._spec, change)
        allowed = max(
            nodes_allowed(p.max_failures, size) or 0 for p in self._evidence.policies_around(change.at)
        )
        if len(failed) > allowed:
            yield (
                f"upgrade {self._name} took {_listed({claim.node for claim in granted})} after "
                f"{len(failed)} had failed ({_listed(failed)}), and upgrade.maxFailures is {allowed}"
            )


def _stopped_when_told(evidence: Evidence, withdrawal: _Withdrawal) -> Iterator[str]:
    claim = withdrawal.claim
    # A step that is under way must first hear of the command, and may have a request in flight.
    known_from, until = withdrawal.since + 2 * evidence.moment, min(withdrawal.until, claim.until)
    installs = _installs_sent(evidence, claim)
    if any(at <= known_from for at in installs):
        return
    after = f"after upgrade {claim.entry['upgrade']} had accepted `{withdrawal.command}`"
    if any(at < until for at in installs):
        yield f"{claim.node} was sent {claim.entry.get('version')} {after}"
    for removal in removals(evidence):
        # A job that another drain suspends loses its pods on this node too.
        others = [each for each in removal.claims if each.node != claim.node]
        if any(each.entry.get("upgrade") != claim.entry["upgrade"] for each in others):
            continue
        if removal.pod["node"] == claim.node and removal.is_work and known_from < removal.write.at < until:
            yield f"{removal.pod['name']} was removed from {claim.node} {after}"


def _installs_sent(evidence: Evidence, claim: Claim) -> list[float]:
    marks = {names.TOKEN: claim.entry.get("token"), names.TASK: "install"}
    return [
        write.at
        for write in evidence.writes
        if (write.verb, write.resource, write.succeeded) == ("create", "pods", True)
        and marks.items() <= write.response.get("metadata", {}).get("labels", {}).items()
    ]


def _listed(nodes: set[str]) -> str:
    return ", ".join(sorted(nodes))
