"""Reads what a later release or a person may have stored, and writes it back whole."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

Value = TypeVar("Value")

_IDENTITY = ("token", "startedAt")


def if_readable(validate_json: Callable[[str], Value], text: str | None) -> Value | None:
    """Anyone can edit an annotation, so one that is damaged reads as absent."""
    try:
        return validate_json(text) if text else None
    except ValidationError:
        return None


def carried_over(stored: Any, read: Any, changed: Any) -> Any:
    """Applies to `stored` the difference between what we `read` of it and what we `changed` that to.

    All three are JSON values. Whatever we could not read, and so cannot have changed, stays as it was.
    """
    if read == changed:
        return stored
    if not (isinstance(stored, dict) and isinstance(read, dict) and isinstance(changed, dict)):
        return changed
    if any(read.get(key) != changed.get(key) for key in _IDENTITY):
        # Another claim or upgrade has taken its place.
        return changed
    unknown = {key: value for key, value in stored.items() if key not in read}
    return unknown | {
        key: carried_over(stored[key], read[key], value) if key in stored and key in read else value
        for key, value in changed.items()
    }


def holder_of(document: Any, problem: ErrorDetails) -> Any:
    """The object in a JSON document that has the key at which validation failed."""
    for key in problem["loc"][:-1]:
        document = document[key]
    return document
