"""One self-contained HTML page. It has no script and loads nothing, and cluster text in it stays text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cli.views.benchmarks import Plot
from cli.views.charts import Chart
from cli.views.looks import Look
from cli.views.tables import Table, clipped
from cli.views.text import printable
from cli.views.timeline import Timeline

_MOST_NAMED_TILES = 128
_MOST_LARGE_TILES = 600
# A column of names may also hold a count, a list or a dash.
_NAME = re.compile(r"(?=.*[a-z])[a-z0-9][-.a-z0-9]*")


@dataclass(frozen=True, order=True)
class Tile:
    node: str
    look: Look
    glyph: str
    detail: str


@dataclass(frozen=True)
class RackMap:
    racks: list[tuple[str, list[Tile]]]
    legend: list[tuple[Look, int]]
    dense: bool
    """Too many nodes to name each."""

    @property
    def vast(self) -> bool:
        """Too many nodes for one screen, unless each is tiny."""
        return sum(count for _, count in self.legend) > _MOST_LARGE_TILES


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    facts: list[tuple[str, str]]
    warnings: list[str]
    problems: list[Table]
    rack_map: RackMap | None = None
    timeline: Timeline | None = None
    tables: Sequence[Table] = ()
    nodes: Table | None = None
    """Its first column is the node's name; the map links to its rows."""
    plots: Sequence[Plot] = ()
    charts: Sequence[Chart] = ()


def rack_map(racks: Mapping[str, Sequence[str]], tiles: Iterable[Tile], *, steady: bool = False) -> RackMap:
    """In a `steady` map, a rack keeps its place whatever happens to it."""
    tile_of = {tile.node: tile for tile in tiles}
    drawn = [(rack, [tile_of[node] for node in nodes if node in tile_of]) for rack, nodes in racks.items()]
    dense = len(tile_of) > _MOST_NAMED_TILES
    if dense and not steady:
        # Only the top of a large map is in sight.
        drawn.sort(key=lambda rack: not any(tile.look.tone == "bad" for tile in rack[1]))
    return RackMap(drawn, Counter(tile.look for tile in tile_of.values()).most_common(), dense)


def render(page: Page) -> str:
    return templates().get_template("page.html").render(page=page)


@cache
def templates(*, live: bool = False) -> Environment:
    """The saved pages and the live page draw with the same macros, in `parts.html`."""
    environment = Environment(
        loader=PackageLoader("cli.views"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["live"] = live
    environment.tests["name"] = _NAME.fullmatch
    return environment


def _as_text(value: object) -> object:
    """Escaping stops markup, but not the control characters that reverse or hide what follows them."""
    return printable(clipped(value)) if isinstance(value, str) and not isinstance(value, Markup) else value
