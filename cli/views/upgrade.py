"""An upgrade's progress: a live grid on a terminal, plain lines elsewhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cli.options import Format
from cli.views.benchmarks import results_table
from cli.views.text import print_json, printable, say
from models.goal import Goal
from models.ledger import Ledger
from models.measurement import BenchmarkResult
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeStatus
from models.values import roughly
from scheduler.reports.standing import time_left
from scheduler.rollout.state import KINDS, Rollout
from scheduler.rollout.taints import closed_by

# Each state has a glyph of its own, so the grid also reads without colour.
_LOOKS = {
    "done": ("■", "green"),
    "cordoned": ("C", "bold cyan"),
    "draining": ("D", "bold cyan"),
    "installing": ("I", "bold blue"),
    "rebooting": ("R", "bold magenta"),
    "validating": ("V", "bold yellow"),
    "measuring": ("M", "bold yellow"),
    "waiting": ("·", "bright_black"),
    "active": (">", "bold cyan"),
    "untaken": ("_", "bright_black"),
    "blocked": ("!", "bold yellow"),
    "skipped": ("-", "bright_black"),
    "failed": ("X", "bold red"),
}
_LISTED = ("failed", "blocked", "active", "skipped", "waiting")
_LIVE_ROWS = 12
_GRID_CELLS = 1200


@dataclass
class UpgradeView:
    status: UpgradeStatus
    rollout: Rollout
    snapshot: Snapshot
    policy: Policy
    now: datetime
    ledger: Ledger = field(default_factory=Ledger)

    def print(self) -> None:
        console = Console()
        if console.is_terminal:
            console.print(self.render(rows=None))
        else:
            say(self.headline())
            say(self.progress())
            for kind, nodes, reason in self.groups():
                say(f"{kind:8} {', '.join(nodes)}: {reason}")
        results_table(self.status.benchmarks).print()

    def headline(self) -> str:
        status = self.status
        reason = f": {status.reason}" if status.reason else ""
        back, goal = self.rollout.record.rolling_back, Goal(status.version)
        if not goal.versions:
            return (
                f"{goal.capitalize()} {status.name}{' (going back)' if back else ''}, {status.phase}{reason}"
            )
        direction, versions = "back from" if back else "to", goal.words if goal.steps else goal
        return f"Upgrade {status.name} {direction} {versions}, {status.phase}{reason}"

    def progress(self) -> str:
        counts = self.status.counts
        elapsed = (self.status.finished_at or self.now) - self.status.started_at
        text = f"{counts['done']} of {sum(counts.values())} done in {roughly(elapsed)}"
        if self.status.phase == "paused" and (paused_at := self.rollout.record.paused_at):
            text += f", paused for {roughly(self.now - paused_at)}"
        elif self._left is not None:
            others = " and ".join(f"{counts[kind]} {kind}" for kind in ("blocked", "skipped") if counts[kind])
            text += f", about {roughly(self._left)} left" + (f" (not counting {others})" if others else "")
        closed = closed_by(self.snapshot, self.status.name) - self.rollout.nodes["active"].keys()
        return text + self._lateness() + (f"; {len(closed)} closed to new work" if closed else "")

    def answer(self) -> UpgradeStatus:
        """What `-o json` prints."""
        return self.status.model_copy(update={"time_left": self._left})

    def _lateness(self) -> str:
        record, ended_at = self.rollout.record, self.status.finished_at
        if not (deadline := record.deadline):
            return ""
        if record.missed_deadline(self.now):
            late = roughly((ended_at or self.now) - deadline)
            return f"; it missed its deadline {f'by {late}' if ended_at else f'{late} ago'}"
        if self._left is not None and record.missed_deadline(finish := self.now + self._left):
            return f", to end {roughly(finish - deadline)} after its deadline"
        return ""

    def groups(self) -> list[tuple[str, list[str], str]]:
        """Nodes that share a reason share a row."""
        grouped, finished = defaultdict(list), self.status.finished
        for kind in _LISTED:
            for each in getattr(self.status, kind):
                age = f" (for {roughly(self.now - each.since)})" if each.since and not finished else ""
                grouped[self._called(kind), each.reason + age].append(each.node)
        return [(kind, nodes, reason) for (kind, reason), nodes in grouped.items()]

    def render(self, rows: int | None = _LIVE_ROWS) -> RenderableType:
        counts = self.status.counts
        bar = ProgressBar(sum(counts.values()), counts["done"], width=40, complete_style="green")
        progress = Table.grid(padding=(0, 2))
        progress.add_row(bar, Text(self.progress()))

        groups, table = self.groups(), Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for kind, nodes, reason in groups[:rows]:
            names = ", ".join(nodes[:2]) + (f" +{len(nodes) - 2}" if len(nodes) > 2 else "")
            table.add_row(Text(kind, _LOOKS.get(kind, ("", "cyan"))[1]), Text(names), Text(printable(reason)))
        if rows and len(groups) > rows:
            table.add_row("", "", f"and {len(groups) - rows} more; `gpurefit rollout status` lists all")
        return Group(Text(printable(self.headline()), "bold"), progress, "", *self._grid(), "", table)

    def _called(self, kind: str) -> str:
        return "untaken" if kind == "waiting" and self.status.finished else kind

    def _cells(self) -> list[str]:
        if self.status.finished:
            # The nodes may have changed since the end, and the record keeps only the counts.
            return [self._called(kind) for kind in KINDS for _ in range(self.status.counts.get(kind, 0))]
        states = dict[str, str]((name, kind) for kind in KINDS for name in self.rollout.nodes[kind])
        for name in self.rollout.nodes["active"]:
            node = self.snapshot.nodes.get(name)
            between = "validating" if self.rollout.nodes["active"][name] == "releasing" else "cordoned"
            states[name] = node.state if node and node.state and node.state in _LOOKS else between
        return [states[name] for name in sorted(states)]

    def _grid(self) -> list[Text]:
        ordered = self._cells()
        # In a large fleet a cell stands for several nodes, and shows the one that matters most.
        per_cell = math.ceil(len(ordered) / _GRID_CELLS) or 1
        grid = Text(overflow="fold")
        for first in range(0, len(ordered), per_cell):
            glyph, style = _LOOKS[max(ordered[first : first + per_cell], key=_urgency)]
            grid.append(glyph + (" " if len(ordered) <= 400 else ""), style)
        tally, legend = Counter(ordered), Text()
        for state, (glyph, style) in _LOOKS.items():
            if tally[state]:
                legend.append(glyph, style).append(f" {tally[state]} {state}   ")
        return [grid, legend]

    @cached_property
    def _left(self) -> timedelta | None:
        return time_left(self.snapshot, self.policy, self.ledger, self.rollout, self.now)


def _urgency(state: str) -> int:
    return {"done": 0, "waiting": 1, "untaken": 1, "skipped": 2, "blocked": 4, "failed": 5}.get(state, 3)


@contextmanager
def progress_display(output: Format) -> Iterator[Callable[[UpgradeView, bool], None]]:
    """Yields a function that takes each new view, and whether it is the last."""
    console = Console()
    if output == Format.JSON:
        yield lambda view, last: print_json(view.status) if last else None
    elif console.is_terminal and not console.is_dumb_terminal:
        results: list[BenchmarkResult] = []

        def show(view: UpgradeView, _: bool) -> None:
            live.update(view.render(), refresh=True)
            results[:] = view.status.benchmarks

        with Live(console=console, auto_refresh=False) as live:
            yield show
        results_table(results).print()
    else:
        yield _Lines().show


class _Lines:
    """A line for each change, for logs."""

    def __init__(self) -> None:
        self._said: dict[str, str] = {}

    def show(self, view: UpgradeView, last: bool) -> None:
        changed = defaultdict(list)
        # After the end only the record knows which nodes were blocked, and the last view prints that.
        for kind in KINDS[:1] if view.status.finished else KINDS:
            for name, reason in view.rollout.nodes[kind].items():
                # Otherwise every waiting node would get a line each time any other moves.
                line = f"{kind}: {reason}" if kind != "active" else reason
                if self._said.get(name, "").partition(":")[0] != "waiting" or kind != "waiting":
                    if self._said.get(name) != line:
                        changed[line].append(name)
                    self._said[name] = line
        for line, names in changed.items():
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            say(f"{view.now:%H:%M:%S} {', '.join(sorted(names)[:5])}{more} {line}")
        if last:
            view.print()
        elif self._said.get("") != (headline := view.headline()) or any(
            each[:4] == "done" for each in changed
        ):
            self._said[""] = headline
            say(f"{view.now:%H:%M:%S} {headline}; {view.progress()}")
