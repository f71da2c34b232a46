"""Tables that the terminal and the page share. The terminal gets their first rows, the page all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cli.views.text import heading, print_table, say
from models.plan import JobHit
from models.upgrade import NodeNote
from models.values import roughly
from scheduler.common.text import some

MOST_ROWS = 30
# An annotation can be 256 KiB long.
_LONGEST_TEXT = 400


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    count: int | None = None
    """How many things it lists, where some share a row."""

    def print(self) -> None:
        if self.rows:
            heading(self.title)
            rows = [[clipped(cell) for cell in row] for row in self.rows[:MOST_ROWS]]
            print_indented([each.upper() for each in self.header], rows)
            say_what_is_left(len(self.rows))


def print_indented(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        indented = [[f"  {first}", *others] for first, *others in (header, *rows)]
        print_table(indented[0], indented[1:], empty="")


def print_list(title: str, items: Sequence[str]) -> None:
    if items:
        heading(title)
        for item in items[:MOST_ROWS]:
            say(f"  {clipped(item)}")
        say_what_is_left(len(items))


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in facts)
    for label, value in facts:
        say(f"  {label.ljust(width)}  {clipped(value)}")


def say_what_is_left(total: int) -> None:
    if total > MOST_ROWS:
        say(f"  and {total - MOST_ROWS} more; `-o json` has all")


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def clock(time: datetime, *, seconds: bool = False) -> str:
    return time.astimezone(UTC).strftime("%a %Y-%m-%d %H:%M:%S" if seconds else "%a %Y-%m-%d %H:%M")


def age(since: datetime | None, now: datetime) -> str:
    return roughly(now - since) if since else "-"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):g}"


def reasons_table(title: str, notes: Sequence[NodeNote]) -> Table:
    """Nodes that share a reason share a row."""
    nodes_by_reason = defaultdict(list)
    for each in notes:
        nodes_by_reason[each.reason].append(each.node)
    rows = [[some(nodes, 4), reason] for reason, nodes in nodes_by_reason.items()]
    return Table(title, ["Nodes", "Reason"], rows, len(notes))


def jobs_table(title: str, jobs: Sequence[JobHit]) -> Table:
    header = ["Job", "Owner", "Kind", "Effect", "Nodes", "GPUs", "GPU-hours", "Notes"]
    rows = [
        [
            *(job.job, job.owner, job.kind, job.effect, some(job.nodes, 2)),
            *(number(job.gpus), number(job.gpu_hours), "; ".join(job.notes)),
        ]
        for job in jobs
    ]
    width = len(header) if any(job.notes for job in jobs) else -1
    return Table(title, header[:width], [row[:width] for row in rows])


def owners_table(jobs: Sequence[JobHit], blocked: Sequence[JobHit] = ()) -> Table:
    """`blocked` are the jobs on blocked nodes. The owners who must act come first."""
    jobs_of, to_unblock = defaultdict(list), defaultdict(set)
    for job in {(job.kind, job.job): job for job in (*blocked, *jobs)}.values():
        jobs_of[job.owner].append(job)
    for job in blocked:
        to_unblock[job.owner].update([job.job] if job.blocks else [])
    totals = [
        (sum(job.gpu_hours for job in theirs), sum(job.gpus for job in theirs), len(theirs), owner)
        for owner, theirs in jobs_of.items()
    ]
    rows = [
        [owner, str(count), number(gpus), number(hours), some(to_unblock[owner], 2)]
        for hours, gpus, count, owner in sorted(totals, key=lambda each: (-each[0], each[3]))
    ]
    header = ["Owner", "Jobs", "GPUs", "GPU-hours", "Must unblock"]
    width = len(header) if any(to_unblock.values()) else -1
    rows.sort(key=lambda row: not row[-1])
    return Table("Owners to tell", header[:width], [row[:width] for row in rows])
