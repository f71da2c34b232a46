"""Plain output. Whatever comes from the cluster stays text: no markup, no escape sequences."""

import sys
from collections.abc import Sequence

from pydantic_core import to_json


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text
    )


def say(line: str) -> None:
    print(printable(line), flush=True)


def heading(line: str) -> None:
    say("")
    say(line)


def note(line: str) -> None:
    """A remark that must not mix with a result on standard output."""
    print(printable(line), file=sys.stderr, flush=True)


def print_json(result: object) -> None:
    print(to_json(result, indent=2, by_alias=True, ensure_ascii=True).decode())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, empty: str) -> None:
    """Never wrapped or cut, so that grep finds whole rows."""
    if not rows:
        say(empty)
        return
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
