"""Versions, the order of a node's changes, and what a reboot or a drain makes of its nodes."""

import random
from datetime import timedelta

import pytest

from models import keys
from models.readings import Reading, write_readings
from models.spec import RebootCondition
from models.steps import Change
from scheduler.fleet.versions import is_older, is_version, reboot_not_needed
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.admission import start_refusal
from scheduler.rollout.assessment import assess
from scheduler.rollout.changes import undo_refusal, undone, with_reboots
from tests.builders import NOW, node, parse, pod, snapshot_of
from tests.scheduler.claim_scenes import HOUR, NEW, claim, ledger_of, upgrade
from tests.scheduler.scenes import nodes, policy, spec

DRAIN, REBOOT = ({"action": action, "version": None} for action in ("drain", "reboot"))
STEPS = {"kernel": {}, "bios": {"read": ["r"], "apply": ["a"]}}


def change(name, reboot="shared", before="1", undoable=True):
    return Change(name=name, version="2", before=before, reboot=reboot, timeout=HOUR, undoable=undoable)


@pytest.mark.parametrize(
    ("present", "wanted", "same"),
    [
        ("6.8.0-60-generic", "6.8.0-60", True),
        ("6.8.0-60-generic", "6.8.0-6", False),
        ("6.8.0-60-generic", "6.8.0", False),
        ("6.8.0-60-generic", "6.8.0-60-nvidia", False),
        ("6.1.0-40-cloud-amd64", "6.1.0-40", True),
        ("5.14.0-503.el9_5.x86_64", "5.14.0-503.el9_5", True),
        ("5.14.0-503.el9_5.x86_64", "5.14.0-503", False),
    ],
)
def test_a_kernels_flavour_may_be_left_out(present, wanted, same):
    assert (is_version("kernel", present, wanted), is_version("bios", present, wanted)) == (same, False)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("580.56.06", "580.65.06"),
        ("570.86.15", "570.172.08"),
        ("6.8.0-9", "6.8.0-60-generic"),
        ("96.00.74", "96.00.bc"),
    ],
)
def test_versions_are_ordered_by_their_numbers(older, newer):
    assert (is_older(older, newer), is_older(newer, older), is_older(older, older)) == (True, False, False)


@pytest.mark.parametrize("seed", range(40))
def test_every_change_that_needs_a_reboot_gets_one_and_none_is_spare(seed):
    rng = random.Random(seed)
    changes = [change(str(n), rng.choice(["shared", "own", "never"])) for n in range(rng.randint(1, 6))]
    reboots = [reboot for _, reboot in with_reboots(changes)]
    for place, each in enumerate(changes):
        assert reboots[place] or each.reboot != "own"
        assert any(reboots[place:]) or each.reboot == "never"
    kinds = [each.reboot for each in changes if each.reboot != "never"]
    assert sum(reboots) == kinds.count("own") + (kinds[-1:] == ["shared"])


def test_the_way_back_is_the_reverse_but_for_the_kernel_and_the_driver():
    begun = [change(name) for name in ("kernel", "ofed", "bios", "driver")]
    assert [str(each) for each in undone(begun)] == ["kernel 1", "bios 1", "ofed 1", "driver 1"]
    assert (undone(undone(begun)), undo_refusal(begun)) == (begun, None)


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (change("bios", undoable=False), "; bios is not undone"),
        (change("bios", before=None), "; it was not rolled back, as its earlier bios is not known"),
        (change("bios", before="2"), "; it was not rolled back, as it had this bios already"),
    ],
)
def test_a_node_is_undone_wholly_or_not_at_all(last, words):
    assert undo_refusal([change("kernel"), last]) == words


@pytest.mark.parametrize(
    ("reading", "only_if", "spared"),
    [
        ({}, None, None),
        ({"booted_at": NOW + HOUR}, None, "rebooted since"),
        ({"boot_id": "an earlier one"}, None, "rebooted since"),
        ({"boot_id": "an earlier one", "at": NOW - HOUR}, None, None),
        ({}, {"rebootRequired": True}, "does not need"),
        ({"at": NOW - HOUR}, {"rebootRequired": True}, None),
        ({"booted_at": None, "error": "no answer"}, {"rebootRequired": True}, None),
        ({"reboot_required": True}, {"rebootRequired": True, "uptimeOver": "9d"}, None),
        ({"reboot_required": True}, {"uptimeOver": "9d"}, "does not need"),
        ({}, {"rebootRequired": True, "uptimeOver": "7d"}, None),
    ],
)
def test_which_nodes_a_rolling_reboot_spares(reading, only_if, spared):
    usual = {"at": NOW + HOUR, "boot_id": parse(node("a")).boot_id, "booted_at": NOW - timedelta(days=8)}
    asked = parse(
        node("a", annotations={keys.READINGS: write_readings({"reboot": Reading(**usual | reading)})})
    )
    reason = reboot_not_needed(asked, only_if and RebootCondition.model_validate(only_if), NOW, NOW)
    assert spared in reason if spared else reason is None


def test_nodes_are_asked_at_the_start_and_again_when_their_time_comes():
    reading = Reading(at=NOW, boot_id=parse(node("a")).boot_id, version="2")
    snapshot = snapshot_of(
        node("a", annotations={keys.READINGS: write_readings({"bios": reading})}), node("b")
    )
    record = upgrade(
        spec={"version": None, "steps": [{"name": "bios", "version": "2"}], "startAt": NOW + HOUR}
    )
    before, after = (
        assess(snapshot, policy(steps=STEPS), ledger_of(record), record, at) for at in (NOW, NOW + HOUR)
    )
    assert (before.unread, after.unread, before.start + after.start) == (["b"], ["a", "b"], [])


@pytest.mark.parametrize(
    ("third", "planned"),
    [
        (nodes("c"), "abc"),
        (nodes("c", cordoned=True), "abc"),
        (nodes("c", ready=False), "abc"),
        ([*nodes("c", ready=False), pod("job", "c", gpus=1)], ""),
        (nodes("c", cordoned=True, labels={keys.STATE: "quarantined"}), "ab"),
        ([*nodes("c", cordoned=True, labels={keys.STATE: "held"}), pod("job", "c", gpus=1)], ""),
        ([*nodes("c"), pod("job", "c", gpus=1, annotations={"karpenter.sh/do-not-disrupt": "true"})], ""),
    ],
)
def test_a_drain_is_one_wave_or_none(third, planned):
    plan = plan_upgrade(snapshot_of(*nodes("ab"), *third), policy(), ledger_of(), spec(**DRAIN), NOW)
    assert ["".join(wave.nodes) for wave in plan.waves] == ([planned] if planned else [])
    assert planned or {"a", "b"} <= {each.node for each in plan.blocked}


@pytest.mark.parametrize(
    ("running", "asked", "refused"),
    [
        ({}, {"version": None, "steps": [{"name": "kernel", "version": "1"}]}, False),
        ({}, {"version": NEW, "steps": [{"name": "kernel", "version": "1"}]}, True),
        (
            {"steps": [{"name": "bios", "version": "1"}]},
            {"version": None, "steps": [{"name": "bios", "version": "2"}]},
            True,
        ),
        (REBOOT, REBOOT, False),
        ({}, DRAIN, False),
        (DRAIN, DRAIN, True),
    ],
)
def test_only_two_rollouts_of_the_same_thing_are_rivals(running, asked, refused):
    ledger = ledger_of(upgrade("q0", spec=running))
    refusal = start_refusal(snapshot_of(*nodes("ab")), policy(steps=STEPS), ledger, spec(**asked), NOW)
    assert f"belongs to {running.get('action', 'upgrade')} q0" in refusal if refused else refusal is None


def test_a_deadline_that_has_passed_is_refused():
    late = spec(deadline=NOW - HOUR)
    assert "has passed" in start_refusal(snapshot_of(*nodes("a")), policy(), ledger_of(), late, NOW)


def test_a_drain_that_waits_for_a_node_in_work_keeps_others_off_the_rest():
    snapshot, rules = snapshot_of(*nodes("abc")), policy()
    drain, other = upgrade("rack", spec=DRAIN | {"nodes": ["a", "b"]}), upgrade()
    ledger = ledger_of(drain, other, claims={"a": claim()})
    waiting = assess(snapshot, rules, ledger, drain, NOW)
    assert not waiting.start and "cannot take a: in use by upgrade/q1/a" in waiting.nodes["waiting"]["b"]
    assert assess(snapshot, rules, ledger, other, NOW).starting == {"b", "c"}
    assert assess(snapshot, rules, ledger.with_upgrade(waiting.record), other, NOW).starting == {"c"}


def test_one_that_was_never_approved_does_not_end_for_want_of_a_node():
    record = upgrade(spec={"approval": True}, stalled_since=NOW - HOUR)
    rollout = assess(snapshot_of(*nodes("a", ready=False)), policy(), ledger_of(record), record, NOW)
    assert rollout.phase == "awaiting-approval"


@pytest.mark.parametrize(("frozen_for", "closed"), [(timedelta(days=6), set()), (2 * HOUR, {"a", "b"})])
def test_a_freeze_that_delays_a_drain_delays_the_closing_of_its_nodes(frozen_for, closed):
    rules = policy(
        scheduling={"freezes": [{"start": NOW.isoformat(), "end": (NOW + frozen_for).isoformat()}]}
    )
    record = upgrade(spec=DRAIN | {"startAt": NOW + 2 * HOUR})
    rollout = assess(snapshot_of(*nodes("ab")), rules, ledger_of(record), record, NOW)
    assert (rollout.no_schedule, "take no new work" in rollout.reason) == (closed, bool(closed))
    assert "but a freeze lasts until" in rollout.reason
