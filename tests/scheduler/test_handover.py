"""What `gpurefit status` hands to the next person on call."""

import shlex

import pytest

from models import keys
from models.cluster.node_rollout import NodeRollout
from models.history import Outcome
from models.incident import Finding, Incident
from models.ledger import Breaker, Ledger, Stall, WaitingRequest
from models.quarantine import Quarantine
from scheduler.reports.handover import handover
from tests.builders import NOW, node, resource, snapshot_of
from tests.scheduler.claim_scenes import NEW, OLD, at_version, claim, entry, ledger_of, upgrade
from tests.scheduler.scenes import HOUR, MINUTE, policy

RULES = policy(remediation={"mode": "enforce"})
XID = Incident(id="i", boot_id="boot-a", since=NOW - HOUR, faults=[Finding(name="Xid79")]).model_dump_json()
OLD_NODES = [at_version(name, OLD) for name in "ab"]
COUNTS = dict.fromkeys(("done", "active", "waiting", "blocked", "skipped", "failed"), 0)


def status(*objects, ledger=None, rules=RULES, error=None, now=NOW):
    return handover(snapshot_of(*objects), rules, ledger or Ledger(), error, now)


def out(state, marks=None, name="a"):
    return node(name, labels={keys.STATE: state}, annotations=marks, cordoned=True)


def ended(*arguments, **fields):
    record = upgrade(*arguments, **fields)
    record.result.counts = COUNTS | {"done": 1}
    return record


def test_a_quiet_fleet_needs_nobody():
    quiet = status(OLD_NODES)
    assert (quiet.attention, quiet.queued, quiet.failures, quiet.rollouts) == ([], [], [], [])


def test_a_rollout_shows_its_phase_counts_and_time_left():
    shown = status(OLD_NODES, ledger=ledger_of(upgrade(spec={"maxUnavailable": 1})))
    (rollout,) = shown.rollouts
    assert (rollout.phase, rollout.counts["waiting"], rollout.time_left) == ("running", 2, HOUR)
    assert shown.attention == []


def test_ended_rollouts_show_for_a_day():
    ledger = ledger_of(ended("old", ended="completed", at=NOW - 25 * HOUR), ended("new", ended="completed"))
    assert [each.name for each in status(at_version("a", NEW), ledger=ledger).rollouts] == ["new"]


@pytest.mark.parametrize(
    ("objects", "ledger", "command"),
    [
        ([], Ledger(stop="it's $(bad)"), "gpurefit go"),
        ([], Ledger(breaker=Breaker(reason="storm", since=NOW)), "gpurefit breaker reset"),
        (OLD_NODES, Ledger(stalls={"a": Stall(cause="no", since=NOW)}), "gpurefit doctor"),
        ([out("awaiting-approval", {keys.INCIDENT: XID})], None, "gpurefit node approve a"),
        ([out("awaiting-work", {keys.INCIDENT: XID})], None, "gpurefit node approve a"),
        ([out("quarantined")], None, "gpurefit node ack a --ticket TICKET"),
        ([out("awaiting-work", name="a;b")], None, "gpurefit node approve 'a;b'"),
        (OLD_NODES, ledger_of(upgrade(paused="paused by a person")), "gpurefit rollout resume q1"),
        (
            OLD_NODES,
            ledger_of(upgrade(paused="paused by its NodeRollout")),
            """kubectl patch noderollout/q1 --type=merge -p '{"spec":{"paused":false}}'""",
        ),
        (OLD_NODES, ledger_of(upgrade(at=NOW - HOUR, spec={"deadline": "1m"})), "gpurefit rollout status q1"),
        (OLD_NODES, ledger_of(ended(ended="incomplete")), "gpurefit rollout retry q1"),
        (
            [out("held", {keys.HOLD: keys.drain_hold("r7")})],
            ledger_of(
                ended(
                    "r7", "", ended="completed", at=NOW - 99 * HOUR, spec={"action": "drain", "version": None}
                )
            ),
            "gpurefit rollout release r7",
        ),
    ],
)
def test_what_needs_a_person_comes_with_its_command(objects, ledger, command):
    assert [each.command for each in status(objects, ledger=ledger).attention] == [command]


def test_an_approval_names_its_plan():
    shown = status(OLD_NODES, ledger=ledger_of(upgrade(spec={"approval": True})))
    (asked,) = shown.attention
    assert shlex.split(asked.command)[:5] == ["gpurefit", "rollout", "approve", "q1", "--plan"]
    assert asked.command in shown.rollouts[0].reason


def test_a_ticket_and_a_hold_need_nobody():
    ticket = {keys.QUARANTINE: Quarantine(ticket="RMA-1").model_dump_json()}
    assert status(out("quarantined", ticket), out("held", {keys.HOLD: "mine"}, "b")).attention == []


def test_the_gravest_comes_first():
    shown = status(out("quarantined"), ledger=Ledger(stop="incident"), error="budgte: unknown key")
    assert [each.kind for each in shown.attention] == ["stop", "policy", "quarantine"]


def test_a_fault_that_nothing_will_cordon_needs_a_person():
    faulty = node("a", annotations={keys.SLOW: "gemm: 9% slower"})
    assert status(faulty).attention == []
    (shown,) = status(faulty, rules=policy()).attention
    assert (shown.subject, "Slow" in shown.what) == ("node/a", True)


def test_a_draining_node_shows_its_fault():
    draining = out("draining", {keys.TOKEN: "t", keys.INCIDENT: XID, keys.REASON: "asked for a checkpoint"})
    (shown,) = status(draining, ledger=Ledger(claims={"a": claim(purpose="repair")})).out_of_service
    assert (shown.faults, shown.reason) == (["Xid79"], "asked for a checkpoint")


def test_requests_and_repairs_wait_with_a_cause_and_an_age():
    request = WaitingRequest(node="b", cause="the budget is full", since=NOW - MINUTE)
    ledger = Ledger(requests={"maintenance/b": request}, claims={"c": claim(purpose="repair")})
    rules = policy(remediation={"mode": "enforce", "maxParallel": 1})
    queued = status(
        out("faulty", {keys.INCIDENT: XID}), node("b"), node("c"), ledger=ledger, rules=rules
    ).queued
    assert [(each.subject, each.cause, NOW - each.since) for each in queued] == [
        ("maintenance/b", "the budget is full", MINUTE),
        ("remediation/a", "remediation.maxParallel allows 1 repair at once", HOUR),
    ]


def test_a_scheduled_drain_and_its_closed_nodes_are_queued():
    taint = {"key": keys.OUTDATED_TAINT, "value": "r7", "effect": "NoSchedule"}
    drain = upgrade("r7", None, spec={"action": "drain", "startAt": NOW + 3 * HOUR})
    queued = status(node("a", taints=[taint]), node("b"), ledger=ledger_of(drain)).queued
    assert [(each.kind, each.nodes, each.due) for each in queued] == [
        ("rollout", ["a", "b"], NOW + 3 * HOUR),
        ("closed", ["a"], NOW + 3 * HOUR),
    ]


def test_a_scheduled_test_shows_when_it_is_due_and_why_it_cannot_start():
    job = {"spec": {"template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}}}
    testing = {"schedules": {"daily": {"benchmarks": ["gemm"], "every": "24h"}}}
    rules = policy(benchmarks={"gemm": {"job": job["spec"]}}, testing=testing)
    spec = {"action": "test", "benchmarks": ["gemm"], "version": None}
    last = ended("scheduled-daily", "", ended="completed", at=NOW - HOUR, spec=spec)
    (later,) = status(OLD_NODES, rules=rules, ledger=ledger_of(last)).queued
    assert later.due == NOW + 23 * HOUR
    (due,) = status(OLD_NODES, rules=rules, ledger=Ledger(stop="incident")).queued
    assert due.cause.startswith("it is due, but the engine is stopped")
    (never,) = status(rules=rules).attention
    assert (never.subject, "matches none" in never.what) == ("rollout/scheduled-daily", True)


def test_a_refused_object_is_queued_and_needs_a_person():
    snapshot = snapshot_of(OLD_NODES)
    for name, spec in (("bad", {"action": "upgrade"}), ("held", {"version": NEW, "paused": True})):
        manifest = resource("gpurefit.dev/v1alpha1", "NodeRollout", name, namespace=None, spec=spec)
        snapshot.put(NodeRollout.model_validate(manifest))
    shown = handover(snapshot, RULES, Ledger(), None, NOW)
    assert [(each.kind, each.subject) for each in shown.queued] == [
        ("refused", "noderollout/bad"),
        ("rollout", "noderollout/held"),
    ]
    assert [each.command for each in shown.attention] == ["kubectl edit noderollout/bad"]


def test_failures_of_the_last_day_show_even_on_nodes_in_service():
    def history(name, outcome, ago):
        return at_version(name, OLD, entry(upgrade(at=NOW - ago), outcome, reason="the drain timed out"))

    shown = status(
        history("a", Outcome.GIVEN_BACK, HOUR),
        history("b", Outcome.GIVEN_BACK, 25 * HOUR),
        history("c", Outcome.UPGRADED, HOUR),
        ledger=ledger_of(ended("q2", ended="incomplete"), ended("q3", ended="aborted", aborted=True)),
    )
    assert [(each.node, each.outcome, each.state) for each in shown.failures] == [
        (None, "incomplete", None),
        ("a", "given-back", "in service"),
    ]


@pytest.mark.parametrize(
    ("mode", "effect", "told"),
    [
        ("observe", "NoSchedule", True),
        ("observe", "PreferNoSchedule", False),
        ("enforce", "NoSchedule", False),
    ],
)
def test_nodes_that_observe_mode_leaves_closed_need_a_person(mode, effect, told):
    closed = node("a")
    closed["spec"]["taints"] = [{"key": keys.OUTDATED_TAINT, "value": "q1", "effect": effect}]
    found = status(closed, node("b"), rules=RULES.model_copy(update={"mode": mode})).attention
    expected = (
        "it only observes, so a will stay closed to new work",
        "kubectl taint nodes --all gpurefit/outdated-",
    )
    assert [(each.what, each.command) for each in found] == [expected] * told
