"""The parts of the page that come from the record, which is in no cache."""

from dataclasses import replace

from markupsafe import Markup

from cli.run.fleet_report import make_fleet_report
from cli.run.history import node_history
from cli.run.report import make_report
from cli.ui.answers import Answers
from cli.ui.cards import capped
from cli.views.fleet_report import fleet_page
from cli.views.history import history_tables, latest_output
from cli.views.page import Page, templates
from cli.views.report import report_page
from cli.views.tables import Table
from kube.cluster import Cluster
from models import keys
from models.fleet import RolloutSummary
from models.report import NodeHistory

_LAST_LINES = 40

Reading = tuple[Markup | None, Exception | None]


class Records:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nodes = Answers[Markup](lifetime=60)
        self._rollouts = Answers[Markup](lifetime=30)
        self._reports = Answers[Markup](lifetime=300)

    async def of_node(self, name: str) -> Reading:
        async def read() -> Markup:
            return _article(_history_page(await node_history(self._cluster, name)))

        node = self._cluster.snapshot.nodes.get(name)
        return await self._nodes.get(name, read, node and (node.state, node.history, node.incident))

    async def of_rollout(self, name: str, summary: RolloutSummary | None) -> Reading:
        async def read() -> Markup:
            return _article(report_page(await make_report(self._cluster, name)))

        ledger, nodes = self._cluster.ledger.cached, self._cluster.snapshot.nodes
        held = [nodes.get(node) for node, claim in ledger.claims.items() if claim.upgrade == name]
        steps = [node and (node.name, node.state, node.reason) for node in held]
        return await self._rollouts.get(
            name, read, (ledger.upgrades.get(name), steps, summary and summary.counts)
        )

    async def of_fleet(self, since: str) -> Reading:
        async def read() -> Markup:
            return _article(fleet_page(await make_fleet_report(self._cluster, since)))

        return await self._reports.get(since, read)


def _history_page(result: NodeHistory) -> Page:
    tables = history_tables(result)
    for task, owner, lines in latest_output(result):
        title = f"End of the output of the failed {task} task"
        tables.append(Table(title, [owner], [[line] for line in lines[-_LAST_LINES:]]))
    evidence = f"kubectl -n {keys.NAMESPACE} describe configmap {result.evidence}"
    facts = [("Latest evidence", evidence)] if result.evidence else []
    empty = "" if any(each.rows for each in tables) else f"gpurefit has never taken {result.node}."
    return Page("", empty, facts, result.warnings, [], tables=tables)


def _article(page: Page) -> Markup:
    light = replace(
        page,
        problems=[*map(capped, page.problems)],
        tables=[*map(capped, page.tables)],
        nodes=page.nodes and capped(page.nodes),
    )
    return Markup(templates(live=True).get_template("live_article.html").render(page=light))
