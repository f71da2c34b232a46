"""Lays spans of time out as bars, in a bounded number of rows. Positions are percentages of the width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from cli.views.looks import Look
from cli.views.tables import clock

_MOST_ROWS = 32
_MOST_TICKS = 8
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TICK_SECONDS = (
    *(1, 2, 5, 10, 15, 30),
    *(each * _MINUTE for each in (1, 2, 5, 10, 15, 30)),
    *(each * _HOUR for each in (1, 2, 3, 6, 12)),
)


@dataclass(frozen=True)
class Span:
    start: datetime
    end: datetime
    look: Look
    text: str


@dataclass(frozen=True)
class Bar:
    left: float
    width: float
    tone: str
    tip: str


@dataclass(frozen=True)
class Row:
    label: str
    text: str
    bars: list[Bar]


@dataclass(frozen=True)
class Timeline:
    rows: list[Row]
    ticks: list[tuple[float, str]]
    deadline: float | None


def timeline(
    rows: Sequence[tuple[str, list[Span]]], start: datetime, end: datetime, deadline: datetime | None
) -> Timeline | None:
    """`rows` come earliest first. Where there are too many, neighbours share one."""
    if not rows:
        return None
    end = max(start + timedelta(seconds=1), end, *(span.end for _, spans in rows for span in spans))
    # A deadline far beyond the end would squeeze every bar into a corner.
    if deadline and deadline - end > end - start:
        deadline = None
    length = max(end, deadline or end) - start

    def position(time: datetime) -> float:
        return round(100 * ((time - start) / length), 2)

    def bar(span: Span) -> Bar:
        tip = f"{clock(span.start, seconds=True)} to {clock(span.end, seconds=True)} UTC"
        left = position(span.start)
        return Bar(left, round(position(span.end) - left, 2), span.look.tone, tip)

    drawn, each = [], math.ceil(len(rows) / _MOST_ROWS)
    for first in range(0, len(rows), each):
        shared = rows[first : first + each]
        spans = [span for _, its_spans in shared for span in its_spans]
        if len(shared) == 1:
            label, text = shared[0][0], spans[-1].text
        else:
            bad = sum(span.look.tone == "bad" for span in spans)
            label, text = f"{shared[0][0]} and {len(shared) - 1} more", f"{bad} failed" if bad else ""
            spans = _joined(spans)
        drawn.append(Row(label, text, [bar(span) for span in spans]))
    ticks = [(position(time), label) for time, label in _ticks(start, length)]
    return Timeline(drawn, ticks, position(deadline) if deadline else None)


def _joined(spans: list[Span]) -> list[Span]:
    """Spans of one tone that touch become one. Failures come last, and so are drawn on top."""
    joined: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.look.tone == "bad", span.look.tone, span.start)):
        if joined and joined[-1].look.tone == span.look.tone and span.start <= joined[-1].end:
            joined[-1] = replace(joined[-1], end=max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def _ticks(start: datetime, length: timedelta) -> list[tuple[datetime, str]]:
    least = length.total_seconds() / _MOST_TICKS
    step = next((each for each in _TICK_SECONDS if each >= least), math.ceil(least / _DAY) * _DAY)
    form = "%H:%M:%S" if step < _MINUTE else "%a %H:%M" if step < _DAY else "%a %b %d"
    moments = range(math.ceil(start.timestamp() / step) * step, int((start + length).timestamp()) + 1, step)
    times = [datetime.fromtimestamp(each, UTC) for each in moments]
    return [(time, time.strftime(form)) for time in times]
