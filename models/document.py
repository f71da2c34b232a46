"""Turns the bytes of a spec or a policy into a model, or into one line that says what is wrong."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from models.mistakes import explain, models_in, printable_key

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
# YAML aliases let a small file expand without bound.
MAX_VALUES = 50_000
# YAML gives these types to bare words such as `010`, `no`, `=` and `<<`.
TYPED_SCALARS = [
    f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "timestamp", "value", "merge")
]

Model = TypeVar("Model", bound=BaseModel)

_ENDS_LINE = re.compile(r"[ \t]*[#\r\n\0]")
_BLANK = object()
"""What follows a key whose value was forgotten, or whose lines were commented out. It is not `null`."""
# Were these read as absent, commenting out their lines would lift a safeguard.
_WHEN_BLANK: dict[str, tuple[object, str]] = {
    "allowedVersions": ((), "so no version is allowed; remove the key to allow all"),
    "canary": ({}, "so one node goes first, with no soak; remove the key to have no canary"),
}
# Read as absent, these would select more nodes than were meant.
_NEVER_BLANK = ("matchExpressions", "nodes", "onlyIf")


class InputError(Exception):
    """The user's input is at fault. The message is one line and names the cause."""


def read_document(
    model: type[Model], content: bytes | str, warn: Callable[[str], None] | None = None
) -> Model:
    """`warn` hears of each key that has nothing after it, if the document is valid."""
    if len(content) > MAX_BYTES:
        raise InputError(f"larger than the limit of {MAX_BYTES // 1024} KiB")
    data = _parse(content if isinstance(content, str) else decode(content))
    blanks: list[str] = []
    document = validate(model, {} if data is None else _filled(data, (), blanks))
    for path in blanks:
        if warn and (path in _WHEN_BLANK or "." in path):
            _, meaning = _WHEN_BLANK.get(path.rpartition(".")[2], (None, "so it is not set"))
            warn(f"{path} has nothing after it, {meaning}")
    return document


def _filled(data: object, path: tuple[str, ...], blanks: list[str]) -> object:
    if isinstance(data, dict):
        return {key: _filled(value, (*path, str(key)), blanks) for key, value in data.items()}
    if isinstance(data, list):
        return [_filled(value, (*path, str(index)), blanks) for index, value in enumerate(data)]
    if data is not _BLANK:
        return data
    blanks.append(where := ".".join(printable_key(to_camel(key) if "_" in key else key) for key in path))
    if where in _NEVER_BLANK:
        raise InputError(f"{where}: has nothing after it; give it a value, or remove the key")
    if (key := where.rpartition(".")[2]) in _WHEN_BLANK and (key != "canary" or where == key):
        return _WHEN_BLANK[key][0]
    # `deadline:` with its value forgotten must not pass for no deadline.
    return "" if len(path) == 1 else None


def validate(model: type[Model], data: object) -> Model:
    if not isinstance(data, dict):
        raise InputError(f"expected one object with keys and values, not {type(data).__name__}")
    try:
        return model.model_validate(_without_empty_sections(model, data))
    except ValidationError as error:
        raise InputError(explain(model, error)) from None


def decode(content: bytes) -> str:
    """Text as editors and PowerShell save it: UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    encoding = json.detect_encoding(content)
    try:
        return codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        raise not_text(error) from None


def not_text(error: UnicodeDecodeError, lines_before: int = 0) -> InputError:
    line = lines_before + error.object.count(b"\n", 0, error.start) + 1
    return InputError(f"line {line}: not UTF-8 or UTF-16 text; save the file as UTF-8, uncompressed")


def not_yaml(error: Exception, lines_before: int = 0) -> InputError:
    if not isinstance(error, yaml.MarkedYAMLError):
        return InputError(f"not valid YAML or JSON: {str(error).splitlines()[0]}")
    line = f"line {lines_before + error.problem_mark.line + 1}: " if error.problem_mark else ""
    return InputError(f"{line}not valid YAML or JSON: {error.problem}")


def paste_damage(text: str, lines_before: int = 0) -> InputError | None:
    """What pasting from a chat or a web page leaves behind."""
    if pasted := re.search(r"^```|^ *\xa0|^[ -]*[\w./-]+:\xa0", text, re.MULTILINE):
        what = "a code fence" if pasted[0] == "```" else "a no-break space in place of a plain one"
        return InputError(f"line {lines_before + text.count(chr(10), 0, pasted.start()) + 1}: {what}")
    return None


class _Loader(yaml.SafeLoader):
    """Keeps as text whatever YAML would alter: 31.40, 010, 22:00, dates, `on` and `no`."""

    def scan_to_next_token(self) -> None:
        # YAML forbids a tab only as indentation. PyYAML forbids it everywhere.
        super().scan_to_next_token()
        while self.peek() == "\t" and (
            not self.allow_simple_key or _ENDS_LINE.match(self.buffer, self.pointer)
        ):
            self.forward()
            super().scan_to_next_token()

    def construct_plain(self, node: yaml.ScalarNode) -> object:
        text = self.construct_scalar(node)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
            return int(text)
        return {"true": True, "false": False}.get(text.lower(), text)

    def construct_nothing(self, node: yaml.ScalarNode) -> object:
        return None if self.construct_scalar(node) else _BLANK

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        _unique([(key.value, None) for key, _ in pairs if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:null", _Loader.construct_nothing)
for _tag in TYPED_SCALARS:
    _Loader.add_constructor(_tag, _Loader.construct_plain)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    seen: dict[str, object] = {}
    for key, value in pairs:
        if key in seen:
            raise InputError(f"{printable_key(key)}: given twice")
        seen[key] = value
    return seen


def _parse(text: str) -> object:
    try:
        data = json.loads(text, parse_float=str, parse_constant=str, object_pairs_hook=_unique)
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        data = _parse_yaml(text)
    for count, depth in enumerate(_depths(data)):
        if depth > MAX_DEPTH:
            raise _too_deep()
        if count > MAX_VALUES:
            raise _too_many()
    return data


def _parse_yaml(text: str) -> object:
    if damage := paste_damage(text):
        raise damage
    try:
        _check_expansion(text)
        documents = [each for each in yaml.load_all(text, _Loader) if each not in (None, _BLANK)]
    except (yaml.YAMLError, ValueError, OverflowError, TypeError) as error:
        # PyYAML lets the last three through from odd escapes and tags.
        raise not_yaml(error) from None
    if len(documents) > 1:
        raise InputError(f"holds {len(documents)} YAML documents; expected one")
    return documents[0] if documents else None


def _check_expansion(text: str) -> None:
    """Measures the document from the parser's events, before anything recurses or merges."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = opened.pop()
            sizes[anchor] = values - values_before
        if len(opened) > MAX_DEPTH:
            raise _too_deep()
        if values > MAX_VALUES:
            raise _too_many()


def _depths(data: object, depth: int = 0) -> Iterator[int]:
    yield depth
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _depths(child, depth + 1)


def _too_deep() -> InputError:
    return InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")


def _too_many() -> InputError:
    return InputError(f"holds more than the limit of {MAX_VALUES} values")


def _without_empty_sections(model: type[BaseModel], data: dict[Any, Any]) -> dict[Any, Any]:
    """A section whose lines are all commented out reads as absent."""
    sections = {field.alias for field in model.model_fields.values() if any(models_in(field.annotation))}
    return {key: value for key, value in data.items() if not (key in sections and value in (None, ""))}
