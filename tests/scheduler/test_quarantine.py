"""A quarantine keeps its cause, its age and its ticket through the claims that fail to end it."""

import random
from datetime import timedelta

import pytest

from models import keys
from models.history import Outcome
from models.incident import Incident
from models.ledger import Ledger
from models.snapshot import Snapshot
from models.steps import Release, Validated
from scheduler.claims.blocked_repairs import was_blocked
from scheduler.claims.cordon import decide_cordon
from scheduler.claims.release import decide_release
from scheduler.fleet.quarantine import acknowledged, quarantine_of, ticket_of
from scheduler.reports.notifications import node_occasion
from tests.builders import NOW, node, parse
from tests.scheduler.claim_scenes import ticket
from tests.scheduler.scenes import policy
from tests.scheduler.test_cordon_and_release import after
from worker.telemetry.fleet_metrics import fleet_metrics


def claimed(found, purpose, outcome, reason, *, cordons=True, fault=None):
    now = (found.history[-1].at if found.history else NOW) + timedelta(hours=1)
    held = ticket(token=now.isoformat(), purpose=purpose, version=None, since=now)
    if cordons:
        found = after(found, decide_cordon(Snapshot([found]), policy(), held, found, now))
    rules = policy(remediation={"mode": "enforce"})
    if fault:
        raw = node("a", cordoned=True, labels=dict(found.labels), annotations=dict(found.annotations))
        raw["status"]["conditions"].append({"type": fault, "status": "True"})
        found = parse(raw)
    passed = outcome in ("released", "rebooted", "repaired")
    validated = Validated(boot_id=found.boot_id, version="1") if passed else None
    request = Release(ticket=held, outcome=Outcome(outcome), reason=reason, validated=validated)
    return after(found, decide_release(Snapshot([found]), rules, found, request, None, now))


def quarantined():
    return claimed(parse(node("a")), "repair", "quarantined", "Xid79: no remedy has helped")


def with_ticket(found, name="RMA-1"):
    return after(found, acknowledged(found, name))


@pytest.mark.parametrize("seed", range(40))
def test_whatever_a_person_tries_the_cause_the_age_and_the_ticket_stay(seed):
    chance, found, given = random.Random(seed), quarantined(), ""
    since, told = quarantine_of(found).since, node_occasion(found).identity
    for number in range(25):
        match chance.choice(["drain", "drain", "failed release", "failed release", "never began", "ticket"]):
            case "drain":
                found = claimed(found, "maintenance", "held", "rack 7")
                assert node_occasion(found) is None
            case "failed release":
                found = claimed(found, "maintenance", "given-back", "not Ready")
                assert found.reason.endswith("since then: not Ready")
                told = (occasion := node_occasion(found)) and occasion.identity
            case "never began":
                found = claimed(found, "maintenance", "skipped", "stopped", cordons=False)
            case _:
                found = with_ticket(found, given := f"RMA-{number}")
        assert (quarantine_of(found).since, ticket_of(found)) == (since, given)
        assert found.reason.startswith("Xid79: no remedy has helped") and len(found.reason) < 100
        if occasion := node_occasion(found):
            assert not given and occasion.identity == told and "Xid79" in occasion.notification.message

    again = claimed(claimed(found, "maintenance", "released", ""), "repair", "quarantined", "Xid48")
    assert (ticket_of(again), quarantine_of(again).since) == ("", again.history[-1].at) and node_occasion(
        again
    )


@pytest.mark.parametrize("parked", ["held", "with a ticket"])
def test_a_release_that_meets_a_new_fault_still_ends_the_hold_and_the_quarantine(parked):
    held = claimed(parse(node("a")), "maintenance", "held", "rack 7")
    found = held if parked == "held" else with_ticket(quarantined())
    found = claimed(found, "maintenance", "released", "", fault="KernelDeadlock")
    assert (found.state, found.unschedulable, found.hold) == ("faulty", True, None)
    assert keys.QUARANTINE not in found.annotations
    assert found.history[-1].reason == "it stays cordoned for a repair: KernelDeadlock"
    assert len({each.token for each in found.history}) == len(found.history)
    repaired = claimed(found, "repair", "repaired", "")
    assert (repaired.state, repaired.unschedulable) == (None, False)


def test_a_ticket_outlasts_a_history_that_has_forgotten_the_quarantine():
    found = with_ticket(quarantined())
    for _ in range(20):
        found = claimed(found, "maintenance", "held", "again")
    assert (ticket_of(found), found.reason) == ("RMA-1", "Xid79: no remedy has helped; held: again")


@pytest.mark.parametrize(("purpose", "outcome"), [("maintenance", "rebooted"), ("repair", "repaired")])
def test_only_a_release_returns_a_node_that_has_a_ticket(purpose, outcome):
    assert not claimed(quarantined(), purpose, outcome, "").unschedulable
    found = claimed(with_ticket(quarantined()), purpose, outcome, "")
    assert (found.state, found.reason, found.unschedulable) == ("held", "ticket RMA-1", True)
    assert not claimed(found, "maintenance", "released", "").unschedulable


def test_a_node_that_has_a_ticket_is_not_handed_to_a_repair():
    found = claimed(with_ticket(quarantined()), "upgrade", "handed-over", "Xid48")
    assert (found.state, ticket_of(found)) == ("quarantined", "RMA-1")


def test_another_repair_gives_its_own_cause_and_keeps_the_ticket():
    found = claimed(with_ticket(quarantined()), "repair", "quarantined", "Xid48: no remedy has helped")
    assert (found.reason, ticket_of(found), node_occasion(found)) == (
        "Xid48: no remedy has helped",
        "RMA-1",
        None,
    )


def test_a_ticket_that_an_older_worker_left_behind_does_not_silence_the_next_quarantine():
    left = with_ticket(found := quarantined()).annotations[keys.QUARANTINE]
    again = claimed(claimed(found, "maintenance", "released", ""), "repair", "quarantined", "Xid48")
    again = again.model_copy(update={"annotations": again.annotations | {keys.QUARANTINE: left}})
    assert ticket_of(again) == "" and node_occasion(again)


@pytest.mark.parametrize("name", ["RMA-1", ""])
def test_a_ticket_takes_the_node_out_of_the_alerts_count_and_keeps_a_blocked_repair_from_resuming(name):
    found = with_ticket(with_ticket(quarantined(), "RMA-0"), name)
    families = fleet_metrics(Snapshot([found]), policy(), Ledger(), NOW)
    (nodes,) = [each for each in families if each.name == "gpurefit_nodes"]
    assert [each.labels["state"] for each in nodes.samples if each.value] == [
        "acknowledged" if name else "quarantined"
    ]
    incident = Incident(id="i", boot_id="b", since=NOW, blocked=True).model_dump_json()
    blocked = parse(
        node(
            "a", cordoned=True, labels=found.labels, annotations=found.annotations | {keys.INCIDENT: incident}
        )
    )
    assert was_blocked(blocked) is not bool(name)
