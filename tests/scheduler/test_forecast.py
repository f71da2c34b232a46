"""Plans of upgrades that a PDB slows, or that are under way, and the time left that `status` shows."""

import pytest

from cli.views.plan import print_plan
from cli.views.upgrade import UpgradeView
from models import keys
from models.history import HistoryEntry, Outcome, write_history
from models.ledger import Claim, Ledger, Stall
from models.upgrade import UpgradeRecord
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.assessment import assess
from tests.builders import NOW, disruption_budget, gang, node, pod, rfc3339, snapshot_of
from tests.scheduler.scenes import HOUR, MINUTE, chosen, claims, nodes, planned, policy, spec

WEB = {"app": "web"}
BEGAN = NOW - 2 * HOUR


def waves(plan):
    return [("".join(wave.nodes), (wave.start - NOW) / MINUTE) for wave in plan.waves]


def replicas(names, **options):
    return [pod(f"web-{name}", name, labels=WEB, **options) for name in names]


def protected(name, until):
    return pod(f"job-{name}", name, gpus=1, annotations={keys.DO_NOT_DISRUPT_UNTIL: rfc3339(until)})


def finished(name, outcome=Outcome.UPGRADED, *, ago=10 * MINUTE, took=30 * MINUTE, **options):
    entry = HistoryEntry(
        token=name,
        owner=f"upgrade/q1/{name}",
        purpose="upgrade",
        outcome=outcome,
        since=NOW - ago - took,
        at=NOW - ago,
        upgrade="q1",
        attempt="first",
        target="2",
        previous="1",
    )
    return node(name, annotations={keys.HISTORY: write_history([entry])}, **options)


def under_way(upgrade, claimed="", *, since=NOW, evict_after=None, **state):
    claim = Claim(
        uid="u", token="t", owner="o", purpose="upgrade", since=since, upgrade="q1", evict_after=evict_after
    )
    record = UpgradeRecord(spec=upgrade, started_at=BEGAN, attempt="first", **state)
    return Ledger(claims=dict.fromkeys(claimed, claim)).with_upgrade(record)


def rest_of(snapshot, rules, ledger):
    return plan_upgrade(snapshot, rules, ledger, ledger.upgrades["q1"].spec, NOW)


def status_line(snapshot, rules, ledger):
    rollout = assess(snapshot, rules, ledger, ledger.upgrades["q1"], NOW)
    return UpgradeView(rollout.status(), rollout, snapshot, rules, NOW, ledger).progress()


@pytest.mark.parametrize(
    ("allowed", "rules", "expected"),
    [
        (1, {}, [("a", 0), ("b", 30), ("c", 60), ("d", 90)]),
        (2, {}, [("ab", 0), ("cd", 30)]),
        (0, {}, [("a", 30), ("b", 60), ("c", 90), ("d", 120)]),
        (1, {"drain": {"forceAfterTimeout": True}}, [("abcd", 0)]),
    ],
)
def test_a_pdb_lets_only_so_many_replicas_go_in_a_wave(allowed, rules, expected):
    pdb = disruption_budget("web", WEB, allowed=allowed, pods=4, maxUnavailable=allowed or 1)
    assert waves(planned(snapshot_of(nodes("abcd"), replicas("abcd"), pdb), policy(**rules))) == expected


def test_a_pdb_that_makes_the_upgrade_miss_its_deadline_draws_the_warning():
    snapshot = snapshot_of(nodes("abcdef"), replicas("abcdef", gpus=1), disruption_budget("web", WEB, pods=6))
    plan = planned(snapshot, policy(), deadline="2h")
    assert plan.duration == 3 * HOUR and "after its deadline" in plan.warnings[0]


def test_nodes_that_were_given_notice_together_take_turns_at_their_pdb():
    snapshot = snapshot_of(nodes("abc"), replicas("abc", gpus=1), disruption_budget("web", WEB))
    plan = planned(snapshot, policy(scheduling={"notice": "1h"}))
    assert (waves(plan), plan.duration) == ([("abc", 0)], HOUR + 3 * 30 * MINUTE)


def test_the_canary_is_a_protected_single_node_rather_than_a_gang():
    snapshot = snapshot_of(nodes("abc"), gang("g", "ab"), protected("c", NOW + 48 * HOUR))
    assert waves(planned(snapshot, policy(), canary={})) == [("c", 48 * 60), ("ab", 48 * 60 + 30)]


def test_an_early_cordon_holds_its_place_while_other_waves_go_on():
    snapshot = snapshot_of(nodes("abcd"), protected("a", NOW + 5 * HOUR), gang("g", "bc"))
    plan = planned(snapshot, policy(3, budget={"maxEarlyCordons": 1}), first=["b"])
    assert waves(plan) == [("bcd", 0), ("a", 30)]
    assert (plan.waves[1].evict_after, plan.duration) == ({"a": NOW + 5 * HOUR}, 5.5 * HOUR)


def test_no_wave_of_a_split_gang_cuts_its_notice_short():
    closed = [{"key": keys.OUTDATED_TAINT, "effect": "NoSchedule"}]
    snapshot = snapshot_of(nodes("a"), nodes("bc", taints=closed), gang("g", "abc"))
    rules = policy(2, scheduling={"splitGangs": True, "notice": "1d"})
    (start,) = chosen(snapshot, rules, ledger=claims("a", NOW + 20 * HOUR)).start
    assert start.evict_after == NOW + 20 * HOUR


def test_a_long_start_interval_lengthens_the_waves():
    plan = planned(snapshot_of(nodes("abcdef")), policy(3, upgrade={"startInterval": "20m"}))
    assert waves(plan) == [("abc", 0), ("def", 60)]


@pytest.mark.parametrize(
    ("first", "claimed", "state", "phase", "expected"),
    [
        (node("a"), "", {}, "canary", [("a", 0), ("bc", 90)]),
        (node("a"), "a", {}, "canary", [("bc", 80)]),
        (finished("a"), "", {}, "soaking", [("bc", 50)]),
        (finished("a", ago=61 * MINUTE), "", {}, "running", [("bc", 0)]),
        (finished("a"), "", {"promoted": True}, "running", [("bc", 0)]),
        (finished("a"), "", {"paused": "paused by a person"}, "paused", [("bc", 50)]),
        (finished("a", Outcome.ROLLED_BACK), "", {}, "paused", [("b", 0), ("c", 90)]),
        (finished("a"), "", {"rolling_back": True, "attempt": "second"}, "running", [("a", 0)]),
        (node("a"), "a", {"aborted": True}, "aborting", []),
    ],
)
def test_a_plan_continues_from_where_the_upgrade_stands(first, claimed, state, phase, expected):
    ledger = under_way(spec(canary={"soak": "1h"}), claimed, since=NOW - 10 * MINUTE)
    ledger = ledger.with_upgrade(ledger.upgrades["q1"].model_copy(update=state))
    plan = rest_of(snapshot_of(first, nodes("bc")), policy(), ledger)
    assert (plan.phase, waves(plan), plan.active) == (phase, expected, list(claimed))
    assert any("if it were resumed now" in warning for warning in plan.warnings) == (phase == "paused")


def test_the_deadline_counts_from_the_start_of_an_upgrade_under_way():
    plan = rest_of(snapshot_of(nodes("a")), policy(), under_way(spec(deadline="1d")))
    assert plan.deadline == BEGAN + 24 * HOUR


def test_another_spec_under_a_running_name_is_planned_afresh_with_a_warning():
    plan = planned(snapshot_of(nodes("ab")), policy(), under_way(spec()), maxUnavailable=1)
    assert (plan.phase, len(plan.waves)) == (None, 2) and "already running" in plan.warnings[0]


def test_jobs_under_an_early_cordon_are_still_ahead():
    ledger = under_way(spec(), "a", evict_after=NOW + 5 * HOUR)
    plan = rest_of(
        snapshot_of(node("a", cordoned=True), nodes("bc"), pod("job", "a", gpus=1)), policy(2), ledger
    )
    assert (waves(plan), plan.duration) == ([("b", 0), ("c", 30)], 5.5 * HOUR)
    assert [job.job for job in plan.jobs] == ["team/job"]


def test_a_node_on_its_way_back_is_room_for_the_next_ones_work():
    snapshot = snapshot_of(node("a", cordoned=True), node("b"), pod("job", "b", gpus=8))
    plan = rest_of(snapshot, policy(scheduling={"requireSpareCapacity": True}), under_way(spec(), "a"))
    assert (waves(plan), plan.blocked, plan.warnings) == ([("b", 30)], [], [])


def test_a_pdb_that_our_own_drains_have_used_up_recovers_in_full():
    pdb = disruption_budget("web", WEB, allowed=0, pods=6, maxUnavailable=2)
    plan = rest_of(snapshot_of(nodes("abcdef"), replicas("cdef"), pdb), policy(), under_way(spec(), "ab"))
    assert waves(plan) == [("cd", 30), ("ef", 60)]


def test_retry_takes_the_quarantined_first_and_the_rest_in_the_places_that_they_free():
    down = finished("c", Outcome.QUARANTINED, cordoned=True, labels={keys.STATE: "quarantined"})
    ledger = under_way(spec(), take_quarantined=True)
    ledger.upgrades["q1"].attempt = "second"
    plan = rest_of(snapshot_of(nodes("ab"), down), policy(1), ledger)
    assert waves(plan) == [("c", 0), ("a", 30), ("b", 60)]


def test_the_text_tells_nodes_in_progress_and_failed_ones_from_the_skipped(capsys):
    snapshot = snapshot_of(nodes("ab"), finished("c", Outcome.ROLLED_BACK), node("d", ready=False))
    print_plan(rest_of(snapshot, policy(), under_way(spec(), "a")))
    text = " ".join(capsys.readouterr().out.split())
    assert "Plan for the rest of upgrade q1" in text and "Phase running" in text
    assert "1 to upgrade, 1 failed, 1 skipped, 1 in progress" in text
    assert "In progress NODES REASON a claimed" in text


@pytest.mark.parametrize(
    ("work", "fields", "state", "ending"),
    [
        ([], {}, {}, "about 10m left"),
        ([*replicas("bcd"), disruption_budget("web", WEB)], {}, {}, "about 30m left"),
        ([protected("b", NOW + 3 * HOUR)], {}, {}, "about 3h10m left"),
        ([], {"canary": {"soak": "1h"}}, {}, "about 1h left"),
        ([], {"deadline": "2h"}, {}, "about 10m left, to end 10m after its deadline"),
        ([], {"deadline": "90m"}, {}, "about 10m left; it missed its deadline 30m ago"),
        ([], {"deadline": "90m"}, {"paused": "by a person"}, "done in 2h; it missed its deadline 30m ago"),
        ([pod("bare", "b", owner=None)], {}, {}, "about 10m left (not counting 1 blocked)"),
        ([], {}, {"paused": "paused by a person"}, "1 of 4 done in 2h"),
    ],
)
def test_the_time_left_is_the_plans_at_the_pace_measured_so_far(work, fields, state, ending):
    snapshot = snapshot_of(finished("a", took=10 * MINUTE), nodes("bcd"), work)
    ledger = under_way(spec(**fields), **state)
    assert status_line(snapshot, policy(), ledger).endswith(ending)
    assert rest_of(snapshot, policy(), ledger).node_duration == 10 * MINUTE


def test_no_time_left_is_promised_while_the_cluster_refuses_to_let_a_node_go_on():
    snapshot, ledger = snapshot_of(nodes("ab")), under_way(spec(), "a")
    assert status_line(snapshot, policy(), ledger).endswith("left")
    ledger.stalls = {"a": Stall(cause="denied by an admission policy", since=NOW, token="t")}
    assert status_line(snapshot, policy(), ledger) == "0 of 2 done in 2h"


def test_a_plan_under_force_names_the_pod_that_will_be_deleted_and_waits_for_the_timeout():
    never = disruption_budget("web", WEB, allowed=0, maxUnavailable=0)
    rules = policy(drain={"forceAfterTimeout": True, "timeout": "20m"})
    plan = planned(snapshot_of(nodes("a"), replicas("a"), never), rules)
    assert plan.duration == rules.upgrade.node_duration + 20 * MINUTE
    assert [each for each in plan.warnings if "web-a" in each and "deletes the pod 20m into" in each]


@pytest.mark.parametrize(
    ("scheduling", "fields", "left"),
    [
        ({"windows": [{"days": ["Mon"], "start": "20:00", "end": "23:00"}]}, {}, "8h30m"),
        ({"freezes": [{"start": rfc3339(NOW - HOUR), "end": rfc3339(NOW + 5 * HOUR)}]}, {}, "5h30m"),
        (
            {"freezes": [{"start": rfc3339(NOW + 40 * MINUTE), "end": rfc3339(NOW + 5 * HOUR)}]},
            {"maxUnavailable": 1},
            "5h30m",
        ),
        ({"notice": "3h"}, {}, "3h30m"),
        ({}, {"startAt": rfc3339(NOW + 4 * HOUR)}, "4h30m"),
        ({}, {"canary": {"soak": "2h"}}, "3h"),
        ({"notice": "1h"}, {"startAt": rfc3339(NOW + 4 * HOUR), "canary": {"soak": "2h"}}, "8h"),
    ],
)
def test_the_time_left_allows_for_each_known_wait(scheduling, fields, left):
    snapshot = snapshot_of(nodes("ab"), pod("job", "b", gpus=1))
    line = status_line(snapshot, policy(scheduling=scheduling), under_way(spec(**fields)))
    assert line.endswith(f"about {left} left")


def test_the_time_left_allows_for_a_protection_on_a_node_that_is_claimed_already():
    snapshot = snapshot_of(node("a", cordoned=True), protected("a", NOW + 20 * MINUTE))
    assert status_line(snapshot, policy(), under_way(spec(), "a")).endswith("about 50m left")


def test_the_time_left_allows_for_another_rollouts_early_cordon_that_fills_the_budget():
    snapshot = snapshot_of(node("a", cordoned=True), node("b"), pod("job", "a", gpus=1))
    ledger = under_way(spec(nodes=["b"]), "a", evict_after=NOW + 5 * HOUR)
    ledger.claims["a"].upgrade = "other"
    assert status_line(snapshot, policy(1), ledger).endswith("about 6h left")


@pytest.mark.parametrize(
    ("first", "claimed", "fields", "state", "phase"),
    [
        (finished("a"), "", {}, {}, "soaking"),
        (node("a"), "a", {}, {}, "canary"),
        (finished("a"), "", {}, {"paused": "by a person"}, "paused"),
        (finished("a"), "", {"approval": True}, {}, "awaiting-approval"),
    ],
)
def test_a_blocked_node_counts_as_blocked_while_no_node_may_start(first, claimed, fields, state, phase):
    snapshot = snapshot_of(first, nodes("bc"), pod("bare", "b", owner=None))
    ledger = under_way(spec(canary={"soak": "1h"}, **fields), claimed, **state)
    status = assess(snapshot, policy(), ledger, ledger.upgrades["q1"], NOW).status()
    assert (status.phase, status.counts["waiting"]) == (phase, 1)
    assert [each.node for each in status.blocked] == ["b"]
    assert status.blocked == rest_of(snapshot, policy(), ledger).blocked
