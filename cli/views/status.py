"""The handover, as text. What needs a person comes first, and each long list is cut to its oldest rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from cli.views.node_list import why_out
from cli.views.tables import age, clipped, print_indented
from cli.views.text import heading, say
from models.fleet import FleetStatus, RolloutSummary
from models.goal import Goal
from models.ledger import MOST_NOTES
from models.values import roughly
from scheduler.common.text import counted, some
from scheduler.reports.versions import drift_in_words

Item = TypeVar("Item")

_SHOWN_WHOLE = 15
_MOST_OF_A_KIND = 3
_OVERDUE = "it should be back: see its Events, and that a worker runs in enforce mode"


@dataclass
class StatusView:
    fleet: FleetStatus
    now: datetime
    whole: bool = False
    """Whether long lists are shown uncut."""

    def print(self) -> None:
        for label, text in self._facts():
            say(f"{label + ':':10} {text}")
        self._attention()
        self._rollouts()
        self._queued()
        self._out_of_service()
        self._workloads()
        self._failures()
        self._commands()

    def _facts(self) -> Iterator[tuple[str, str]]:
        fleet, budget = self.fleet, self.fleet.budget
        if fleet.cluster:
            yield "Cluster", fleet.cluster
        mode = "unknown" if fleet.policy_error else fleet.mode
        yield "Mode", mode + (f", STOPPED ({clipped(fleet.stopped)})" if fleet.stopped else "")
        if breaker := fleet.breaker:
            yield "Breaker", f"OPEN for {age(breaker.since, self.now)}: {breaker.reason}"
        if fleet.policy_error:
            yield "Policy", "INVALID; running workers keep their last good one, and this view uses defaults"
        drivers = [f"{count} at {version}" for version, count in Counter(fleet.drivers).most_common()]
        spread = ", ".join(drivers[:6] + [counted(len(drivers) - 6, "more version")] * (len(drivers) > 6))
        yield "Fleet", counted(fleet.nodes, "GPU node") + (f": {spread}" if spread else "")
        unavailable = f"{budget.unavailable} unavailable (limit {budget.max_unavailable})"
        yield "Budget", f"{unavailable}, {budget.claims} being worked on (limit {budget.max_parallel})"
        for each in fleet.drift:
            yield "Drift", drift_in_words(each)

    def _attention(self) -> None:
        items = self.fleet.attention
        heading(f"Needs a person ({len(items)})" if items else "Nothing needs a person.")
        shown, left = self._cut(items, lambda each: each.kind)
        for each in shown:
            since = f", for {age(each.since, self.now)}" if each.since else ""
            say(f"  {each.subject}{since}: {clipped(each.what)}")
            say(f"    {each.command}")
            for other in each.alternatives:
                say(f"    or: {other}")
        _say_what_is_left(left)

    def _rollouts(self) -> None:
        rollouts = self.fleet.rollouts
        heading("Rollouts" if rollouts else "No rollout is running.")
        rows = [
            [
                each.name,
                _goal(each),
                each.phase,
                f"{each.counts.get('done', 0)}/{sum(each.counts.values())}",
                self._time(each),
                clipped(self._remarks(each)),
            ]
            for each in rollouts
        ]
        print_indented(["NAME", "GOAL", "PHASE", "DONE", "TIME", "NOTE"], rows)

    def _time(self, rollout: RolloutSummary) -> str:
        if rollout.finished_at:
            return f"ended {age(rollout.finished_at, self.now)} ago"
        left = "" if rollout.time_left is None else f", about {roughly(rollout.time_left)} left"
        began = "asked for" if rollout.phase in ("scheduled", "awaiting-approval") else "started"
        return f"{began} {age(rollout.started_at, self.now)} ago{left}"

    def _remarks(self, rollout: RolloutSummary) -> str:
        kinds = () if rollout.finished_at else ("active", "failed", "blocked", "skipped")
        tally = ", ".join(f"{rollout.counts[kind]} {kind}" for kind in kinds if rollout.counts[kind])
        at_risk = rollout.deadline and rollout.time_left and self.now + rollout.time_left > rollout.deadline
        late = "DEADLINE MISSED" if rollout.deadline_missed else "will miss its deadline" if at_risk else ""
        return "; ".join(filter(None, [late, tally, rollout.reason]))

    def _queued(self) -> None:
        queued = self.fleet.queued
        heading("Queued and scheduled" if queued else "Nothing is queued or scheduled.")
        shown, left = self._cut(queued, lambda each: each.subject if each.kind == "rollout" else each.kind)
        rows = [
            [
                each.subject,
                some(each.nodes, 2) or "-",
                age(each.since, self.now),
                f"in {roughly(each.due - self.now)}" if each.due and each.due > self.now else "-",
                ("refused: " if each.kind == "refused" else "") + clipped(each.cause),
            ]
            for each in shown
        ]
        print_indented(["WHAT", "NODES", "FOR", "DUE", "CAUSE"], rows)
        _say_what_is_left(left)
        if len(self.fleet.requests) >= MOST_NOTES:
            say(f"  More requests may wait in Temporal: the ledger notes only {MOST_NOTES}.")

    def _out_of_service(self) -> None:
        out = self.fleet.out_of_service
        tally = ", ".join(f"{count} {state}" for state, count in Counter(x.state for x in out).most_common())
        heading(f"Out of service: {tally}" if out else "Every node is in service.")
        shown, left = self._cut(sorted(out, key=lambda each: each.since or self.now), lambda each: each.state)
        rows = [
            [
                *(each.node, each.state, each.owner or "-", age(each.since, self.now)),
                why_out(each.reason, each.faults, each.ticket),
            ]
            for each in shown
        ]
        print_indented(["NODE", "STATE", "OWNER", "FOR", "REASON"], rows)
        _say_what_is_left(left, "gpurefit node list --state out")

    def _workloads(self) -> None:
        if changed := self.fleet.changed_workloads:
            heading("Workloads to be put back")
            shown, left = self._cut(changed, lambda each: "overdue" if each.overdue else each.change)
            rows = [
                [each.workload, each.change, each.node, age(each.since, self.now), _OVERDUE * each.overdue]
                for each in shown
            ]
            print_indented(["WORKLOAD", "IS", "DRAINING", "FOR", "NOTE"], rows)
            _say_what_is_left(left)

    def _failures(self) -> None:
        failures = self.fleet.failures
        heading("Failed in the last 24 hours" if failures else "Nothing has failed in the last 24 hours.")
        shown, left = self._cut(failures, lambda each: each.outcome)
        rows = [
            [age(each.at, self.now), each.owner, each.outcome, each.state or "-", clipped(each.reason)]
            for each in shown
        ]
        print_indented(["AGO", "WORKFLOW", "OUTCOME", "NOW", "REASON"], rows)
        _say_what_is_left(left)

    def _commands(self) -> None:
        if commands := self.fleet.commands:
            heading("Latest commands")
            shown, left = self._cut(commands, lambda each: " ".join(each.command.split()[:2]))
            rows = [
                [age(each.at, self.now), each.command, each.by or "unsigned", each.reason] for each in shown
            ]
            print_indented(["AGO", "COMMAND", "BY", "REASON"], rows)
            _say_what_is_left(left)

    def _cut(self, items: Sequence[Item], kind: Callable[[Item], str]) -> tuple[Sequence[Item], Counter[str]]:
        """The first few of each kind, so that hundreds of one kind cannot hide a single one of another."""
        if self.whole or len(items) <= _SHOWN_WHOLE:
            return items, Counter()
        shown, seen = [], Counter[str]()
        for each in items:
            seen[kind(each)] += 1
            if seen[kind(each)] <= _MOST_OF_A_KIND:
                shown.append(each)
        return shown, seen - Counter(dict.fromkeys(seen, _MOST_OF_A_KIND))


def _goal(rollout: RolloutSummary) -> str:
    words = Goal(rollout.version).words
    return words if not rollout.rolling_back else "release" if rollout.action == "drain" else f"undo {words}"


def _say_what_is_left(left: Counter[str], command: str = "gpurefit status --all") -> None:
    if left:
        kinds = ", ".join(f"{count} {kind}" for kind, count in left.most_common())
        say(f"  and {left.total()} more ({kinds}); `{command}` lists all")
