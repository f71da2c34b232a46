"""A node's history, as text and as the tables of a page."""

from collections.abc import Iterator
from datetime import UTC, datetime

from cli.views.commands import commands_table
from cli.views.gpus import incidents_table
from cli.views.tables import Table, clock, number, print_list
from cli.views.text import heading, say
from models import keys
from models.goal import Goal
from models.history import State
from models.operation import Operation
from models.report import NodeHistory
from models.values import roughly


def print_history(result: NodeHistory) -> None:
    if result.deleted:
        say(f"{result.node} has been deleted.")
    elif not (result.history or result.operations):
        say(f"gpurefit has never taken {result.node}.")
    else:
        say(f"History of {result.node}")
    for table in history_tables(result):
        table.print()
    print_list("Warnings", result.warnings)
    if result.evidence:
        heading(f"Latest evidence: kubectl -n {keys.NAMESPACE} describe configmap {result.evidence}")
    for task, owner, lines in latest_output(result):
        heading(f"Output of the failed {task} task, under {owner}:")
        for line in lines:
            say(f"  {line}")


def latest_output(result: NodeHistory) -> Iterator[tuple[str, str, list[str]]]:
    """The name, the owner and the lines of each task that failed under the latest claim to have kept any."""
    for entry in [each for each in result.history if each.token in result.output][-1:]:
        for step, text in result.output[entry.token].items():
            yield step.partition("-")[2], entry.owner, text.splitlines()


def history_tables(result: NodeHistory) -> list[Table]:
    newest, now = result.operations[::-1], datetime.now(UTC)
    commands = {(one.at, one.command): one for each in newest for one in each.commands}.values()
    claims = [
        [clock(each.at, seconds=True), each.owner, each.outcome, each.reason] for each in result.history[::-1]
    ]
    jobs = [
        [clock(job.at, seconds=True), job.job, job.owner, job.effect, number(job.gpus), number(job.gpu_hours)]
        for each in newest
        for job in each.jobs
    ]
    header = ["Began (UTC)", "Out for", "Cause", "Outcome", "Versions", "Steps"]
    return [
        Table("Times out of service, newest first", header, [_row(each, now) for each in newest]),
        Table("Latest claims", ["Ended (UTC)", "Owner", "Outcome", "Reason"], claims),
        commands_table(sorted(commands, key=lambda each: each.at, reverse=True)),
        Table("Jobs hit", ["When (UTC)", "Job", "Owner", "Effect", "GPUs", "GPU-hours"], jobs),
        Table("Benchmarks", ["Began (UTC)", "Benchmark", "Before", "After", "Verdict"], _benchmarks(newest)),
        incidents_table(result.incidents),
    ]


def _row(operation: Operation, now: datetime) -> list[str]:
    end = operation.finished_at or now
    timed = operation.timed_steps(now)
    steps = [" ".join(filter(None, [step.state, step.of, roughly(lasted)])) for step, lasted in timed]
    if operation.ending == "deleted":
        steps.append("then the node was deleted")
    elif operation.ending == "returned" and operation.steps[-1].state in (State.HELD, State.QUARANTINED):
        steps.append("then uncordoned by hand")
    after = operation.after or operation.before
    changed = {name: version for name, version in after.items() if operation.before.get(name) != version}
    was = Goal.of({name: operation.before.get(name, "unknown") for name in changed})
    return [
        clock(operation.started_at, seconds=True),
        roughly(end - operation.started_at) + ("" if operation.finished_at else " so far"),
        " ".join(filter(None, [operation.cause, operation.rollout, ", ".join(operation.faults)])),
        operation.outcome or "under way",
        f"{was} to {Goal.of(changed)}" if changed else "-",
        ", ".join(steps),
    ]


def _benchmarks(operations: list[Operation]) -> list[list[str]]:
    def figures(values: dict[str, float]) -> str:
        return ", ".join(f"{name} {value:.4g}" for name, value in values.items()) or "-"

    return [
        [
            clock(operation.started_at, seconds=True),
            *(each.benchmark, figures(each.before), figures(each.after)),
            ": ".join(filter(None, [each.verdict, each.reason])),
        ]
        for operation in operations
        for each in operation.benchmarks
    ]
