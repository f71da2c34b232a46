"""The small value types of specs and policies, and the bases of our own documents."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema


class Record(BaseModel):
    """What gpurefit writes. Unknown keys are ignored, so an older worker can read a newer one's."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )


class Input(Record):
    """What people write. An unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|[wdhms])")
_LONGEST = timedelta(days=3650)


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip()
    if text == "0":
        return timedelta()
    if not text or len(text) > 40 or _DURATION_PART.sub("", text).strip():
        raise ValueError(f"{text[:40]!r} is not a duration; write it like 90s, 30m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"{text!r} is longer than ten years")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    left = round(duration.total_seconds() * 1000)
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_SECONDS[unit] * 1000))
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def roughly(duration: timedelta) -> str:
    """Writes a duration for people: whole seconds, or whole minutes past an hour."""
    seconds = max(round(duration.total_seconds()), 0)
    return format_duration(timedelta(seconds=seconds - seconds % 60 if seconds > 3600 else seconds))


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": rf"^(0|({_DURATION_PART.pattern})+)$"}),
]


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than 0s")
    return duration


Timeout = Annotated[Duration, AfterValidator(_positive)]


def _parse_moment(value: object) -> datetime:
    text = str(value).strip()
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time; write it like 2027-01-16T22:00:00Z") from None
    if moment.tzinfo is None:
        raise ValueError(f"{text[:40]!r} needs an hour and a zone, as in {moment:%Y-%m-%dT%H:%M:%S}Z")
    if not 2000 <= moment.year < 3000:
        raise ValueError(f"{text[:40]!r} is not in this millennium")
    return moment.astimezone(UTC)


Moment = Annotated[
    datetime, BeforeValidator(_parse_moment), WithJsonSchema({"type": "string", "format": "date-time"})
]


def _parse_deadline(value: object) -> timedelta | datetime:
    is_time = re.match(r" *[0-9]{4}-", str(value))
    return _parse_moment(value) if is_time else _positive(parse_duration(value))


def _format_deadline(deadline: timedelta | datetime) -> str:
    if isinstance(deadline, timedelta):
        return format_duration(deadline)
    return deadline.isoformat().replace("+00:00", "Z")


Deadline = Annotated[
    timedelta | datetime,
    PlainValidator(_parse_deadline),
    PlainSerializer(_format_deadline),
    WithJsonSchema({"type": "string", "pattern": rf"^(({_DURATION_PART.pattern})+|[0-9]{{4}}-.+)$"}),
]


def _share(value: object) -> int | str:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{1,7}", text):
        return int(text)
    percent = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,4})?) ?%", text)
    if percent and float(percent[1]) <= 100:
        return f"{percent[1]}%"
    raise ValueError(f"{text[:40]!r} is neither a count such as 3 nor a percentage from 0% to 100%")


Share = Annotated[
    int | str,
    PlainValidator(_share),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 0, "pattern": r"^[0-9]+(\.[0-9]+)?%$"}),
]


def _fraction(value: object) -> float:
    percent = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]{1,4})?) ?%", str(value).strip())
    if not percent or not float(percent[1]):
        raise ValueError(f"{str(value)[:40]!r} is not a percentage above 0% and below 100%, such as 2.5%")
    return float(percent[1]) / 100


Percentage = Annotated[
    float,
    PlainValidator(_fraction),
    PlainSerializer(lambda fraction: f"{round(fraction * 100, 4):g}%"),
    WithJsonSchema({"type": "string", "pattern": r"^[0-9]+(\.[0-9]+)?%$"}),
]
"""People write `2%`, and the value is 0.02."""


def share_of(share: int | str, total: int) -> int:
    """A percentage rounds down, but to no less than one, or a small pool could never be served."""
    if isinstance(share, int):
        return share
    percent = float(share[:-1])
    return max(int(round(percent * total, 6) // 100), 1) if percent else 0


def _allows_a_node(share: int | str) -> int | str:
    if not share_of(share, 1):
        raise ValueError("must allow at least one node")
    return share


SomeShare = Annotated[Share, AfterValidator(_allows_a_node)]


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_as_text)]

_LINE_BREAKS = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]+")
# Controls, the marks that reverse the text after them, and halves of surrogate pairs.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain_line(text: str) -> str:
    """Anyone's words, as one line that is safe to print in a terminal."""
    return _CONTROLS.sub("\ufffd", _LINE_BREAKS.sub(" ", text))


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:70]!r} is not {expected}")
        return text

    return check


def _shaped(pattern: str, expected: str) -> GetPydanticSchema:
    """The JSON Schema shows the pattern. The error leaves out the text, which may hold a password."""
    schema = core_schema.custom_error_schema(
        core_schema.str_schema(pattern=pattern), "shape", custom_error_message=f"expected {expected}"
    )
    return GetPydanticSchema(lambda *_: schema)


VERSION_PATTERN = r"[0-9][0-9A-Za-z._+~-]{0,62}"
STEP_VERSION_PATTERN = r"[0-9A-Za-z][0-9A-Za-z._+~:-]{0,62}"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_HOST = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"

Name = Annotated[
    Text,
    AfterValidator(
        _matching(_WORD, "a name: up to 63 letters, digits, '-', '_' or '.', alphanumeric at both ends")
    ),
]
NodeName = Annotated[Text, AfterValidator(_matching(_HOST, "a node name"))]
Version = Annotated[
    Text,
    AfterValidator(_matching(VERSION_PATTERN, "a driver version such as 580.65.06")),
]
StepName = Annotated[
    Text,
    AfterValidator(_matching(r"[a-z][-a-z0-9]{0,29}", "a step's name: lower-case letters, digits and '-'")),
]
BenchmarkName = Annotated[
    Text,
    AfterValidator(
        _matching(r"[a-z][-a-z0-9]{0,29}", "a name of up to 30 lower-case letters, digits and '-'")
    ),
]
StepVersion = Annotated[
    Text, AfterValidator(_matching(STEP_VERSION_PATTERN, "a version: letters, digits and . _ + ~ : -"))
]
ClusterName = Annotated[
    Text,
    AfterValidator(
        _matching(
            r"(\w[-\w.:/@ ]{0,99})?", "a cluster's name: up to 100 letters, digits, spaces and - _ . : / @"
        )
    ),
]
LabelKey = Annotated[Text, AfterValidator(_matching(rf"({_HOST}/)?{_WORD}", "a label key"))]
LabelValue = Annotated[Text, AfterValidator(_matching(rf"({_WORD})?", "a label value"))]
BmcUrl = Annotated[str, _shaped(r"^https://[^@\s]+$", "an https:// URL with no spaces and no login in it")]
PageUrl = Annotated[
    str,
    _shaped(r"^https?://[^@\s<>|?#]+$", "an http:// or https:// URL with no login, query or spaces in it"),
]
Fingerprint = Annotated[
    str, _shaped(r"^([0-9A-Fa-f]{2}:?){32}$", "a SHA-256 fingerprint: 64 hex digits, with or without colons")
]
ClassName = Annotated[
    str, _shaped(r"^([a-z0-9][-a-z0-9.]{0,252})?$", "a name of lower-case letters, digits, '-' and '.'")
]
Labels = dict[LabelKey, LabelValue]
