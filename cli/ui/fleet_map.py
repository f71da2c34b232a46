"""The rack map by state, version or health, and the links that choose and narrow it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self
from urllib.parse import urlencode

from cli.views.looks import Look, Tone
from cli.views.page import RackMap, Tile, rack_map
from models.document import InputError
from models.fleet import IN_SERVICE, NodeRow
from models.goal import DRIVER
from models.history import State
from scheduler.common.text import quoted

COLOURINGS = ("state", "version", "health")

_AHEAD = Look("calm", "·", "in service, in line for a rollout")
_UNKNOWN_VERSION = Look("absent", "?", "unknown")
_OLDER_TONES: tuple[Tone, ...] = ("calm", "busy", "odd")
# The gravest first, which is also their order in a legend.
_LOOKS = {
    look.meaning: look
    for look in (
        Look("bad", "X", State.QUARANTINED),
        Look("bad", "F", State.FAULTY),
        Look("bad", "A", State.AWAITING_APPROVAL),
        Look("bad", "W", State.AWAITING_WORK),
        Look("bad", "N", "NotReady"),
        Look("bad", "N", "not-ready"),
        Look("busy", "U", "unvalidated"),
        Look("busy", ">", "claimed"),
        Look("busy", "C", State.CORDONED),
        Look("busy", "D", State.DRAINING),
        Look("busy", "I", State.INSTALLING),
        Look("busy", "R", State.REBOOTING),
        Look("busy", "G", State.RESETTING),
        Look("busy", "P", State.POWER_CYCLING),
        Look("busy", "E", State.REPLACING),
        Look("busy", "V", State.VALIDATING),
        Look("busy", "M", State.MEASURING),
        Look("odd", "K", State.KEPT),
        Look("odd", "H", State.HELD),
        Look("absent", "-", "cordoned by someone else"),
        _AHEAD,
        Look("good", "", IN_SERVICE),
        Look("good", "", "healthy"),
    )
}
_RANKS = {look: rank for rank, look in enumerate(_LOOKS.values())}


@dataclass(frozen=True)
class Choice:
    """A view of the map. Its fields are the query of its link."""

    by: str = "state"
    of: str = DRIVER
    """The driver or a step, whose version is drawn."""
    q: str = ""
    only: str = ""
    """One entry of the legend."""

    @classmethod
    def read(cls, query: Mapping[str, str], versioned: Sequence[str]) -> Self:
        choice = cls(**{key: query[key].strip() for key in asdict(cls()) if key in query})
        for key, value, known in (("by", choice.by, COLOURINGS), ("of", choice.of, versioned)):
            if value not in known:
                raise InputError(f"{key}: {quoted(value)} is not one of {', '.join(known)}")
        return choice

    @property
    def link(self) -> str:
        plain = asdict(Choice())
        query = urlencode({key: value for key, value in asdict(self).items() if value != plain[key]})
        return f"/?{query}" if query else "/"

    @property
    def narrowed(self) -> bool:
        return bool(self.q or self.only)

    @property
    def widened(self) -> str:
        return replace(self, q="", only="").link

    @property
    def colourings(self) -> list[tuple[str, str]]:
        return [(by, Choice(by, q=self.q).link) for by in COLOURINGS]

    def versions(self, versioned: Sequence[str]) -> list[tuple[str, str]]:
        return [(name, Choice(self.by, name, self.q).link) for name in versioned]

    def toggling(self, meaning: str) -> str:
        return replace(self, only="" if meaning == self.only else meaning).link


@dataclass(frozen=True)
class Drawn:
    map: RackMap
    legend: list[tuple[Look, int]]
    """Of all that the search found, so that one entry can be chosen after another."""
    rows: list[NodeRow]
    total: int


def draw(rows: Sequence[NodeRow], choice: Choice, version_of: Callable[[NodeRow], str | None]) -> Drawn:
    if choice.by == "version":
        versions = [version_of(row) for row in rows]
        look_of = _version_looks(filter(None, versions))
        looks = [look_of[version] if version else _UNKNOWN_VERSION for version in versions]
    else:
        looks = [state_look(row) if choice.by == "state" else _LOOKS[row.health] for row in rows]
    words = choice.q.lower().split()
    found = [(row, look) for row, look in zip(rows, looks, strict=True) if not words or _matches(row, words)]
    shown = [(row, look) for row, look in found if choice.only in ("", look.meaning)]
    racks = defaultdict(list)
    for row, _ in shown:
        racks[row.rack or ""].append(row.node)
    tiles = (Tile(row.node, look, look.glyph, _detail(row, look)) for row, look in shown)
    legend = sorted(Counter(look for _, look in found).items(), key=lambda each: _place(each[0]))
    drawn = rack_map(dict(sorted(racks.items())), tiles, steady=True)
    return Drawn(drawn, legend, [row for row, _ in shown], len(rows))


def state_look(row: NodeRow) -> Look:
    if row.state == IN_SERVICE and row.rollout:
        return _AHEAD
    if row.state == State.CORDONED and not row.owner:
        return _LOOKS["cordoned by someone else"]
    return _LOOKS.get(row.state) or Look("absent", "?", row.state)


def gravity(row: NodeRow) -> int:
    """The lower, the graver."""
    return min(_RANKS.get(state_look(row), 0), _RANKS[_LOOKS[row.health]] + _RANKS[_LOOKS["claimed"]])


def _place(look: Look) -> tuple[int, bool, str]:
    return _RANKS.get(look, len(_RANKS)), look is _UNKNOWN_VERSION, look.glyph.zfill(4)


def _version_looks(versions: Iterable[str]) -> dict[str, Look]:
    """The glyph counts the newer versions in the fleet. The older ones take turns at three tones."""

    def parts(version: str) -> list[str]:
        return [part.rjust(20, "0") for part in re.split(r"[^0-9A-Za-z]+", version)]

    newest_first = sorted(set(versions), key=lambda version: (parts(version), version), reverse=True)
    return {
        version: Look(_OLDER_TONES[(at - 1) % len(_OLDER_TONES)] if at else "good", str(at or ""), version)
        for at, version in enumerate(newest_first)
    }


def _matches(row: NodeRow, words: Sequence[str]) -> bool:
    known = (
        row.node,
        row.rack,
        row.pool,
        row.state,
        row.driver,
        row.owner,
        row.rollout,
        row.reason,
        row.ticket,
    )
    text = " ".join(filter(None, (*known, *row.faults))).lower()
    return all(word in text for word in words)


def _detail(row: NodeRow, look: Look) -> str:
    return "; ".join(filter(None, (look.meaning, row.reason or ", ".join(row.faults), row.rack)))
