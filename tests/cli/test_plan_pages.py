"""Cluster text stays text, in the terminal and on the pages, and a page needs no network."""

import json
from datetime import timedelta
from html.parser import HTMLParser

import pytest

from cli.views.looks import Look
from cli.views.timeline import Span, timeline
from tests.builders import NOW, node, pod, resource, rfc3339
from tests.harness.sre import run_cli

MARKUP = "\"'><script>x</script><img src=x onerror=x>[red]{{ 7*7 }}"
AWKWARD = f"{MARKUP}\x1b[2J\x9b\u202e\nforged line"
GOOD, BAD = Look("good", "", ""), Look("bad", "", "")


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def source(tmp_path):
    now = rfc3339(NOW)
    visit = {"token": "t", "owner": "o", "purpose": "upgrade", "upgrade": "q0", "target": "575.1"}
    visit |= {"outcome": "given-back", "reason": AWKWARD, "previous": AWKWARD, "since": now, "at": now}
    ledger = {"upgrades": {"q0": {"spec": {"name": "q0", "version": "575.1"}, "startedAt": now}}}
    objects = [
        node("a", labels={"lab/rack": AWKWARD}, annotations={"gpurefit/history": json.dumps([visit])}),
        node("b", annotations={"gpurefit/hold": AWKWARD + "x" * 100_000}),
        node(MARKUP),
        node("c"),
        pod("train", "a", gpus=1, annotations={"owner": AWKWARD}),
        pod("guarded", "c", gpus=1, annotations={"gpurefit/do-not-disrupt-until": AWKWARD}),
        resource(
            "v1",
            "ConfigMap",
            "gpurefit-ledger",
            namespace="gpurefit",
            data={"ledger.json": json.dumps(ledger), "stop": AWKWARD},
        ),
    ]
    (tmp_path / "cluster.json").write_text(json.dumps(objects))
    return ["--snapshot", tmp_path / "cluster.json", "--now", now]


def run(*arguments):
    done = run_cli(*arguments, input="{name: q1, version: 580.65.06}")
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    "command", ["upgrade plan -f -", "upgrade report", "node explain a", "node explain b"]
)
def test_the_terminal_gets_no_control_character_and_no_forged_or_endless_line(source, command):
    text = run(*command.split(), *source).stdout
    assert f"{MARKUP}\\x1b[2J\\x9b\\u202e forged line" in text
    assert all(line.isprintable() and len(line) < 1000 for line in text.split("\n"))
    as_json = run(*command.split(), *source, "-o", "json").stdout
    assert as_json.isascii() and json.dumps(AWKWARD)[1:-1] in json.dumps(json.loads(as_json))


@pytest.mark.parametrize("command", ["upgrade plan -f -", "upgrade report"])
def test_a_page_shows_markup_as_text_and_refers_only_to_itself(source, command, tmp_path):
    run(*command.split(), *source, "--html", tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    page = Parsed(text)
    assert MARKUP in page.text and text.replace("\n", "").isprintable()
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not {name for name, _ in page.attributes} & {"src", "onerror"}
    assert "url(" not in text and "@import" not in text
    targets = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name == "href"} == targets
    assert all(heading in page.text for heading in ("Rack map", "Timeline", "using the default policy"))


def hour(count):
    return NOW + timedelta(hours=count)


def test_a_timeline_reaches_to_a_near_deadline_and_leaves_out_a_far_one():
    rows = [("wave 1", [Span(hour(1), hour(3), GOOD, "")])]
    near = timeline(rows, NOW, hour(3), hour(4))
    assert [(bar.left, bar.width) for bar in near.rows[0].bars] == [(25, 50)]
    assert (near.deadline, near.ticks[0], near.ticks[-1]) == (100, (0, "Mon 12:00"), (100, "Mon 16:00"))
    assert timeline(rows, NOW, hour(3), hour(400)).deadline is None


def test_rows_that_are_joined_still_show_a_failure():
    rows = [(f"n{at}", [Span(hour(at), hour(at + 1), BAD if at == 9 else GOOD, "")]) for at in range(320)]
    first, second, *_ = timeline(rows, NOW, hour(320), None).rows
    assert (first.label, first.text) == ("n0 and 9 more", "1 failed")
    assert [[bar.tone for bar in row.bars] for row in (first, second)] == [["good", "bad"], ["good"]]
