"""One node, for a person who wonders whether it can be drained."""

from collections.abc import Sequence

from cli.views.benchmarks import verdict_in_words
from cli.views.gpus import gpus_in_words, gpus_table
from cli.views.tables import Table, clock, jobs_table, number, print_facts, print_list
from cli.views.text import say
from models.notice import Maintenance
from models.plan import BlockerNote, LatestResult, NodeExplanation
from scheduler.common.text import counted, some


def print_explanation(node: NodeExplanation) -> None:
    say(f"Node {node.node}: {node.state}")
    vendor = f" ({node.vendor})" if node.vendor else ""
    shares = f", offered as {node.shares} shares" if node.shares else ""
    facts = [
        ("Held by", node.owner or ""),
        ("Reason", node.reason),
        ("Since", f"{clock(node.quarantined_at)} UTC" if node.quarantined_at else ""),
        ("Ticket", node.ticket or ""),
        ("GPUs", f"{gpus_in_words(node.gpus_in_use, node.gpus)}{vendor}{shares}"),
        ("A drain", _drain(node)),
        ("No room", node.no_room or ""),
    ]
    print_facts([(label, value) for label, value in facts if value])
    ahead = [[each.why, _when(each), each.waits_for or each.remark] for each in node.maintenance]
    Table("Maintenance ahead", ["For", "Work stops", "Now"], ahead).print()
    Table("Faults", ["Action", "Reason"], [[each.action, each.reason] for each in node.faults]).print()
    gpus_table(node.devices).print()
    _benchmarks(node.benchmarks).print()
    Table("Blockers", ["Clears", "Reason"], [[_clears(each), each.reason] for each in node.blockers]).print()
    print_list("GPU holders", node.gpu_holders)
    gangs = [
        [each.gang, each.system, str(each.members), "goes on" if each.survives else "stops", some(each.nodes)]
        for each in node.gangs
    ]
    Table("Gangs", ["Gang", "System", "Pods", "Without this node", "Nodes"], gangs).print()
    jobs_table("Jobs that a drain would hit", node.jobs).print()
    print_list("Other pods that a drain would remove", sorted({*node.evictions} - {*node.gpu_holders}))
    print_list("Pods that wait for this node and can run on no other", node.pinned)
    print_list("Operands, stopped before a driver change", node.operands)
    print_list("Warnings", node.warnings)


def _drain(node: NodeExplanation) -> str:
    cost = f"{counted(len(node.evictions), 'pod')}, with {number(node.gpu_hours_at_risk)} GPU-hours at risk"
    effect = f"would remove {cost}" if node.evictions else "has nothing to evict"
    if any(each.lasting for each in node.blockers):
        return f"is blocked; it {effect}"
    return f"must wait; it {effect}" if node.blockers else effect


def _when(maintenance: Maintenance) -> str:
    return f"about {clock(maintenance.at)} UTC" if maintenance.at else "no time is set"


def _benchmarks(results: Sequence[LatestResult]) -> Table:
    rows = [
        [
            " ".join(filter(None, [each.benchmark, each.figure])),
            f"{clock(each.at)} UTC",
            each.rollout or "-",
            *("-" if figure is None else f"{figure:.5g}" for figure in (each.before, each.after)),
            verdict_in_words(each),
        ]
        for each in results
    ]
    return Table(
        "Latest benchmarks", ["Benchmark", "When", "Rollout", "Before or usual", "Result", "Verdict"], rows
    )


def _clears(blocker: BlockerNote) -> str:
    return "needs a person" if blocker.lasting else "with time"
