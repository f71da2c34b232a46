"""The handover, and a rollout's status, as text."""

import pytest
from rich.console import Console

from cli.views.gpus import gpus_in_words
from cli.views.status import StatusView
from cli.views.upgrade import UpgradeView
from models import keys
from models.incident import Finding, Incident
from models.ledger import Ledger
from models.upgrade import UNKNOWN_START, NodeNote
from scheduler.reports.handover import handover
from scheduler.reports.rollout import report_upgrade
from scheduler.reports.standing import status_now
from scheduler.rollout.assessment import assess
from scheduler.rollout.commands import begin
from tests.builders import NOW, node, snapshot_of
from tests.scheduler.claim_scenes import NEW, OLD, at_version, claim, entry, ledger_of, upgrade
from tests.scheduler.scenes import HOUR, policy

RULES = policy(clusterName="east-1", remediation={"mode": "enforce"})
XID = Incident(id="i", boot_id="b", since=NOW - HOUR, faults=[Finding(name="Xid79")]).model_dump_json()


@pytest.fixture
def text(capsys):
    def of(objects, ledger=None, whole=False):
        StatusView(handover(snapshot_of(objects), RULES, ledger or Ledger(), None, NOW), NOW, whole).print()
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return of


def out(name, state, marks=None):
    return node(name, labels={keys.STATE: state}, annotations=marks, cordoned=True)


def view(snapshot, ledger):
    record = ledger.upgrades["q1"]
    rollout = assess(snapshot, RULES, ledger, record, NOW)
    status = status_now(snapshot, RULES, ledger, record, rollout, NOW)
    return UpgradeView(status, rollout, snapshot, RULES, NOW, ledger)


def test_a_paused_rollout_and_a_draining_faulty_node(text):
    draining = out("b", "draining", {keys.TOKEN: "t", keys.INCIDENT: XID, keys.REASON: "it saves its work"})
    repair = claim(owner="remediation/b", purpose="repair", upgrade=None, version=None, since=NOW - HOUR)
    paused = upgrade(at=NOW - 3 * HOUR, paused="paused by ana", paused_at=NOW - 2 * HOUR)
    lines = text([at_version("a", OLD), draining], ledger_of(paused, claims={"b": repair}))
    for expected in [
        "Cluster: east-1",
        "Budget: 1 unavailable (limit 2), 1 being worked on (limit 50)",
        "rollout/q1, for 2h: paused by ana",
        "gpurefit rollout resume q1",
        f"q1 driver {NEW} paused 0/2 started 3h ago 1 skipped; paused by ana",
        "rollout/q1 a 2h - paused by ana",
        "b draining remediation/b 1h Xid79; it saves its work",
    ]:
        assert expected in lines


def test_a_rollout_counts_the_nodes_that_it_has_closed():
    def tainted(name, by, effect):
        waiting = at_version(name, OLD)
        waiting["spec"]["taints"] = [{"key": keys.OUTDATED_TAINT, "value": by, "effect": effect}]
        return waiting

    others = [tainted("a", "q1", "PreferNoSchedule"), tainted("b", "q2", "NoSchedule")]
    assert "closed" not in view(snapshot_of(others), ledger_of(upgrade())).progress()
    fleet = snapshot_of([*others, tainted("c", "q1", "NoSchedule")])
    assert view(fleet, ledger_of(upgrade())).progress().endswith("; 1 closed to new work")


def test_hundreds_of_one_kind_fit_two_screens_and_hide_nothing_else(text):
    objects = [out(f"q-{index:03}", "quarantined") for index in range(300)]
    objects += [out(f"f-{index:03}", "faulty", {keys.INCIDENT: XID}) for index in range(200)]
    objects.append(out("z", "awaiting-work", {keys.INCIDENT: XID}))
    lines = text(objects)
    assert len(lines) < 60 and "gpurefit node approve z" in lines
    assert "Out of service: 300 quarantined, 200 faulty, 1 awaiting-work" in lines
    assert "and 297 more (297 quarantine); `gpurefit status --all` lists all" in lines
    assert "gpurefit node ack q-299 --ticket TICKET" in text(objects, whole=True)


def test_a_reason_cannot_forge_a_command(text):
    lines = text([out("a", "quarantined", {keys.REASON: "x\n    gpurefit go\x1b[2J" + "y" * 9000})])
    assert "gpurefit go" not in lines and all(len(line) < 500 and line.isprintable() for line in lines)


def test_the_ended_view_draws_what_the_record_says():
    record = upgrade(at=NOW - HOUR, ended="incomplete")
    record.result.counts = {"done": 1, "active": 0, "waiting": 0, "blocked": 1, "skipped": 0, "failed": 0}
    record.result.blocked = [NodeNote(node="b", reason="team/bare has no controller")]
    console = Console(record=True, width=100)
    console.print(view(snapshot_of(at_version("a", NEW), at_version("b", OLD)), ledger_of(record)).render())
    drawn = console.export_text()
    assert "! 1 blocked" in drawn and "waiting" not in drawn


@pytest.mark.parametrize("reopening", [True, False])
def test_every_view_counts_from_the_first_start(reopening):
    first = upgrade(at=NOW - 3 * HOUR, ended="incomplete")
    snapshot = snapshot_of(at_version("a", NEW, entry(first)), at_version("b", OLD))
    ledger = begin(ledger_of(first), first.spec, NOW - HOUR, reopening=reopening)
    report = report_upgrade(snapshot, RULES, ledger, ledger.upgrades["q1"], NOW)
    (summary,) = handover(snapshot, RULES, ledger, None, NOW).rollouts
    shown = view(snapshot, ledger)
    assert report.started_at == summary.started_at == shown.status.started_at == first.started_at
    assert shown.progress().startswith("1 of 2 done in 3h") and report.duration == 3 * HOUR
    assert (summary.counts, summary.time_left) == (shown.status.counts, shown.answer().time_left)


def test_a_reboot_that_is_started_again_and_a_rebuilt_record_count_from_their_own_start():
    again = upgrade(version=None, spec={"action": "reboot"}, first_start=NOW - HOUR)
    assert again.began_at == upgrade(first_start=UNKNOWN_START).began_at == NOW


def test_an_ended_rollout_says_by_how_much_it_missed_its_deadline():
    record = upgrade(at=NOW - 3 * HOUR, ended="completed", spec={"deadline": "1h"})
    record.result.finished_at, record.result.counts = NOW - HOUR, {"done": 1}
    shown = view(snapshot_of(at_version("a", NEW)), ledger_of(record))
    assert shown.progress() == "1 of 1 done in 2h; it missed its deadline by 1h"
    assert shown.answer().deadline_missed


def test_a_node_that_lost_a_gpu_under_its_pods_does_not_count_8_of_7():
    assert gpus_in_words(8, 7) == "8 held by pods, but the node now offers only 7"
