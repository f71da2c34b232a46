"""Faults that share a rack or a switch are told together."""

from datetime import timedelta

import pytest

from models.gpu import Culprit, Gpu
from models.incident import Finding, Incident
from models.policy.notify import NotifyPolicy
from scheduler.reports.neighbours import together
from scheduler.reports.notifications import node_occasion
from tests.builders import NOW, node, parse


def faulted(name, rack="r1", minutes=0, state="awaiting-approval", gpu=None, **labels):
    since = NOW + timedelta(minutes=minutes)
    incident = Incident(id=name, boot_id="b", since=since, faults=[Finding(name="Xid79")])
    incident.culprits = [] if gpu is None else [Culprit(gpu=Gpu(index=gpu), faults=["Xid79"])]
    labels |= {"gpurefit/state": state} | ({"example.com/rack": rack} if rack else {})
    notes = {"gpurefit/incident": incident.model_dump_json()}
    return parse(node(name, cordoned=True, labels=labels, annotations=notes))


def news(*nodes, **settings):
    untold = {each.name: occasion for each in nodes if (occasion := node_occasion(each))}
    return list(together(NotifyPolicy(**settings), nodes, untold))


CLIQUE, BLANK = {"nvidia.com/gpu.clique": "c"}, {"nvidia.com/gpu.clique": ""}


@pytest.mark.parametrize(
    ("nodes", "settings", "subjects"),
    [
        ([faulted("a")], {}, ["a"]),
        ([faulted("a"), faulted("b"), faulted("c", "r2")], {}, ["example.com/rack=r1", "c"]),
        ([faulted("a"), faulted("b", minutes=6)], {}, ["a", "b"]),
        ([faulted("a", None), faulted("b", None)], {}, ["a", "b"]),
        ([faulted("a", **CLIQUE), faulted("b", "r2", **CLIQUE)], {}, ["nvidia.com/gpu.clique=c"]),
        ([faulted(name, None, **BLANK) for name in "ab"], {}, ["a", "b"]),
        ([faulted("a"), faulted("b")], {"groupBy": []}, ["a", "b"]),
        ([faulted("a"), faulted("b")], {"groupWithin": "0"}, ["a", "b"]),
    ],
)
def test_who_is_told_together(nodes, settings, subjects):
    told = news(*nodes, **settings)
    assert [(each.occasion.notification.subject, each.due) for each in told] == [(s, None) for s in subjects]
    assert sum(len(each.covers) for each in told) == len(nodes)


def test_news_waits_a_while_for_a_neighbour_and_goes_by_the_latest():
    (held,) = news(faulted("a"), faulted("b", minutes=1, state="faulty"))
    assert held.due == NOW + timedelta(seconds=3)
    (both,) = news(faulted("a"), later := faulted("b", minutes=1))
    assert both.occasion.identity == node_occasion(later).identity
    assert both.occasion.notification.message.endswith("(Xid79), and are awaiting-approval: a, b")


@pytest.mark.parametrize("length", [10, 60, 200, 250])
def test_a_long_list_of_nodes_ends_with_a_whole_name_and_counts_the_rest(length):
    names = [f"{number:02}".ljust(length, "n") for number in range(30)]
    (told,) = news(*map(faulted, names))
    listed, _, rest = told.occasion.notification.message.rpartition(": ")[2].partition(" and ")
    shown = listed.split(", ")
    assert (shown, rest) == (names[: len(shown)], f"{30 - len(shown)} more")


def test_grouped_faults_name_their_gpus():
    (told,) = news(faulted("a", gpu=3), faulted("b"), faulted("c", gpu=0))
    assert told.occasion.notification.message.endswith("a, b, c. a: Xid79 on GPU 3, c: Xid79 on GPU 0")
