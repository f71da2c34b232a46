"""Takes apart the table that nccl-tests and rccl-tests print."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from scheduler.benchmarks.reading import NoResult

HEADER = re.compile(r"#[ \t]++size[ \t]++count[ \t]++(.*)")
_TYPE = r"(?:u?int|b?float|half|double|char|f8|fp8|bf8)\w*+"
_FIELD = re.compile(r"\s*+(N/A|-?nan|-?inf|-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?)\*?")
_CHECKS = ("#wrong", "error")
# A row is printed in pieces of four fields, and a log line can fall between any two pieces.
_PIECE = 4


class Row(NamedTuple):
    size: int
    microseconds: float
    bus_bandwidth: float
    wrong: bool


def rows_of(header: str, lines: list[str]) -> Iterator[Row]:
    """The time and the bandwidth are of a row's first half, which is out of place if it has two."""
    labels, columns = _columns(header)
    # Old builds leave the operation blank for a collective that has none.
    operation = r"(?:\s++[a-z]\w*+)?" if "redop" in labels else ""
    root = r"\s++-?\d++" if "root" in labels else ""
    start = re.compile(rf"(?<![\d.])(\d{{1,20}})\s++\d++\s++{_TYPE}{operation}{root}")
    size: int | None = None
    fields: list[str | None] = []
    for line in lines:
        if begun := start.search(line):
            if size is not None:
                break
            rest = line[begun.end() :]
            size, fields = int(begun[1]), _fields(rest) if rest[:1].isspace() else []
        elif size is not None and len(piece := _fields(line)) >= _PIECE:
            fields += piece
        if size is not None and len(fields) >= len(columns):
            yield _row(size, list(zip(columns, fields, strict=False)))
            size = None
    if size is not None:
        raise _damaged(size)


def _columns(header: str) -> tuple[list[str], list[str]]:
    """The names before the first time, and those from there to the last that is read."""
    names = ["time" if name == "cputime" else name for name in header.split()]
    if "time" not in names or "busbw" not in names[names.index("time") :]:
        raise NoResult("the table's header lacks the columns time and busbw")
    first = names.index("time")
    last = max(index for index, name in enumerate(names) if name in ("busbw", *_CHECKS))
    return names[:first], names[first : last + 1]


def _fields(text: str) -> list[str | None]:
    """The numbers that begin the text. One that runs into a log line is None, as its end is unknown."""
    fields: list[str | None] = []
    position = 0
    while field := _FIELD.match(text, position):
        position = field.end()
        if text[position : position + 1].strip():
            return [*fields, None]
        fields.append(field[1])
    return fields


def _row(size: int, cells: list[tuple[str, str | None]]) -> Row:
    first = dict(reversed(cells))
    time, bandwidth = first["time"], first["busbw"]
    if time is None or bandwidth is None or "N/A" in (time, bandwidth):
        raise _damaged(size)
    # The column `error` of old builds is a rounding error, which is seldom zero. Their footer judges it.
    wrong = any(
        name == "#wrong" and cell not in (None, "N/A") and float(cell or 0) > 0 for name, cell in cells
    )
    return Row(size, float(time), float(bandwidth), wrong)


def _damaged(size: int) -> NoResult:
    return NoResult(f"the table's row for {size} bytes is incomplete")
