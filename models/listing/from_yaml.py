"""Reads YAML an item at a time, from libyaml's events.

PyYAML's own loader builds a whole document twice, as nodes and as values, and takes several times as long.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from yaml import MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from models.document import InputError, not_yaml, paste_damage
from models.listing.output import Output
from models.listing.text import Text

_MAX_DEPTH = 100
_STANDARD_TAG = "tag:yaml.org,2002:"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


def yaml_outputs(text: Text) -> Iterator[Output]:
    return _Reader(text).documents()


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._recent: deque[tuple[str, int]] = deque(maxlen=2)
        self._parser: Any = yaml.CBaseLoader(self)
        self._next: Callable[[], Any] = self._parser.get_event
        self._anchors: dict[str, object] = {}
        self._is_cut_off = False

    def read(self, _size: int = 0) -> str:
        """libyaml takes a piece of any size."""
        lines_before = self._text.lines
        if piece := self._text.read():
            self._recent.append((piece, lines_before))
        return piece

    def documents(self) -> Iterator[Output]:
        with self._explained():
            for event in iter(self._next, None):
                if isinstance(event, MappingStartEvent):
                    yield from self._appended()
                elif isinstance(event, yaml.NodeEvent):
                    yield from self._outputs(event, 0)
                self._anchors.clear()
        if self._is_cut_off:
            # Unlike JSON, YAML that is cut off may still be valid.
            raise InputError("is cut off: kubectl ends each list with `kind: List`; write it again")

    def _appended(self) -> Iterator[Output]:
        """kubectl writes no separator, so outputs that were appended share one mapping."""
        while True:
            head: dict[object, object] = {}
            yield Output(head, self._items(head, 1))
            self._is_cut_off |= _is_unfinished(head)
            if isinstance(self._parser.peek_event(), yaml.DocumentEndEvent):
                return

    def _outputs(self, event: Any, depth: int) -> Iterator[Output]:
        if depth > _MAX_DEPTH:
            raise RecursionError
        if isinstance(event, SequenceStartEvent) and not (depth and event.anchor):
            while not isinstance(event := self._next(), SequenceEndEvent):
                yield from self._outputs(event, depth + 1)
        elif isinstance(event, MappingStartEvent) and not event.anchor:
            head: dict[object, object] = {}
            yield Output(head, self._items(head, depth + 1))
        else:
            yield Output(self._value(event, depth))

    def _items(self, head: dict[object, object], depth: int) -> Iterator[object]:
        """Each output starts with its apiVersion, so a second one at the top starts the next."""
        with self._explained():
            while not (depth == 1 and "apiVersion" in head and self._is_next("apiVersion")):
                if isinstance(event := self._next(), MappingEndEvent):
                    break
                key, event = self._value(event, depth), self._next()
                if key == "items" and isinstance(event, SequenceStartEvent) and not event.anchor:
                    # The next output's first line has become a part of the line that was cut.
                    self._is_cut_off |= key in head
                    head[key] = []
                    while not isinstance(event := self._next(), SequenceEndEvent):
                        yield self._value(event, depth + 1)
                else:
                    head[key] = self._value(event, depth)
            _merge(head)

    def _is_next(self, key: str) -> bool:
        return getattr(self._parser.peek_event(), "value", None) == key

    def _value(self, event: Any, depth: int) -> Any:
        """Every word stays text. The models know which fields are numbers, truths and times."""
        next_event, kind, within = self._next, type(event), depth + 1
        if depth > _MAX_DEPTH:
            raise RecursionError
        value: Any
        if kind is ScalarEvent:
            is_null = event.value in _NULLS and (event.implicit[0] or event.tag == f"{_STANDARD_TAG}null")
            value = None if is_null else event.value
        elif kind is MappingStartEvent:
            value = {}
            while type(key := next_event()) is not MappingEndEvent:
                # Half of a file's words are keys, so they are spared a call.
                name = key.value if type(key) is ScalarEvent and not key.anchor else self._value(key, within)
                value[name] = self._value(next_event(), within)
            if "<<" in value:
                _merge(value)
        elif kind is SequenceStartEvent:
            value = []
            while type(member := next_event()) is not SequenceEndEvent:
                value.append(self._value(member, within))
        elif event.anchor in self._anchors:
            return self._anchors[event.anchor]
        else:
            raise yaml.MarkedYAMLError(problem="found undefined alias", problem_mark=event.start_mark)
        if event.tag and not event.tag.startswith(_STANDARD_TAG) and event.tag != "!":
            raise yaml.MarkedYAMLError(problem=f"unknown tag {event.tag!r}", problem_mark=event.start_mark)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (yaml.YAMLError, ValueError, TypeError) as error:
            damage = (paste_damage(*piece) for piece in self._recent)
            raise next(filter(None, damage), not_yaml(error)) from None


def _is_unfinished(head: dict[object, object]) -> bool:
    """An output that was appended to an unfinished one may have lent it a kind, or the end of a key."""
    if any(key != "apiVersion" and str(key).endswith("apiVersion") for key in head):
        return True
    kind = str(head.get("kind", ""))
    return "apiVersion" in head and not (kind.endswith("List") if "items" in head else kind)


def _merge(mapping: dict[object, object]) -> None:
    """The key `<<` brings in other mappings' keys. The first to give a key wins."""
    merged = mapping.get("<<")
    others: list[Any] = merged if isinstance(merged, list) else [merged]
    if all(isinstance(other, dict) for other in others):
        del mapping["<<"]
        for other in others:
            mapping |= other | mapping
