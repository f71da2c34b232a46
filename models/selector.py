"""Reads a label selector as kubectl's `-l` takes it."""

import re

from models.cluster.base import Requirement
from models.document import InputError, validate
from models.spec import Expression

_COMMA_OUTSIDE_A_SET = re.compile(r",(?![^()]*\))")
_TERM = re.compile(
    r"(?P<absent>!\s*)?(?P<key>[^\s!=(),]+)"
    r"(?:\s*(?P<sign>!=|==?)\s*(?P<value>[^\s!=(),]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_FORMS = "KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY and !KEY"
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def read_selector(text: str) -> list[Requirement]:
    """A node must meet all the terms. An empty selector has none."""
    return [_requirement(term.strip()) for term in _COMMA_OUTSIDE_A_SET.split(text)] if text.strip() else []


def _requirement(term: str) -> Requirement:
    match = _TERM.fullmatch(term)
    relation = match and (match["sign"] or match["word"])
    if not match or (match["absent"] and relation):
        raise InputError(f"{term[:80]!r} is none of {_FORMS}")
    operator = _OPERATORS[relation] if relation else "DoesNotExist" if match["absent"] else "Exists"
    values = (
        [each.strip() for each in (match["value"] or match["values"] or "").split(",")] if relation else []
    )
    checked = validate(Expression, {"key": match["key"], "operator": operator, "values": values})
    return Requirement(key=checked.key, operator=checked.operator, values=tuple(checked.values))
