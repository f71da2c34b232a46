"""A listing is read in pieces, with the answers and the errors of one that is read whole."""

import itertools
import json

import pytest
import yaml

from benchmarks.real_sized import real_sized
from models.cluster.kinds import KINDS
from models.cluster.pod import Pod
from models.document import InputError
from models.listing import from_json, read_chunks, read_listing
from tests.builders import container, disruption_budget, node, parse, pod, resource_slice

STARTING = pod(
    "starting",
    "a",
    ready=False,
    annotations={"note": 'é😀 }\n        }, "kind": "Node"'},
    spec={
        "initContainers": [
            container({"cpu": "1"}, restartPolicy="Always", startupProbe={"periodSeconds": 5})
        ],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    },
    status={"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]},
)
SMALL = [node("a"), STARTING, disruption_budget("web", {"app": "web"}), resource_slice("a", 1)]
REAL = [*map(real_sized, [*SMALL, pod("train", "a", gpus=8)])]
LAYOUTS = {
    "kubectl": lambda document: json.dumps(document, indent=4, sort_keys=True, ensure_ascii=False),
    "jq": lambda document: json.dumps(document, indent=2),
    "tabs and CRLF": lambda document: json.dumps(document, indent="\t").replace("\n", "\r\n"),
    "no indent": lambda document: json.dumps(document, indent=0),
    "misleading indent": lambda document: json.dumps(document, indent=1).replace("\n   }", "\n  }"),
    "compact": lambda document: json.dumps(document, separators=(",", ":")),
    "YAML": lambda document: yaml.dump(document, Dumper=yaml.CSafeDumper, allow_unicode=True),
    "flow YAML": lambda document: "---\n" + json.dumps(document, ensure_ascii=False),
}


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr(from_json, "_LOOKAHEAD", 1)
    monkeypatch.setattr("models.listing.text._LONG_LINE", 64)


def listed(items):
    return {"apiVersion": "v1", "items": items, "kind": "List"}


def cut(content, size):
    return (content[start : start + size] for start in range(0, len(content), size))


def contents(snapshot):
    return [item for kind in KINDS for item in snapshot.all(kind.model).values()]


def same_objects(snapshot, items):
    return {each.key: vars(each) for each in contents(snapshot)} == {
        each.key: vars(each) for each in map(parse, items)
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_loses_a_field_that_a_model_reads(layout):
    snapshot, warnings = read_listing(LAYOUTS[layout](listed(REAL)).encode())
    assert same_objects(snapshot, REAL) and not warnings


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "encoding"), [(5, "utf-8"), (7, "utf-16"), (1001, "utf-8-sig")])
def test_a_chunk_may_end_anywhere(layout, size, encoding, short_window):
    text = f"error: first\n```json\n{LAYOUTS[layout](listed(SMALL))}\n```\nerror: last"
    snapshot, warnings = read_chunks(cut(text.encode(encoding), size))
    assert same_objects(snapshot, SMALL)
    assert warnings == ["kubectl said: error: first", "kubectl said: error: last"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_typed_list_may_name_its_kind_last(layout):
    nodes = [node("a"), node("b"), node("a", cordoned=True)]
    bare = [{key: each[key] for key in ("metadata", "spec", "status")} for each in nodes[:2]]
    text = LAYOUTS[layout]({"apiVersion": "v1", "items": [*bare, nodes[2]], "kind": "NodeList"})
    assert same_objects(read_listing(text.encode())[0], nodes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [list, listed], ids=["array", "List"])
def test_lists_may_hold_lists(layout, wrap):
    text = LAYOUTS[layout](wrap([listed(SMALL[:2]), 7, *SMALL[2:]]))
    assert same_objects(read_listing(text.encode())[0], SMALL)


@pytest.mark.parametrize(
    "odd",
    [{"spec": None}, {"spec": {"containers": 3}}, {"spec": {"priority": float("nan")}}, {"x": "\ud800"}],
)
def test_an_odd_pod_reads_the_same_whether_indented_or_not(odd):
    indented, compact = (
        read_listing(json.dumps(listed([STARTING | odd]), indent=n).encode()) for n in (4, None)
    )
    assert len(contents(indented[0])) == 1
    assert (contents(indented[0]), indented[1]) == (contents(compact[0]), compact[1])


@pytest.mark.parametrize("layout", ["kubectl", "compact"])
@pytest.mark.parametrize("damage", ["cut off", "stray word"])
def test_bad_json_is_placed_where_the_standard_library_places_it(layout, damage, short_window):
    whole = LAYOUTS[layout](listed([node("a"), pod("p", "a")]))
    for at in range(4, len(whole), 13):
        text = whole[:at] + ("" if damage == "cut off" else '"oops' + whole[at:])
        with pytest.raises(json.JSONDecodeError) as expected:
            json.loads(text)
        with pytest.raises(InputError) as refusal:
            read_chunks(cut(text.encode(), 200))
        message, _, hint = str(refusal.value).partition("; ")
        assert message == f"not valid JSON: {str(expected.value).partition(' (char')[0]}"
        if damage == "cut off" and text.rstrip().endswith((",", "{", "}")):
            assert hint == "it seems cut off"


@pytest.mark.parametrize("start", [b'{"items": [{"kind": oops},', b"items:\n- a\n\t- b\n"])
def test_an_error_is_told_before_the_rest_is_read(start):
    chunks = itertools.chain([start], itertools.repeat(b"\n" * 100_000, 100))
    with pytest.raises(InputError, match="not valid"):
        read_chunks(chunks)
    assert len(list(chunks)) > 90


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"  x: caf\xe9 noir", "not UTF-8"),
        ("  x:\xa0y".encode(), "a no-break space"),
        (b"  x: *nothing", "not valid YAML or JSON: found undefined alias"),
        (b"  x: !Ref y", "not valid YAML or JSON: unknown tag '!Ref'"),
    ],
)
def test_damage_far_into_yaml_is_given_its_line(line, message):
    content = b"Warning: old\nitems:\n" + b"- a: b\n" * 500 + line + b"\n  c: d\nkind: List\n"
    with pytest.raises(InputError, match=f"^line 503: {message}"):
        read_chunks(cut(content, 300))


def test_yaml_written_by_hand_may_use_anchors_merges_and_documents():
    text = """
- &first
  apiVersion: v1
  kind: Pod
  metadata: {name: one, labels: &labels {app: web, blank: "", word: "null"}, deletionTimestamp: ~}
  spec: {nodeName: a}
- <<: *first
  metadata: {name: two, labels: {app: db, <<: [*labels, {word: other, more: x}]}}
---
---
{apiVersion: v1, kind: Pod, metadata: {name: three}}
"""
    snapshot, warnings = read_listing(text.encode())
    assert {name: (each.node_name, each.labels) for name, each in snapshot.all(Pod).items()} == {
        "one": ("a", {"app": "web", "blank": "", "word": "null"}),
        "two": ("a", {"app": "db", "blank": "", "word": "null", "more": "x"}),
        "three": ("", {}),
    }
    assert not warnings


def test_nodes_keep_one_copy_of_a_label():
    one, other = (parse(node(name, labels={"z" * 70: "v" * 70})) for name in "ab")
    for mine, theirs in zip(max(one.labels.items()), max(other.labels.items()), strict=True):
        assert mine is theirs


@pytest.mark.parametrize("one_object", [False, True])
def test_yaml_that_is_cut_off_is_refused_although_another_output_follows(one_object):
    first = yaml.safe_dump({"apiVersion": "v1", "items": [node("a"), pod("p", "a")], "kind": "List"})
    second = yaml.safe_dump(
        node("b") if one_object else {"apiVersion": "v1", "items": [node("b")], "kind": "List"}
    )
    assert read_listing((first + second).encode())[0].nodes.keys() == {"a", "b"}
    for end in range(1, first.rindex("kind: List")):
        with pytest.raises(InputError):
            read_listing((first[:end] + second).encode())


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize(
    "line",
    [
        "The connection to the server localhost:8080 was refused - did you specify the right host or port?",
        "Unable to connect to the server: dial tcp: i/o timeout",
    ],
)
def test_an_output_that_kubectl_could_not_fetch_is_named(write, line):
    snapshot, warnings = read_listing(f"WARNING: old client\n{line}\n{write(node('a'))}".encode())
    assert ([*snapshot.nodes], warnings) == (["a"], [f"kubectl said: {line}"])
