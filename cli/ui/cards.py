"""The handover as the page shows it: gauges, what needs a person, rollouts, and tables."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from cli.ui.fleet_map import gravity
from cli.views.looks import Look, Tone
from cli.views.tables import Table, age, clock, number
from models.fleet import IN_SERVICE, Attention, FleetStatus, NodeRow, RolloutSummary
from models.goal import Goal
from models.upgrade import UpgradeRecord
from models.values import roughly
from scheduler.common.text import some

_MOST_ROWS = 200

_SHARES = (
    Look("good", "", "done"),
    Look("bad", "", "failed"),
    Look("busy", "", "active"),
    Look("odd", "", "blocked"),
    Look("calm", "", "waiting"),
    Look("absent", "", "skipped"),
)
_PHASE_TONES: dict[str, Tone] = {
    **dict.fromkeys(("paused", "awaiting-approval", "incomplete"), "bad"),
    **dict.fromkeys(("completed", "released"), "good"),
    **dict.fromkeys(("aborted", "rolled-back"), "absent"),
}


@dataclass(frozen=True)
class Gauge:
    label: str
    figure: str
    note: str
    tone: Tone = "calm"


@dataclass(frozen=True)
class Todo:
    key: str
    subject: str
    href: str | None
    problem: str
    age: str
    command: str
    alternatives: list[str]


@dataclass(frozen=True)
class Progress:
    name: str
    goal: str
    phase: str
    tone: Tone
    shares: list[tuple[Look, int]]
    reason: str
    timing: str


def gauges(status: FleetStatus, rows: Sequence[NodeRow], *, sees_policy: bool) -> list[Gauge]:
    serving = [row for row in rows if row.state == IN_SERVICE]
    out, budget = len(rows) - len(serving), status.budget
    # A node that reboots shows no GPUs, so the fleet's total would flicker.
    gpus, busy = sum(row.gpus for row in serving), sum(row.gpus_in_use for row in serving)
    health = Counter(row.health for row in rows)
    sick = health["faulty"] + health["not-ready"]
    full = budget.unavailable >= budget.max_unavailable and budget.unavailable > 0
    return [
        Gauge(
            "Nodes in service", f"{len(serving):,} of {len(rows):,}", f"{out:,} out" if out else "none out"
        ),
        Gauge("GPUs in service", f"{gpus:,}", f"{number(busy)} in use"),
        Gauge(
            "Unhealthy nodes",
            f"{sick:,}",
            f"{health['faulty']} faulty, {health['not-ready']} not ready",
            "bad" if sick else "calm",
        ),
        Gauge(
            "Budget taken",
            f"{budget.unavailable:,} of {budget.max_unavailable:,}" if sees_policy else "unknown",
            f"{budget.claims} of {budget.max_parallel} in work" if sees_policy else "without the policy",
            "busy" if full and sees_policy else "calm",
        ),
        _engine(status) if sees_policy else Gauge("Engine", "unknown", "without the policy"),
    ]


def _engine(status: FleetStatus) -> Gauge:
    if status.stopped:
        return Gauge("Engine", "stopped", "it starts no disruption", "bad")
    if status.breaker:
        return Gauge("Engine", "breaker open", "automatic work has stopped", "bad")
    if status.policy_error:
        return Gauge("Engine", "bad policy", "workers keep their last good one", "bad")
    if status.mode != "enforce":
        return Gauge("Engine", status.mode, "it changes nothing", "busy")
    return Gauge("Engine", status.mode, "not stopped, breaker closed")


def todo(item: Attention, now: datetime, context: str | None) -> Todo:
    """A command that lacked the page's `--context` would go to another cluster."""
    kind, _, name = item.subject.partition("/")
    where = f" --context {shlex.quote(context)}" if context else ""
    return Todo(
        key=f"{item.kind} {item.subject}",
        subject=f"{kind.capitalize()} {name}".strip(),
        href=f"/{kind}s/{name}" if kind in ("node", "rollout") else None,
        problem=_sentence(item.what),
        age=f"for {roughly(now - item.since)}" if item.since else "",
        command=item.command + where,
        alternatives=[each + where for each in item.alternatives],
    )


def progress(rollout: RolloutSummary, now: datetime) -> Progress:
    if rollout.finished_at:
        timing = [f"ended {roughly(now - rollout.finished_at)} ago"]
    else:
        timing = [f"about {roughly(rollout.time_left)} left"] if rollout.time_left else []
        timing.append(f"requested {roughly(now - rollout.started_at)} ago")
    if rollout.deadline:
        timing.append(f"{'MISSED its ' * rollout.deadline_missed}deadline {clock(rollout.deadline)} UTC")
    goal = Goal(rollout.version)
    aim = f"{'back from' if rollout.rolling_back else 'to'} {goal.words}" if goal.versions else str(goal)
    return Progress(
        name=rollout.name,
        goal=aim,
        phase=rollout.phase,
        tone=_PHASE_TONES.get(rollout.phase, "calm"),
        shares=[(look, count) for look in _SHARES if (count := rollout.counts.get(look.meaning))],
        reason=_sentence(rollout.reason),
        timing=_sentence(" · ".join(timing)),
    )


def nodes_table(title: str, rows: Sequence[NodeRow], now: datetime) -> Table:
    cells = [
        [
            *(row.node, row.state, age(row.since, now), row.rack or "-"),
            row.owner or "-",
            "; ".join(
                filter(None, [row.ticket and f"ticket {row.ticket}", row.reason or ", ".join(row.faults)])
            ),
        ]
        for row in sorted(rows, key=gravity)
    ]
    header = ["Node", "State", "For", "Rack", "Owner", "Reason"]
    return capped(Table(title, header, cells))


def queue_table(status: FleetStatus, now: datetime, node: str | None = None) -> Table:
    queued = [each for each in status.queued if node is None or node in each.nodes]
    cells = [
        [
            each.subject,
            some(each.nodes, 2) or "-",
            age(each.since, now),
            clock(each.due) if each.due else "-",
            each.cause,
        ]
        for each in queued
    ]
    return capped(Table("Queued and scheduled", ["What", "Nodes", "For", "Due (UTC)", "Cause"], cells))


def failures_table(status: FleetStatus) -> Table:
    cells = [
        [clock(each.at, seconds=True), each.node or "-", each.owner, each.outcome, each.reason]
        for each in status.failures
    ]
    header = ["When (UTC)", "Node", "Owner", "Outcome", "Reason"]
    return capped(Table("Failures of the last 24 hours", header, cells))


def node_facts(row: NodeRow, versions: dict[str, str | None], now: datetime) -> list[tuple[str, str]]:
    facts = [
        ("Health", row.health + (f": {', '.join(row.faults)}" if row.faults else "")),
        ("Out for", row.since and roughly(now - row.since)),
        ("Held by", row.owner),
        ("Ticket", row.ticket),
        ("In line for", row.rollout and row.rollout + ", and takes no new work" * row.closed),
        ("GPUs in use", f"{number(row.gpus_in_use)} of {row.gpus}"),
        *((name.capitalize(), version) for name, version in versions.items()),
        ("Rack", row.rack),
        ("Pool", row.pool),
        ("Reason", row.reason),
    ]
    return [(label, value) for label, value in facts if value]


def ended_table(records: Iterable[UpgradeRecord]) -> Table:
    results = sorted(
        filter(None, (each.result for each in records)), key=lambda each: each.started_at, reverse=True
    )
    cells = [
        [each.name, each.version, each.phase, clock(each.finished_at or each.started_at), each.reason]
        for each in results
    ]
    return Table("Earlier rollouts", ["Rollout", "Goal", "Phase", "Ended (UTC)", "Reason"], cells)


def capped(table: Table) -> Table:
    """A page that changes all the time must stay light. The commands print every row."""
    if len(table.rows) <= _MOST_ROWS:
        return table
    title, count = f"{table.title}: the first {_MOST_ROWS} of", table.count or len(table.rows)
    return replace(table, title=title, rows=table.rows[:_MOST_ROWS], count=count)


def _sentence(text: str) -> str:
    """A first word with anything but letters in it is a name, and keeps its case."""
    return text[:1].upper() + text[1:] if text.partition(" ")[0].isalpha() else text
