"""The paths of the live page, and what each shows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from cli.failure import Failure
from cli.options import Global
from cli.ui import cards, guard
from cli.ui.feed import Feed, Moment
from cli.ui.fleet_map import Choice, draw, state_look
from cli.ui.gaps import gaps, sees_policy
from cli.ui.pulse import Pulse
from cli.ui.records import Reading, Records
from cli.views.looks import Look
from cli.views.page import templates
from cli.views.tables import Table
from kube.api import KubeError
from kube.cluster import Cluster
from models.document import InputError
from models.fleet import IN_SERVICE, NodeRow
from models.goal import DRIVER
from scheduler.common.text import quoted
from scheduler.fleet.versions import version_of

_PERIODS = ("24h", "7d", "30d", "90d", "365d")
_STATIC = {
    "page.css": ("cli.views", "templates", "text/css"),
    "live.css": ("cli.ui", "static", "text/css"),
    "live.js": ("cli.ui", "static", "text/javascript"),
    "icon.svg": ("cli.ui", "static", "image/svg+xml"),
}


@dataclass(frozen=True)
class Frame:
    cluster: str
    section: str
    stale: str | None
    attention: int
    gaps: tuple[str, ...]


@dataclass(frozen=True)
class Sheet:
    look: Look | None = None
    periods: Sequence[tuple[str, str]] = ()
    period: str = ""
    facts: Sequence[tuple[str, str]] = ()
    rollouts: Sequence[cards.Progress] = ()
    todos: Sequence[cards.Todo] = ()
    tables: Sequence[Table] = ()
    problem: str = ""
    remark: str = ""
    article: Markup | None = None


class Site:
    def __init__(self, cluster: Cluster, feed: Feed, pulse: Pulse) -> None:
        self._cluster, self._feed, self._pulse = cluster, feed, pulse
        self._records = Records(cluster)
        self._drawn_fleet = lru_cache(maxsize=4)(self._draw_fleet)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[guard.admit, self._explain])
        app.on_response_prepare.append(guard.restrict)
        app.router.add_get("/", self._fleet)
        app.router.add_get("/attention", self._attention)
        app.router.add_get("/nodes/{name}", self._node)
        app.router.add_get("/rollouts", self._rollouts)
        app.router.add_get("/rollouts/{name}", self._rollout)
        app.router.add_get("/report", self._report)
        app.router.add_get("/static/{name}", _static)
        return app

    async def _fleet(self, request: web.Request) -> web.Response:
        moment, choice = self._feed.moment(), Choice.read(request.query, self._versioned)
        return _reply(request, self._drawn_fleet(moment, choice, self._frame(request, moment)))

    def _draw_fleet(self, moment: Moment, choice: Choice, frame: Frame) -> str:
        status, now = moment.status, moment.now
        drawn = draw(moment.rows, choice, lambda row: self._version(row, choice.of))
        if choice.narrowed:
            tables = [cards.nodes_table("Nodes that match", drawn.rows, now)]
        else:
            notable = [row for row in drawn.rows if row.state != IN_SERVICE or row.health != "healthy"]
            tables = [cards.nodes_table("Out of service or unhealthy", notable, now)]
            tables += [cards.queue_table(status, now), cards.failures_table(status)]
        running = [each for each in status.rollouts if not each.finished_at]
        # On a phone, every card pushes the map further down.
        latest = [each for each in status.rollouts if each.finished_at][-1:]
        return _render(
            "live_fleet.html",
            "Fleet",
            frame,
            gauges=cards.gauges(status, moment.rows, sees_policy=sees_policy(self._cluster)),
            todos=_todos(moment),
            rollouts=[cards.progress(each, now) for each in [*running, *latest]],
            choice=choice,
            versioned=self._versioned,
            drawn=drawn,
            tables=tables,
        )

    async def _attention(self, request: web.Request) -> web.Response:
        moment = self._feed.moment()
        frame = self._frame(request, moment)
        return _reply(request, _render("live_attention.html", "Needs a person", frame, todos=_todos(moment)))

    async def _node(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        reading = await self._records.of_node(name)
        moment = self._feed.moment()
        if row := next((row for row in moment.rows if row.node == name), None):
            versions = {each: self._version(row, each) for each in self._versioned}
            sheet = Sheet(
                look=state_look(row),
                facts=cards.node_facts(row, versions, moment.now),
                todos=_todos(moment, f"node/{name}"),
                tables=[cards.queue_table(moment.status, moment.now, name)],
            )
        else:
            absence = "out of scope" if name in self._cluster.snapshot.nodes else "not in the cluster"
            sheet = Sheet(look=Look("absent", "", absence))
        return self._with_reading(request, f"Node {name}", moment, sheet, reading, refused=404)

    async def _rollouts(self, request: web.Request) -> web.Response:
        moment, records = self._feed.moment(), dict(self._cluster.ledger.cached.upgrades)
        recent = [cards.progress(each, moment.now) for each in moment.status.rollouts]
        earlier = [records[name] for name in records.keys() - {each.name for each in recent}]
        remark = "" if records else "There has been no rollout yet."
        sheet = Sheet(rollouts=recent, tables=[cards.ended_table(earlier)], remark=remark)
        return self._sheet(request, "Rollouts", moment, sheet)

    async def _rollout(self, request: web.Request) -> web.Response:
        name, moment = request.match_info["name"], self._feed.moment()
        summary = next((each for each in moment.status.rollouts if each.name == name), None)
        reading = await self._records.of_rollout(name, summary)
        shown = [cards.progress(summary, moment.now)] if summary else []
        sheet = Sheet(rollouts=shown, todos=_todos(moment, f"rollout/{name}"))
        return self._with_reading(request, f"Rollout {name}", moment, sheet, reading, refused=404)

    async def _report(self, request: web.Request) -> web.Response:
        since = request.query.get("since", "30d")
        reading = await self._records.of_fleet(since)
        sheet = Sheet(periods=[(each, f"/report?since={each}") for each in _PERIODS], period=since)
        return self._with_reading(request, "Fleet report", self._feed.moment(), sheet, reading, refused=400)

    @web.middleware
    async def _explain(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except InputError as error:
            title, sheet, code = "Bad link", Sheet(problem=str(error)), 400
        except web.HTTPNotFound:
            title, sheet, code = "Not found", Sheet(problem=f"There is no page {quoted(request.path)}."), 404
        return self._sheet(request, title, self._feed.moment(), sheet, code)

    @property
    def _versioned(self) -> list[str]:
        return [DRIVER, *self._cluster.policy.steps]

    def _version(self, row: NodeRow, name: str) -> str | None:
        if name == DRIVER:
            return row.driver
        node = self._cluster.snapshot.nodes.get(row.node)
        return version_of(self._cluster.policy, node, name) if node else None

    def _with_reading(
        self, request: web.Request, title: str, moment: Moment, sheet: Sheet, reading: Reading, refused: int
    ) -> web.Response:
        article, error = reading
        code, problem = 200, ""
        if isinstance(error, InputError):
            code, problem = refused, str(error)
        elif isinstance(error, KubeError | Failure):
            problem = f"The record cannot be read{' again' if article else ''}: {error}"
        elif error:
            raise RuntimeError(f"could not draw {request.path}") from error
        remark = "" if article or error else "Reading the record…"
        sheet = replace(sheet, article=article, problem=problem, remark=remark)
        return self._sheet(request, title, moment, sheet, code)

    def _sheet(
        self, request: web.Request, title: str, moment: Moment, sheet: Sheet, code: int = 200
    ) -> web.Response:
        return _reply(
            request, _render("live_sheet.html", title, self._frame(request, moment), sheet=sheet), code
        )

    def _frame(self, request: web.Request, moment: Moment) -> Frame:
        section = next((each for each in ("/rollouts", "/report") if request.path.startswith(each)), "/")
        name, attention = self._cluster.name or "gpurefit", len(moment.status.attention)
        return Frame(name, section, self._pulse.staleness, attention, tuple(gaps(self._cluster, self._pulse)))


def _render(template: str, title: str, frame: Frame, **content: object) -> str:
    return templates(live=True).get_template(template).render(title=title, frame=frame, **content)


def _reply(request: web.Request, text: str, code: int = 200) -> web.Response:
    version = hashlib.sha256(text.encode()).hexdigest()[:16]
    if any(each.value == version for each in request.if_none_match or ()):
        return web.Response(status=304)
    text = text.replace('<body data-version=""', f'<body data-version="{version}"', 1)
    response = web.Response(status=code, text=text, content_type="text/html")
    # It may go through a tunnel, and the map of a large fleet shrinks well.
    response.enable_compression()
    return response


def _todos(moment: Moment, subject: str | None = None) -> list[cards.Todo]:
    wanted = (each for each in moment.status.attention if subject in (None, each.subject))
    return [cards.todo(each, moment.now, Global.context) for each in wanted]


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _STATIC:
        raise web.HTTPNotFound
    package, folder, kind = _STATIC[name]
    return web.Response(text=(files(package) / folder / name).read_text("utf-8"), content_type=kind)
