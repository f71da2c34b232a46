"""`node list` on a snapshot: its selector, its filter, its text and its JSON."""

import json

import pytest

from models import keys
from tests.builders import NOW, node, pod, rfc3339
from tests.harness.sre import run_cli

OBJECTS = [
    node("a", labels={"lab/pool": "train", "lab/rack": "r1", "spot": "true"}),
    node("b", labels={"lab/pool": "serve"}, ready=False),
    node("c", labels={keys.STATE: "held"}, annotations={keys.REASON: "cables\x1b[2J\nforged"}, cordoned=True),
    pod("job", "a", gpus=3),
]


def listed(*options):
    source = ["--snapshot", "-", "--now", rfc3339(NOW)]
    return run_cli("node", "list", *source, *options, input=json.dumps(OBJECTS))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "abc"),
        (["-l", "lab/pool=train"], "a"),
        (["-l", "lab/pool==train"], "a"),
        (["-l", "lab/pool!=train"], "bc"),
        (["-l", "lab/pool in (train, serve), !spot"], "b"),
        (["-l", "spot,lab/pool notin (serve,x)"], "a"),
        (["-l", "spot="], ""),
        (["--state", "in-service"], "a"),
        (["--state", "in service", "--state", "held"], "ac"),
        (["--state", "notready,held"], "bc"),
        (["--state", "out", "-l", "lab/pool"], "b"),
    ],
)
def test_a_selector_and_a_state_narrow_the_list(options, expected):
    assert (
        "".join(row["node"] for row in json.loads(listed("-o", "json", *options).stdout)["nodes"]) == expected
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-l", "a in (b"], "--selector: 'a in (b' is none of KEY=VALUE"),
        (["-l", "a=b,"], "--selector: '' is none of"),
        (["-l", "!a=b"], "--selector: '!a=b' is none of"),
        (["-l", "a/b/c=d"], "'a/b/c'"),
        (["--state", "broken"], "--state: 'broken' is none of in-service, out"),
    ],
)
def test_bad_input_is_named(options, cause):
    done = listed(*options)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_the_text_has_one_line_for_each_node_in_columns_that_awk_can_read():
    _, a, b, c = (line.split() for line in listed().stdout.splitlines())
    assert a == ["a", "train", "r1", "in-service", "healthy", "-", "8", "3", "-", "-", "-"]
    assert (b[3:5], c[11:]) == (["NotReady", "not-ready"], ["cables\\x1b[2J", "forged"])
    assert listed("-l", "none").stdout == "No GPU node matches.\n"
