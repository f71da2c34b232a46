"""Whatever the API server accepted, we can read."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.real_sized import real_sized
from kube.replies import lines, read_json
from models.cluster.node import Node
from models.cluster.pod import Pod
from tests.builders import node, pod


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab\n", max_size=6).map(str.encode)))
def test_lines_do_not_depend_on_where_the_chunks_end(chunks):
    async def stream():
        for chunk in chunks:
            yield chunk

    async def read():
        return [line async for line in lines(stream())]

    assert asyncio.run(read()) == b"".join(chunks).split(b"\n")[:-1]


@pytest.mark.parametrize(
    "odd",
    [b'{"a":' * 9000 + b"{}" + b"}" * 9000, b"[" * 9000 + b"]" * 9000, b'"\\ud800"', b'"\xff"', b"9" * 5000],
    ids=["deep object", "deep list", "half a surrogate pair", "not UTF-8", "endless number"],
)
def test_an_odd_field_costs_none_of_its_neighbours(odd):
    neighbour = {"text": 'é😀 "[{\\', "numbers": [1, -2.5e3], "digits": "9" * 200}
    plain = json.dumps(neighbour).encode()
    read = read_json(b'{"before": %s, "odd": %s, "after": %s}' % (plain, odd, plain))
    assert read["before"] == read["after"] == neighbour
    for place in (b"managedFields", b"annotations"):
        item = read_json(b'{"metadata": {"%s": %s, "name": "a"}}' % (place, odd), Pod)
        assert Pod.read(item).name == "a"


@pytest.mark.parametrize("content", [b"", b"<html>", b'{"items": [', b"[" * 9000, b'"\\ux"', b"]"])
def test_what_is_not_json_is_still_refused(content):
    with pytest.raises(ValueError):
        read_json(content)


@pytest.mark.parametrize(
    "item", [real_sized(node("a")), real_sized(pod("p", "a", gpus=1))], ids=["node", "pod"]
)
def test_a_model_reads_the_same_from_the_part_that_is_decoded_for_it(item):
    model = {"Node": Node, "Pod": Pod}[item["kind"]]
    page = {"metadata": {"resourceVersion": "7", "continue": "more"}, "items": [item]}
    alone, listed, event = (
        read_json(json.dumps(reply).encode(), model)
        for reply in (item, page, {"type": "ADDED", "object": item})
    )
    assert (listed["metadata"], event["type"]) == (page["metadata"], "ADDED")
    for part in (alone, listed["items"][0], event["object"]):
        assert model.read(part) == model.read(item)
        assert "managedFields" not in part["metadata"]


@pytest.mark.parametrize("model", [Node, Pod])
@pytest.mark.parametrize(
    "reply",
    [
        {"type": "ERROR", "object": {"status": "Failure", "code": 410, "message": "too old"}},
        {"metadata": {"resourceVersion": "7"}, "items": None},
        {"metadata": {"name": "a", "ownerReferences": "odd"}, "spec": []},
    ],
)
def test_a_reply_of_another_shape_loses_nothing(model, reply):
    assert read_json(json.dumps(reply).encode(), model) == reply
