"""The journal, the operations that a history implies, and the fleet's figures."""

import csv
import io
import json
import random
from datetime import timedelta

import pytest

from cli.views.spreadsheet import as_text, print_csv
from models import keys
from models.history import HistoryEntry, append_history
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.operation import JobInterrupted, Outage, read_journal
from models.policy import Policy
from scheduler.record.from_history import from_history
from scheduler.record.journal import journal_of, journaled
from scheduler.record.objects import label, manifest, supersedes, whole_record
from scheduler.reports.fleet import Period, report_fleet
from scheduler.reports.interruptions import jobs_interrupted
from tests.builders import NOW, node, snapshot_of

POLICY = Policy()


def at(hours):
    return NOW + timedelta(hours=hours)


def entry(token, outcome, since, until, purpose="upgrade", **more):
    times = {"since": at(since), "at": at(until)}
    return HistoryEntry(token=token, owner="w", purpose=purpose, outcome=outcome, **times, **more)


class Life:
    """One node, changed as a worker changes it. With `old`, as a worker of release 0.1.0 does."""

    def __init__(self):
        self.snapshot = snapshot_of(node("a"))
        self.node = self.snapshot.nodes["a"]

    def to(self, state, hour, annotations=None, *, old=False):
        change = NodeChange({keys.STATE: state}, annotations or {})
        if not old:
            change = journaled(self.snapshot, POLICY, Ledger(), self.node, change, at(hour))
        self.node = change.applied_to(self.node)

    def claim(self, token, hour, purpose="upgrade", goal="580", **how):
        self.held = Claim(uid="", token=token, owner="w", purpose=purpose, since=at(hour), version=goal)
        marks = {keys.TOKEN: token, keys.CLAIM: self.held.model_dump_json(), keys.SINCE: at(hour).isoformat()}
        self.to("cordoned", hour, marks, **how)

    def end(self, outcome, state, hour, **how):
        claim = self.held
        ended = entry(claim.token, outcome, 0, hour, claim.purpose, target=claim.version)
        ended.since = ended.out_at = claim.since
        history = append_history(self.node.annotations.get(keys.HISTORY), ended)
        self.to(state, hour, {keys.TOKEN: None, keys.CLAIM: None, keys.HISTORY: history}, **how)

    def told(self):
        return summary(whole_record(self.snapshot, POLICY, [self.node], [], at(99)))


def summary(operations):
    def hour(time):
        return time and (time - NOW) / timedelta(hours=1)

    return [(each.cause, each.outcome, hour(each.started_at), hour(each.finished_at)) for each in operations]


def test_a_handover_a_shared_drain_and_a_retry_each_begin_another_operation():
    life = Life()
    life.claim("t1", 0)
    life.end("handed-over", "faulty", 1)
    life.claim("t2", 2, "repair", None)
    life.end("repaired", "kept", 3)
    life.claim("t3", 4, goal="reboot")
    life.end("quarantined", "quarantined", 5)
    life.claim("t4", 6, goal="reboot")
    life.end("rebooted", None, 7)
    assert life.told() == [
        ("upgrade", "handed-over", 0, 1),
        ("repair", "repaired", 1, 4),
        ("reboot", "quarantined", 4, 6),
        ("reboot", "rebooted", 6, 7),
    ]


@pytest.mark.parametrize("old", range(16))
def test_whichever_release_makes_each_write_a_quarantine_is_one_operation(old):
    life, by = Life(), [{"old": bool(old >> bit & 1)} for bit in range(4)]
    life.claim("t1", 0, **by[0])
    life.end("quarantined", "quarantined", 1, **by[1])
    life.claim("t2", 10, "maintenance", None, **by[2])
    life.end("released", None, 11, **by[3])
    [(cause, outcome, began, ended)] = life.told()
    assert (cause, outcome, began, ended) == ("upgrade", "quarantined", 0, 11)


def test_a_journal_stays_small_while_nothing_can_be_stored_and_the_history_tells_the_rest():
    life = Life()
    for turn in range(10):
        life.claim(f"t{turn}", turn)
        life.end("upgraded", None, turn + 0.5)
    assert len(read_journal(life.node.annotations[keys.JOURNAL])) == 4
    assert life.told() == [("upgrade", "upgraded", turn, turn + 0.5) for turn in range(10)]


def test_a_node_that_flaps_for_ever_has_a_bounded_operation():
    life = Life()
    for turn in range(300):
        life.claim(f"t{turn}", turn, "maintenance", None)
        life.end("quarantined", "quarantined", turn + 0.5)
    [operation] = journal_of(life.snapshot, POLICY, life.node, at(400))
    assert len(json.dumps(operation.stored())) < 4000 and operation.steps[-1].at == at(299.5)


@pytest.mark.parametrize("damage", ["", "[", "{}", '[{"id": 1}]', "null"])
def test_a_damaged_journal_is_begun_again(damage):
    life = Life()
    life.to(None, 0, {keys.JOURNAL: damage}, old=True)
    life.claim("t1", 1)
    assert life.told() == [("upgrade", None, 1, None)]


def test_only_a_later_state_replaces_a_stored_one():
    life, states = Life(), []
    for act in (
        lambda: life.claim("t1", 0),
        lambda: life.end("quarantined", "quarantined", 1),
        lambda: life.to(None, 2),
    ):
        act()
        states.append(journal_of(life.snapshot, POLICY, life.node, at(9))[-1])
    for i, one in enumerate(states):
        assert [supersedes(one, other) for other in states] == [i > j for j in range(3)]
    assert len({manifest(each)["metadata"]["name"] for each in states}) == 1


@pytest.mark.parametrize(
    ("entries", "state", "expected"),
    [
        ([entry("a", "unchanged", 0, 1), entry("b", "upgraded", 2, 3, out_at=at(3))], None, []),
        ([entry("a", "upgraded", 0, 3, target="580", out_at=at(1))], None, [("upgrade", "upgraded", 1, 3)]),
        ([entry("a", "repaired", 2, 3, "repair", faulted_at=at(1))], None, [("repair", "repaired", 1, 3)]),
        ([entry("a", "held", 0, 1, "maintenance")], "held", [("maintenance", "held", 0, None)]),
        # Nothing says when a person lifted this cordon.
        ([entry("a", "held", 0, 1, "maintenance")], None, [("maintenance", "held", 0, 1)]),
        (
            [entry("a", "paused", 0, 1, "repair"), entry("b", "repaired", 8, 9, "repair")],
            None,
            [("repair", "repaired", 0, 9)],
        ),
    ],
)
def test_what_a_history_of_release_0_1_0_implies(entries, state, expected):
    life = Life()
    for each in entries:
        life.to(
            state, 0, {keys.HISTORY: append_history(life.node.annotations.get(keys.HISTORY), each)}, old=True
        )
    assert summary(from_history(life.snapshot, POLICY, life.node)) == expected


@pytest.mark.parametrize("name", ["a" * 253, "a,b=c", "", "x" * 63 + ".", "é"])
def test_any_name_makes_a_label(name):
    assert label(name).isalnum() and len(label(name)) <= 63


def outage(name, began, ended, *, ending="returned", **more):
    times = {"started_at": at(began), "finished_at": None if ended is None else at(ended)}
    fields = {"cause": "repair", "gpus": 8, "ending": None if ended is None else ending} | more
    return Outage(id=f"{name}{began}", node=name, node_uid=f"uid-{name}", **times, **fields)


def hit(hour, since, nodes, hours):
    job = {"job": "w/train", "kind": "Job", "owner": "w", "effect": "stops", "gpus": 8, "pods": len(nodes)}
    return [JobInterrupted(**job, nodes=nodes, gpu_hours=hours, at=at(hour), running_since=at(since))]


def test_a_gang_counts_once_for_each_time_that_it_stops():
    outages = [
        outage("a", 1, 2, jobs=hit(1, -9, ["a", "b"], 160)),
        outage("b", 1, 2, jobs=hit(1.001, -9, ["b"], 80)),
        outage("c", 3, 4, jobs=hit(3, 2, ["c", "d"], 16)),
    ]
    [job] = jobs_interrupted(outages)
    assert (job.gpu_hours, job.nodes, job.notes) == (176, ["a", "b", "c", "d"], ["hit 2 times"])


def fleet_of(*names):
    nodes = [node(name, labels={"pool": name[0]}) for name in names]
    for each in nodes:
        each["metadata"] |= {
            "uid": f"uid-{each['metadata']['name']}",
            "creationTimestamp": "2020-01-01T00:00:00Z",
        }
    return snapshot_of(nodes)


def test_a_repair_lasts_until_the_node_is_back_and_a_deleted_node_counts_while_it_was_there():
    outages = [
        outage("a1", -2, 1, faults=["Xid79"], ending="taken-over"),
        outage("a1", 1, 4, cause="upgrade"),
        outage("gone", 2, 5, faults=["Xid48"], ending="deleted", pool="b", node_created_at=at(1)),
        outage("a1", 9, None, faults=["Xid48"]),
    ]
    report = report_fleet(fleet_of("a1"), POLICY, outages, Period(at(0), at(10)))
    assert (report.gpu_hours, report.gpu_hours_lost_by_cause) == (112, {"repair": 40, "upgrade": 24})
    assert (report.mean_time_to_repair_seconds, report.repairs, report.open_repairs) == (4.5 * 3600, 2, 1)
    assert (report.faults, report.nodes) == ({"Xid48": 2}, 1)
    assert {name: pool.availability for name, pool in report.pools.items()} == {"a": 0.5, "b": 0.25}


def test_a_repair_does_not_include_the_upgrade_that_its_node_was_kept_for():
    mended = outage("a1", 1, 2, faults=["Xid79"], outcome="repaired", ending="taken-over")
    outages = [mended, outage("a1", 2, 4, cause="upgrade")]
    assert (
        report_fleet(fleet_of("a1"), POLICY, outages, Period(at(0), at(9))).mean_time_to_repair_seconds
        == 3600
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_equal_a_count_of_each_hour(seed):
    chance, names = random.Random(seed), ["a1", "a2", "b1"]
    outages = []
    for name in names:
        edges = sorted(chance.sample(range(100), 2 * chance.randrange(6)))
        outages += [outage(name, *span, faults=["F"]) for span in zip(edges[::2], edges[1::2], strict=True)]
    outages.sort(key=lambda each: each.started_at)
    first, last = sorted(chance.sample(range(100), 2))
    report = report_fleet(fleet_of(*names), POLICY, outages, Period(at(first), at(last)))

    out = sum(
        each.started_at <= at(hour) < each.finished_at for each in outages for hour in range(first, last)
    )
    assert report.availability == pytest.approx(1 - out / (3 * (last - first)))
    for parts in (report.series, report.pools.values()):
        assert sum(each.gpu_hours_lost for each in parts) == pytest.approx(8 * out, abs=0.05)
    began = [each.node for each in outages if at(first) <= each.started_at < at(last)]
    repeated = {name: began.count(name) for name in names if began.count(name) > 1}
    assert {each.node: each.incidents for each in report.repeat_offenders} == repeated


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "007", "1e3", "1-2", "TRUE", "Dec-1", "march 3", "\uff1d1"],
)
def test_what_a_spreadsheet_would_convert_is_marked_as_text(text):
    assert as_text(text).startswith("'")


def test_a_csv_keeps_odd_names_in_their_cells(capsys):
    faults = ["Xid79", 'a,"b"', "=cmd()", "x;=1", "two\nlines"]
    print_csv(report_fleet(fleet_of("a1"), POLICY, [outage("a1", 1, 2, faults=faults)], Period(at(0), at(3))))
    rows = [each for each in csv.DictReader(io.StringIO(capsys.readouterr().out)) if each["scope"] == "fleet"]
    named = {each["of"] for each in rows if each["measure"] == "faults"}
    assert named == {"Xid79", 'a,"b"', "'=cmd()", "x;'=1", "two lines"}
