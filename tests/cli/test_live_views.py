"""What the live page makes of the fleet, and how often it reads the record."""

import asyncio
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from cli.ui import answers, cards
from cli.ui.fleet_map import Choice, draw, state_look
from cli.views.benchmarks import plots
from kube.api import KubeError
from models.cluster.kinds import KINDS
from models.fleet import IN_SERVICE, Attention, NodeRow
from models.history import State
from models.measurement import BenchmarkResult
from tests.builders import NOW
from tests.runbooks.pages import ROOT

ROWS = [
    NodeRow(node="a", rack="r2", state=IN_SERVICE, driver="580.9.1"),
    NodeRow(node="b", rack="r2", state=IN_SERVICE, driver="580.65.06", rollout="q1"),
    NodeRow(node="c", rack="r1", state="quarantined", health="faulty", faults=["Xid79"]),
    NodeRow(node="d", rack="r1", state="cordoned", driver="580.9.1"),
    NodeRow(node="e", state="from-a-later-release", health="not-ready", driver="570.172.08"),
]


def tiles(**choice):
    drawn = draw(ROWS, Choice(**choice), lambda row: row.driver)
    return " ".join(f"{tile.node}{tile.glyph}" for _, rack in drawn.map.racks for tile in rack)


@pytest.mark.parametrize(
    ("choice", "drawn"),
    [
        ({}, "e? cX d- a b·"),
        ({"by": "health"}, "eN cF d a b"),
        ({"by": "version"}, "e2 c? d1 a1 b"),
        ({"by": "version", "q": "r1"}, "c? d1"),
        ({"by": "version", "only": "580.9.1"}, "d1 a1"),
        ({"q": "XID79 r1"}, "cX"),
        ({"q": "xid79 r2"}, ""),
    ],
)
def test_the_map_is_drawn_and_narrowed_as_its_link_says(choice, drawn):
    assert tiles(**choice) == drawn
    query = dict(parse_qsl(urlsplit(Choice(**choice).link).query))
    assert Choice.read(query, ["driver"]) == Choice(**choice)


def test_no_two_states_differ_by_colour_alone():
    states = [*State, IN_SERVICE, "claimed", "NotReady"]
    glyphs = [state_look(NodeRow(node="a", state=state, owner="us")).glyph for state in states]
    assert len(set(glyphs)) == len(states) and "?" not in glyphs


def test_a_long_table_is_cut_after_its_gravest_nodes_and_says_so():
    many = [NodeRow(node=f"n{at}", state="draining") for at in range(300)]
    table = cards.nodes_table("Out", [*many, ROWS[2]], NOW)
    assert (table.title, table.count, len(table.rows), table.rows[0][0]) == (
        "Out: the first 200 of",
        301,
        200,
        "c",
    )


def test_a_command_goes_to_the_cluster_that_the_page_shows():
    item = Attention(
        kind="paused", subject="rollout/q1", what="gpu-1 failed", command="x", alternatives=["y"]
    )
    todo = cards.todo(item, NOW, "my east")
    assert (todo.command, todo.alternatives) == ("x --context 'my east'", ["y --context 'my east'"])
    assert (todo.href, todo.problem) == ("/rollouts/q1", "gpu-1 failed")


def test_the_examples_rights_cover_every_kind_that_the_cache_reads():
    rules = next(yaml.safe_load_all((ROOT / "examples/ui-rights.yaml").read_text()))["rules"]
    granted = {
        (group, resource) for rule in rules for group in rule["apiGroups"] for resource in rule["resources"]
    }
    assert [kind.kind for kind in KINDS if not granted & {(kind.group, kind.plural), (kind.group, "*")}] == []


@pytest.mark.parametrize(("after", "worse"), [(90, "left"), (110, "right")])
def test_a_benchmarks_plot_says_which_side_is_worse(after, worse):
    result = BenchmarkResult(node="a", benchmark="b", verdict="regressed", before=100, after=after, loss=0.1)
    assert plots([result])[0].legend.endswith(f"{worse} is worse")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(answers, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(
    ("cost", "subject", "readings"),
    [
        (0, lambda now: "still", [0, 60]),
        (0, lambda now: now >= 10, [0, 10, 10.5, 11, 12, 14, 18, 26, 42, 74]),
        (10, lambda now: now, [0, 40, 80]),
    ],
)
def test_the_record_is_read_after_a_change_and_never_all_the_time(clock, cost, subject, readings):
    kept, asked = answers.Answers(lifetime=60), []

    async def read():
        asked.append(clock.now)
        clock.now += cost

    async def watch():
        while clock.now < 100:
            await kept.get("node", read, subject(clock.now))
            clock.now += 0.5

    asyncio.run(watch())
    assert asked == readings


@pytest.mark.parametrize(("status", "left"), [(0, "first"), (403, None)])
def test_an_answer_outlasts_an_outage_but_not_a_refusal(clock, status, left):
    kept, error = answers.Answers(lifetime=60), KubeError(status, "no")

    async def fail():
        raise error

    async def watch():
        await kept.get("node", lambda: asyncio.sleep(0, "first"))
        clock.now += 60
        assert await kept.get("node", fail) == (left, error)
        clock.now += 5
        assert await kept.get("node", lambda: asyncio.sleep(0, "second")) == ("second", None)

    asyncio.run(watch())
