"""A report, as text and as a page."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median

from cli.views.benchmarks import plots, results_table
from cli.views.commands import commands_table
from cli.views.looks import Look
from cli.views.page import Page, Tile, rack_map
from cli.views.tables import Table, clipped, clock, jobs_table, number, owners_table, print_facts, print_list
from cli.views.text import say
from cli.views.timeline import Span, timeline
from models.goal import Goal
from models.report import NodeReport, Report
from models.values import roughly
from scheduler.common.text import some

# Most in need of a person first.
_LOOKS = {
    look.meaning: look
    for look in (
        Look("bad", "X", "quarantined"),
        Look("bad", "H", "handed-over"),
        Look("bad", "R", "rolled-back"),
        Look("bad", "G", "given-back"),
        Look("bad", "S", "slow"),
        Look("bad", "?", "undecided"),
        Look("bad", "!", "blocked"),
        Look("busy", ">", "active"),
        Look("absent", "-", "skipped"),
        Look("absent", "N", "not-taken"),
        Look("absent", "?", "unknown"),
        Look("calm", "·", "waiting"),
        Look("good", "✓", "upgraded"),
        Look("good", "✓", "rebooted"),
        Look("good", "✓", "held"),
        Look("good", "✓", "good"),
        Look("good", "<", "released"),
        Look("good", "<", "reverted"),
        Look("good", "=", "unchanged"),
    )
}
_RANKS = {outcome: rank for rank, outcome in enumerate(_LOOKS)}


def print_report(report: Report) -> None:
    say(_title(report))
    print_facts(_facts(report))
    _plan_table(report).print()
    _nodes_table("Nodes", sorted(report.nodes, key=lambda node: _RANKS.get(node.outcome, 0))).print()
    results_table(report.benchmarks).print()
    jobs_table("Jobs hit", report.jobs_hit).print()
    jobs_table("Jobs on the nodes still to be emptied", report.jobs_ahead).print()
    commands_table(report.commands).print()
    print_list("Warnings", report.warnings)


def report_page(report: Report) -> Page:
    tiles = []
    for node in report.nodes:
        look, detail = _look_of(node.outcome), ": ".join(filter(None, (node.outcome, node.reason)))
        tiles.append(Tile(node.node, look, look.glyph, detail))
    taken = sorted((node for node in report.nodes if node.tries), key=lambda node: node.tries[0].started_at)
    end = report.finished_at or report.made_at
    jobs = report.jobs_ahead
    return Page(
        title=_title(report),
        subtitle=f"As of {clock(report.made_at)} UTC.",
        facts=_facts(report),
        warnings=report.warnings,
        problems=[_plan_table(report), _problems_table(report)],
        rack_map=rack_map(report.racks, tiles),
        timeline=timeline(
            [(node.node, _spans(node, end)) for node in taken], report.started_at, end, report.deadline
        ),
        plots=plots(report.benchmarks),
        tables=[
            results_table(report.benchmarks, bars=False),
            jobs_table("Jobs hit", report.jobs_hit),
            owners_table(jobs),
            jobs_table("Jobs on the nodes still to be emptied", jobs),
            commands_table(report.commands),
        ],
        nodes=_nodes_table("Every node", report.nodes),
    )


def _title(report: Report) -> str:
    heading = Goal(report.version).heading(report.name, back=report.rolling_back)
    return f"{heading[0].upper()}{heading[1:]}: {report.phase}"


def _facts(report: Report) -> list[tuple[str, str]]:
    facts = [("Cluster", report.cluster)] if report.cluster else []
    facts += [
        ("Nodes", ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items()) or "none"),
        ("Started", f"{clock(report.started_at)} UTC"),
    ]
    if report.finished_at:
        facts.append(("Ended", f"{clock(report.finished_at)} UTC, after {roughly(report.duration)}"))
    else:
        facts.append(("Running for", roughly(report.duration)))
        facts += [("Now", clipped(report.reason))] if report.reason else []
    if report.deadline:
        late = (
            roughly((report.finished_at or report.made_at) - report.deadline)
            if report.deadline_missed
            else ""
        )
        facts.append(("Deadline", f"{clock(report.deadline)} UTC" + (late and f", missed by {late}")))
    lost = f", which lost {number(report.gpu_hours_lost)} GPU-hours" if report.jobs_hit else ""
    if report.jobs_recorded:
        facts.append(("Jobs hit", f"{len(report.jobs_hit) or 'none'}{lost}"))
    else:
        facts.append(("Jobs hit", f"at least {len(report.jobs_hit)}{lost}" if lost else "not on record here"))
    if report.most_idle_gpus:
        hours, most = number(report.idle_gpu_hours), number(report.most_idle_gpus)
        facts.append(("Idled", f"{hours} GPU-hours on closed nodes, and at most {most} GPUs at a time"))
    ended = (node for node in report.nodes if node.finished_at)
    spent = [node.out_of_service + (node.parked or timedelta()) for node in ended if node.out_of_service]
    if spent:
        typical = timedelta(seconds=median(each.total_seconds() for each in spent))
        facts.append(("Out of service", f"median {roughly(typical)} a node, longest {roughly(max(spent))}"))
    return facts


def _plan_table(report: Report) -> Table:
    """The plan is that of the first start, so a retry or a rollback counts against it."""
    rows, planned = [], report.planned
    if planned:
        unsure = "" if report.jobs_recorded else " or more"
        taken = sum(bool(node.out_of_service) for node in report.nodes)
        rows = [
            [
                "End (UTC)",
                clock(planned.finish),
                clock(report.finished_at) if report.finished_at else "not yet",
            ],
            [
                "Duration",
                roughly(max(planned.finish - report.started_at, timedelta())),
                roughly(report.duration),
            ],
            ["Nodes taken", str(planned.nodes), str(taken)],
            ["Nodes blocked", str(planned.blocked), str(report.counts.get("blocked", 0))],
            ["Jobs hit", str(planned.jobs), str(len(report.jobs_hit)) + unsure],
            ["GPU-hours lost", number(planned.gpu_hours), number(report.gpu_hours_lost) + unsure],
        ]
    header = ["What", "Planned", "Actual" if report.finished_at else "So far"]
    return Table("The plan, and what happened", header, rows)


def _look_of(outcome: str) -> Look:
    return _LOOKS.get(outcome) or Look("absent", "?", outcome)


def _spans(node: NodeReport, end: datetime) -> list[Span]:
    spans = []
    for each in node.tries:
        until = each.finished_at or end
        text = f"{each.outcome}, {roughly(until - each.started_at)}"
        spans.append(Span(each.started_at, until, _look_of(each.outcome), text))
    return spans


def _problems_table(report: Report) -> Table:
    grouped = defaultdict(list)
    for node in sorted(report.nodes, key=lambda node: _RANKS.get(node.outcome, 0)):
        if _look_of(node.outcome).tone in ("bad", "absent"):
            grouped[node.outcome, node.reason].append(node.node)
    rows = [[some(nodes, 4), outcome, reason] for (outcome, reason), nodes in grouped.items()]
    return Table(
        "Failed, blocked and left out", ["Nodes", "Outcome", "Reason"], rows, sum(map(len, grouped.values()))
    )


def _out_for(node: NodeReport, in_work: timedelta) -> str:
    return (
        f"{roughly(in_work + node.parked)} ({roughly(in_work)} in work)" if node.parked else roughly(in_work)
    )


def _nodes_table(title: str, nodes: Sequence[NodeReport]) -> Table:
    rows = [
        [
            node.node,
            node.outcome
            + (
                f" ({len(node.tries)} tries)"
                if len(node.tries) > 1 + (node.outcome in ("reverted", "released"))
                else ""
            ),
            node.version_before or "-",
            node.version_after or "-",
            clock(node.started_at, seconds=True) if node.started_at else "-",
            "-" if node.out_of_service is None else _out_for(node, node.out_of_service),
            node.reason,
        ]
        for node in nodes
    ]
    return Table(title, ["Node", "Outcome", "Before", "After", "Taken (UTC)", "Out for", "Reason"], rows)
