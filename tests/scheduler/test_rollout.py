"""An upgrade's phases, over spans of time that no end-to-end test could wait for."""

from datetime import timedelta

import pytest

from models import keys
from models.history import HistoryEntry, Outcome, write_history
from models.ledger import Breaker, Ledger, Stall
from models.policy import Policy
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.fleet.node_state import driver_version
from scheduler.rollout.assessment import assess
from scheduler.rollout.commands import apply_commands, begin
from scheduler.rollout.progress import node_progress
from scheduler.rollout.retention import FINISHED_UPGRADES_KEPT
from tests.builders import NOW, node, snapshot_of

OLD, NEW = "570.1", "580.1"
LABEL = "nvidia.com/cuda.driver-version.full"
POLICY = Policy.model_validate({"mode": "enforce", "budget": {"maxUnavailable": 2}})
HOUR = timedelta(hours=1)


def record(**spec):
    return UpgradeRecord(spec=UpgradeSpec(name="q1", version=NEW, **spec), started_at=NOW, attempt="first")


def old(name, **options):
    return node(name, labels={LABEL: OLD}, **options)


def visited(name, outcome=Outcome.UPGRADED, *, label=NEW, boot=None, **options):
    visit = HistoryEntry(
        token="t",
        owner=f"upgrade/q1/{name}",
        purpose="upgrade",
        outcome=outcome,
        since=NOW,
        at=NOW,
        upgrade="q1",
        attempt="first",
        target=NEW,
        previous=OLD,
        version=None if outcome.failed else NEW,
        boot_id=boot or f"boot-{name}",
        gpus=8,
    )
    labels = {LABEL: label} if label else {}
    return node(name, labels=labels, annotations={keys.HISTORY: write_history([visit])}, **options)


def look(nodes, upgrade, after=timedelta(), ledger=None):
    return assess(snapshot_of(*nodes), POLICY, ledger or Ledger(), upgrade, NOW + after)


@pytest.mark.parametrize(
    ("raw", "version"),
    [
        (old("a"), OLD),
        (node("a"), None),
        (visited("a", label=OLD), NEW),
        (visited("a", label=None), NEW),
        (visited("a", label="590.1"), "590.1"),
        (visited("a", label=OLD, boot="an earlier one"), OLD),
        (node("a", labels={LABEL: OLD}, annotations={keys.HISTORY: "{broken"}), OLD),
    ],
)
def test_a_probe_beats_a_label_only_while_the_label_lags(raw, version):
    assert driver_version(snapshot_of(raw).nodes["a"], POLICY) == version


def test_the_soak_runs_from_the_last_canary_and_then_the_rest_follow():
    nodes, upgrade = [visited("a"), old("b"), old("c")], record(canary={"soak": "24h"})
    soaking = look(nodes, upgrade, 23 * HOUR)
    assert (soaking.phase, soaking.start, soaking.wake_at) == ("soaking", [], NOW + 24 * HOUR)
    soaked = look(nodes, upgrade, 24 * HOUR)
    assert (soaked.phase, len(soaked.start), soaked.record.promoted) == ("running", 2, True)


def test_a_node_that_already_had_the_version_is_no_canary():
    rollout = look([node("a", labels={LABEL: NEW}), old("b"), old("c")], record(canary={}))
    assert (rollout.phase, len(rollout.start)) == ("canary", 1)


def test_a_canary_that_is_kept_for_another_rollout_does_not_soak_and_a_refusal_to_return_it_shows():
    kept = visited("a", cordoned=True)
    kept["metadata"]["labels"][keys.STATE] = "kept"
    nodes, upgrade = [kept, old("b")], record(canary={"soak": "0s"})
    assert look(nodes, upgrade, HOUR).reason == "waiting for the canary"
    stalled = look(nodes, upgrade, HOUR, Ledger(stalls={"a": Stall(cause="a webhook refuses", since=NOW)}))
    assert (stalled.reason, stalled.start) == (
        "waiting for the canary; a cannot return: a webhook refuses",
        [],
    )
    assert stalled.open_ended


def test_a_persons_pause_leaves_the_cause_of_a_rollouts_own():
    paused = record().with_pause("the canary failed: a", NOW, itself=True)
    ledger = Ledger(upgrades={"q1": paused})
    after = apply_commands(snapshot_of(old("a")), POLICY, ledger, "q1", ["pause"], NOW + HOUR).upgrades["q1"]
    assert (after.paused, after.paused_itself, len(after.commands)) == ("the canary failed: a", True, 1)


def out_for(name, state, **annotations):
    return node(name, labels={LABEL: OLD, keys.STATE: state}, annotations=annotations, cordoned=True)


@pytest.mark.parametrize(
    ("others", "mode", "kind"),
    [
        ([out_for(name, "faulty") for name in "xyz"], "enforce", "waiting"),
        ([out_for("x", "quarantined"), *(out_for(name, "faulty") for name in "yz")], "enforce", "waiting"),
        ([out_for(name, "faulty") for name in "xyz"], "observe", "blocked"),
        ([out_for(name, "faulty", **{keys.HOLD: "mine"}) for name in "xyz"], "enforce", "blocked"),
        ([out_for(name, "awaiting-approval") for name in "xyz"], "enforce", "blocked"),
    ],
)
def test_a_rollout_outwaits_the_repairs_in_its_budget_unless_they_need_a_person(others, mode, kind):
    rules = Policy.model_validate(
        {"mode": "enforce", "budget": {"maxUnavailable": 2}, "remediation": {"mode": mode}}
    )
    upgrade = record(nodes=["a"]).model_copy(update={"stalled_since": NOW})
    rollout = assess(snapshot_of(old("a"), *others), rules, Ledger(), upgrade, NOW + 48 * HOUR)
    assert (list(rollout.nodes[kind]), rollout.start) == (["a"], [])
    assert rollout.phase == ("running" if kind == "waiting" else "incomplete")


def test_a_canary_that_loses_a_gpu_pauses_the_rollout():
    rollout = look([visited("a", gpus=7), old("b")], record(canary={"soak": "1h"}))
    assert rollout.record.paused == "canary a fell to 7 of 8 GPUs during its soak"


@pytest.mark.parametrize(
    ("failures", "accepted", "phase"), [(2, 0, "running"), (3, 0, "paused"), (3, 1, "running")]
)
def test_the_failure_budget(failures, accepted, phase):
    nodes = [visited(f"bad-{n}", Outcome.ROLLED_BACK, label=OLD) for n in range(failures)] + [old("z")]
    assert look(nodes, record().model_copy(update={"failures_accepted": accepted})).phase == phase


def test_skipped_nodes_get_their_time_from_when_nothing_else_is_left():
    nodes = [visited("a"), old("b", cordoned=True)]
    stalled = look(nodes, record(), 5 * HOUR)
    assert stalled.record.result is None
    assert look(nodes, stalled.record, stalled.wake_at - NOW).record.result.phase == "completed"
    assert stalled.wake_at == NOW + 5 * HOUR + POLICY.upgrade.wait_for_skipped


@pytest.mark.parametrize("ledger", [Ledger(stop="now"), Ledger(breaker=Breaker(reason="storm", since=NOW))])
def test_the_stop_switch_and_the_breaker_hold_a_rollout_without_pausing_it(ledger):
    rollout = look([old("a")], record(), ledger=ledger)
    assert (rollout.phase, rollout.start, rollout.record.paused) == ("paused", [], None)


def test_a_node_that_an_autoscaler_is_removing_is_skipped():
    snapshot = snapshot_of(old("a", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]))
    assert node_progress(snapshot, POLICY, Ledger(), record())["a"].kind == "skipped"


def test_commands_are_applied_once_and_never_after_later_ones():
    snapshot, ledger = snapshot_of(old("a")), Ledger().with_upgrade(record())
    retried = apply_commands(snapshot, POLICY, ledger, "q1", ["retry"], NOW)
    paused = retried.with_upgrade(retried.upgrades["q1"].model_copy(update={"paused": "by itself"}))
    assert apply_commands(snapshot, POLICY, paused, "q1", ["retry"], NOW) == paused
    assert apply_commands(snapshot, POLICY, paused, "q1", ["abort"], NOW - HOUR) == paused


def test_the_ledger_forgets_the_oldest_finished_upgrades():
    ledger = Ledger().with_upgrade(record())
    for number in range(FINISHED_UPGRADES_KEPT + 5):
        spec = UpgradeSpec(name=f"u{number}", version=NEW)
        ledger = begin(ledger, spec, NOW + number * HOUR, reopening=False)
        ledger = ledger.with_upgrade(look([], ledger.upgrades[spec.name]).record)
    assert "q1" in ledger.upgrades and "u3" not in ledger.upgrades and "u4" in ledger.upgrades
