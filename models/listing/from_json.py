"""Reads JSON an item at a time.

msgspec decodes a node or a pod fastest, because it skips what no model reads, but it must be told where
the item ends. Indentation suggests where, and an item that decodes proves the suggestion right. The standard
library's decoder needs no such help, so it reads all else, and words the errors.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from models.cluster.node import Node
from models.cluster.pod import Pod
from models.document import InputError
from models.listing.output import Output
from models.listing.shapes import shape_of
from models.listing.text import Text

# Few items are longer than this, so few are decoded twice for want of their end.
_LOOKAHEAD = 256 * 1024
# The end of the text may cut a number, a word or an escape this far back.
_LONGEST_TOKEN = 16
_WIDEST_INDENT = 64
_BLANK = re.compile(r"[ \t\r\n]*")
_BETWEEN_OUTPUTS = re.compile(r"[\s\ufeff]*")
_OPENS_INDENTED = re.compile(r'\{\r?\n(?:\s*"apiVersion": *"v1",)?(?:\s*"kind": *"(Node|Pod)")?')
_DECODER = json.JSONDecoder()


def json_outputs(text: Text) -> Iterator[Output]:
    """Several outputs may have been appended to one file."""
    reader = _Reader(text)
    while reader.peek(_BETWEEN_OUTPUTS):
        yield from reader.outputs()


@cache
def _decoder(kind: str | None) -> msgspec.json.Decoder[Any]:
    if kind is None:
        return msgspec.json.Decoder()
    return msgspec.json.Decoder(shape_of(Node if kind == "Node" else Pod, "apiVersion", "kind", "items"))


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._window, self._at = "", 0
        self._columns_before = 0

    def peek(self, blank: re.Pattern[str] = _BLANK) -> str:
        """Moves to the next character that is not blank. There is none at the end."""
        while True:
            self._at = blank.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or not self._extend(1):
                return self._window[self._at : self._at + 1]

    def outputs(self) -> Iterator[Output]:
        match self.peek():
            case "[":
                for _ in self._members("]"):
                    yield from self.outputs()
            case "{":
                head: dict[str, object] = {}
                yield Output(head, self._items(head))
            case _:
                self._value()

    def _items(self, head: dict[str, object]) -> Iterator[object]:
        for _ in self._members("}"):
            if self.peek() != '"':
                raise self._invalid("Expecting property name enclosed in double quotes", self._at)
            key = self._value()
            self._take(":")
            if self.peek() == "[" and key == "items":
                head[key] = []
                for _ in self._members("]"):
                    yield self._item()
            else:
                head[key] = self._value()

    def _members(self, closer: str) -> Iterator[None]:
        """Stops at each member of the array or object that opens here."""
        self._at += 1
        if self.peek() != closer:
            yield
            while self.peek() != closer:
                self._take(",")
                yield
        self._at += 1

    def _take(self, delimiter: str) -> None:
        if self.peek() != delimiter:
            raise self._invalid(f"Expecting {delimiter!r} delimiter", self._at)
        self._at += 1

    def _item(self) -> object:
        self.peek()
        window, start = self._window, self._at
        indent = window[window.rfind("\n", max(start - _WIDEST_INDENT, 0), start) + 1 or start : start]
        if len(window) - start < _LOOKAHEAD and self._extend(2 * _LOOKAHEAD):
            window, start = self._window, self._at
        opening = _OPENS_INDENTED.match(window, start)
        # A pattern finds the brace twice as fast as `str.find`.
        if opening and indent.isspace() and (closing := re.compile(f"\n{indent}}}").search(window, start)):
            try:
                item = _decoder(opening[1]).decode(window[start : closing.end()])
            except msgspec.DecodeError:
                return self._value()
            if opening[1] in (None, item.get("kind")):
                self._at = closing.end()
                return item
        return self._value()

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                if not self._extended_for(len(self._window) if "Unterminated" in error.msg else error.pos):
                    raise self._invalid(error.msg, error.pos) from None
            except ValueError as error:
                raise self._invalid(str(error), self._at) from None
            else:
                if not self._extended_for(end):
                    self._at = end
                    return value

    def _extended_for(self, position: int) -> bool:
        """Reads on if the decoder may have stopped there only because the window ends."""
        near_end = len(self._window) - position < _LONGEST_TOKEN
        return near_end and self._extend(2 * (len(self._window) - self._at) + 1)

    def _extend(self, wanted: int) -> bool:
        """Drops what has been read, and tries for this many characters. Changes nothing at the end."""
        pieces, length = [self._window[self._at :]], len(self._window) - self._at
        while length < wanted and (piece := self._text.read()):
            pieces.append(piece)
            length += len(piece)
        if len(pieces) == 1:
            return False
        self._columns_before = self._column(self._at) - 1
        self._window, self._at = "".join(pieces), 0
        return True

    def _column(self, position: int) -> int:
        newline = self._window.rfind("\n", 0, position)
        return position - newline + (self._columns_before if newline < 0 else 0)

    def _invalid(self, problem: str, position: int) -> InputError:
        line = self._text.lines - self._window.count("\n", position) + 1
        at_the_end = "Unterminated" in problem or not self._window[position:].strip()
        where = f"line {line} column {self._column(position)}" + ("; it seems cut off" if at_the_end else "")
        return InputError(f"not valid JSON: {problem}: {where}")
