"""A plan, as text and as a page."""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta

from cli.views.looks import Look
from cli.views.page import Page, Tile, rack_map
from cli.views.tables import (
    Table,
    clock,
    jobs_table,
    number,
    owners_table,
    print_facts,
    print_list,
    reasons_table,
)
from cli.views.text import say
from cli.views.timeline import Span, timeline
from models.goal import DRAIN, Goal
from models.plan import BackendNote, Plan, Wave
from models.upgrade import NodeNote
from models.values import roughly
from scheduler.common.text import counted, some

_IDLE = Look("calm", "1", "its wave; no job is hit")
_BUSY = Look("busy", "1*", "its wave; a job is hit")
_BLOCKED = Look("bad", "!", "blocked")
_SKIPPED = Look("absent", "-", "skipped")
_ACTIVE = Look("busy", ">", "in progress")
_FAILED = Look("bad", "X", "failed")
_DONE = Look("good", "=", "needs nothing")


def print_plan(plan: Plan) -> None:
    say(_title(plan))
    print_facts(_facts(plan))
    # What needs a person comes last, where a terminal leaves it in sight.
    _waves_table(plan).print()
    jobs_table("Jobs hit", plan.jobs).print()
    if plan.blocked_jobs or len(plan.jobs) > len({job.owner for job in plan.jobs}):
        owners_table(plan.jobs, plan.blocked_jobs).print()
    for table in _outside_tables(plan):
        table.print()
    print_list("Limits of the back end", _limits(plan))
    print_list("Warnings", plan.warnings)


def plan_page(plan: Plan) -> Page:
    tiles = list(_tiles(plan))
    racks = {node: rack for rack, nodes in plan.racks.items() for node in nodes}
    every_node = [[tile.node, racks.get(tile.node, ""), tile.detail] for tile in sorted(tiles)]
    rows = [
        (f"wave {place}", [Span(wave.start, wave.start + wave.duration, *_look_of(wave))])
        for place, wave in enumerate(plan.waves, 1)
    ]
    return Page(
        title=_title(plan),
        subtitle=f"As of {clock(plan.made_at)} UTC, if no job ends or starts. Nothing has been changed.",
        facts=[*([] if plan.cluster else [("Cluster", "the policy has no clusterName")]), *_facts(plan)],
        warnings=plan.warnings + _limits(plan),
        problems=_outside_tables(plan)[::-1],
        rack_map=rack_map(plan.racks, tiles),
        timeline=timeline(rows, plan.made_at, plan.finish, plan.deadline),
        tables=[
            owners_table(plan.jobs, plan.blocked_jobs),
            jobs_table("Jobs hit", plan.jobs),
            jobs_table("Jobs on blocked nodes", plan.blocked_jobs),
            _waves_table(plan),
            _settings_table(
                "Spec", plan.spec.model_dump(mode="json", exclude_defaults=True) if plan.spec else {}
            ),
            _settings_table(
                f"Policy {plan.policy_digest}, where it shapes the plan", {"mode": "observe"} | plan.policy
            ),
        ],
        nodes=Table("Every node", ["Node", "Rack", "Plan"], every_node),
    )


def _settings_table(title: str, settings: Mapping[str, object]) -> Table:
    def rows(path: str, value: object) -> Iterator[list[str]]:
        if isinstance(value, dict) and value:
            for key, inner in value.items():
                yield from rows(f"{path}.{key}" if path else key, inner)
        else:
            yield [path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]

    return Table(title, ["Key", "Value"], list(rows("", settings)) if settings else [])


def _title(plan: Plan) -> str:
    heading = Goal(plan.version).heading(plan.name, back=plan.rolling_back)
    return f"Plan for {'the rest of ' if plan.phase else ''}{heading}"


def _outside_waves(plan: Plan) -> dict[Look, list[NodeNote]]:
    """The nodes that are neither done nor in a wave, the most worrying last."""
    looks = dict.fromkeys(plan.active, _ACTIVE) | dict.fromkeys(plan.failed, _FAILED)
    notes: dict[Look, list[NodeNote]] = {_ACTIVE: [], _SKIPPED: [], _FAILED: [], _BLOCKED: plan.blocked}
    for each in plan.skipped:
        look = looks.get(each.node, _SKIPPED)
        notes[look].append(NodeNote(node=each.node, reason=each.reason.removeprefix(f"{look.meaning}: ")))
    return notes


def _outside_tables(plan: Plan) -> list[Table]:
    return [reasons_table(look.meaning.capitalize(), notes) for look, notes in _outside_waves(plan).items()]


def _facts(plan: Plan) -> list[tuple[str, str]]:
    taken = sum(len(wave.nodes) for wave in plan.waves)
    others = {look.meaning: len(notes) for look, notes in reversed(_outside_waves(plan).items())}
    others["already done"] = len(plan.done)
    nodes = [f"{count} {kind}" for kind, count in others.items() if count]
    facts = [("Cluster", plan.cluster)] if plan.cluster else []
    facts += [("Phase", str(plan.phase))] if plan.phase else []
    verbs = ("upgrade", "roll back") if plan.present else (plan.version, "release")
    facts += [("Nodes", ", ".join([f"{taken} to {verbs[plan.rolling_back]}", *nodes]))]
    for name, versions in plan.present.items():
        spread = [f"{count} at {version}" for version, count in versions.items()]
        facts.append((name.capitalize(), "now " + ", ".join(spread[:5] + ["..."] * (len(spread) > 5))))
    if plan.id:
        facts.append(("Approval", f"gpurefit rollout approve {plan.name} --plan {plan.id}"))
    if plan.start_at and plan.version != DRAIN:
        facts.append(("Starts", f"{clock(plan.start_at)} UTC"))
    facts += [("Back end", _describe(each)) for each in plan.backends if each.name != "host"]
    if plan.waves:
        widest = counted(max(len(wave.nodes) for wave in plan.waves), "node")
        facts.append(
            ("Waves", f"{len(plan.waves)}, of up to {widest} ({plan.max_unavailable} free in the budget)")
        )
    if plan.waves or plan.active:
        pace = f", at {roughly(plan.node_duration)} a node" if plan.phase and plan.node_duration else ""
        stopped = sum(job.effect == "stops" for job in plan.jobs)
        owners = counted(len({job.owner for job in plan.jobs}), "owner")
        effects = {"stopped": stopped, "shrunk": len(plan.jobs) - stopped}
        jobs = " and ".join(f"{count} {effect}" for effect, count in effects.items() if count)
        facts += [
            ("Duration", f"{roughly(plan.duration)}, until {clock(plan.finish)} UTC{pace}"),
            ("Jobs hit", f"{jobs}, of {owners}" if jobs else "none"),
            ("At risk", f"{number(plan.gpu_hours_at_risk)} GPU-hours"),
        ]
    if (closing := plan.closing) and (closing.nodes or closing.max_idle_gpus):
        idles = f"{number(closing.idle_gpus)} GPUs now, and at most {closing.max_idle_gpus}"
        idles = (
            f"{idles} ({number(closing.max_idle_gpu_hours)} GPU-hours)" if closing.max_idle_gpus else "no GPU"
        )
        facts.append(("Closes", f"{counted(len(closing.nodes), 'node')} to new work, which idles {idles}"))
    if plan.deadline:
        margin = plan.deadline - plan.finish
        verdict = f"{roughly(abs(margin))} {'to spare' if margin >= timedelta() else 'too late'}"
        facts.append(
            ("Empty by" if plan.version == DRAIN else "Deadline", f"{clock(plan.deadline)} UTC, {verdict}")
        )
    return facts


def _describe(backend: BackendNote) -> str:
    through = f" ({backend.driver_object})" if backend.driver_object else ""
    reboot = "with a reboot" if backend.reboots else "without a reboot"
    rollback = "per-node rollback" if backend.rolls_back_one_node else "no per-node rollback"
    return f"{backend.name}{through} for {counted(backend.nodes, 'node')}, {reboot}; {rollback}"


def _limits(plan: Plan) -> list[str]:
    return [limit for backend in plan.backends for limit in backend.limits]


def _waves_table(plan: Plan) -> Table:
    brief = any(wave.duration < timedelta(minutes=1) for wave in plan.waves)
    rows = [
        [
            f"{place} canary" if wave.canary else str(place),
            clock(wave.start, seconds=brief),
            roughly(wave.duration),
            some(wave.nodes, 6 if len(wave.nodes) <= 6 else 4),
            some(wave.jobs, 2) or "-",
            clock(min(wave.evict_after.values()), seconds=brief) if wave.evict_after else "",
        ]
        for place, wave in enumerate(plan.waves, 1)
    ]
    header = ["Wave", "Starts (UTC)", "Takes", "Nodes", "Jobs hit", "Jobs run until"]
    width = len(header) if any(wave.evict_after for wave in plan.waves) else -1
    return Table("Waves", header[:width], [row[:width] for row in rows])


def _look_of(wave: Wave) -> tuple[Look, str]:
    nodes = counted(len(wave.nodes), "canary node" if wave.canary else "node")
    return (_BUSY, f"{nodes}, {counted(len(wave.jobs), 'job')}") if wave.jobs else (_IDLE, nodes)


def _tiles(plan: Plan) -> Iterator[Tile]:
    jobs_on: dict[str, list[str]] = {}
    for job in plan.jobs:
        for node in job.nodes:
            jobs_on.setdefault(node, []).append(job.job)
    for place, wave in enumerate(plan.waves, 1):
        when = f"wave {place}{' (canary)' if wave.canary else ''}, {clock(wave.start)} UTC"
        for node in wave.nodes:
            if jobs := jobs_on.get(node):
                after = f" at {clock(wave.evict_after[node])} UTC" if node in wave.evict_after else ""
                yield Tile(node, _BUSY, f"{place}*", f"{when}; hits {some(jobs)}{after}")
            else:
                yield Tile(node, _IDLE, str(place), when)
    yield from (Tile(node, _DONE, _DONE.glyph, _DONE.meaning) for node in plan.done)
    for look, notes in _outside_waves(plan).items():
        yield from (Tile(each.node, look, look.glyph, f"{look.meaning}: {each.reason}") for each in notes)
