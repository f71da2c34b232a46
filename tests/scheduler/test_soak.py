"""The soak's queries: one comparison, and a soak's checks from the first to the last."""

import json
from datetime import timedelta
from math import inf, nan

import pytest

from models.document import InputError, read_document
from models.ledger import Ledger
from models.policy import Policy
from models.policy.soak import SoakQuery
from models.values import format_duration
from scheduler.benchmarks.promql import lookback
from scheduler.benchmarks.soak import compare
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.assessment import assess
from scheduler.rollout.commands import obeyed
from scheduler.rollout.soak import checked, values_by_node
from tests.builders import NOW, node, snapshot_of
from tests.scheduler.test_rollout import LABEL, OLD, old, record, visited

MINUTE = timedelta(minutes=1)
WORSE, DOUBT = ["worse/a"], ["inconclusive"]
LOWER = {"better": "lower"}
QUERY = {"expr": "avg_over_time(clock[10m])", "better": "higher"}


def compared(canary, others, **query):
    values = {f"n{n}": [value] for n, value in enumerate(others)}
    models = dict.fromkeys([*values, "a"], "")
    return compare(SoakQuery(**QUERY | query), values | {"a": canary}, ["a"], list(values), models, 3)


@pytest.mark.parametrize(
    ("canary", "others", "query", "matters"),
    [
        ([90], [100] * 3, {}, []),
        ([89], [100] * 3, {}, WORSE),
        ([89], [100] * 3, {"tolerance": "15%"}, []),
        ([200], [100] * 3, {}, []),
        ([111], [100] * 3, LOWER, WORSE),
        ([50], [100] * 3, LOWER, []),
        ([-105], [-100] * 3, {}, []),
        ([-111], [-100] * 3, {}, WORSE),
        # The worst of a node's GPUs counts.
        ([100, 100, 70], [100] * 3, {}, WORSE),
        ([0, 0, 4], [0] * 3, LOWER, WORSE),
        # The others' spread widens the limit, but one broken node does not.
        ([70], [80, 90, 100, 110, 120], {}, []),
        ([50], [80, 90, 100, 110, 120], {}, WORSE),
        ([70], [1, 100, 101], {}, WORSE),
        # These are counts of errors.
        ([0], [0] * 3, LOWER, []),
        ([1], [0] * 3, LOWER, WORSE),
        ([1], [0] * 3, LOWER | {"margin": 1}, []),
        ([2], [0] * 16 + [2] * 4, LOWER, []),
        ([3], [0] * 16 + [2] * 4, LOWER, WORSE),
        # What is not a number never passes.
        ([], [100] * 3, {}, DOUBT),
        ([nan], [100] * 3, {}, DOUBT),
        ([inf], [100] * 3, {}, DOUBT),
        ([1, inf], [1] * 3, LOWER, DOUBT),
        ([nan, 70], [100] * 3, {}, WORSE),
        ([100], [100, 100], {}, DOUBT),
        ([100], [100, 100, nan, -inf], {}, DOUBT),
    ],
)
def test_one_comparison(canary, others, query, matters):
    assert compared(canary, others, **query).matters == matters


def test_a_summary_has_the_numbers():
    assert (
        compared([0], [0] * 3).summary == "a has 0, within the limit of 0 (the median of 3 other nodes is 0)"
    )


def test_many_canaries_are_one_matter_and_a_silent_one_is_another():
    canaries = {f"c{n}": [50 + n / 10] for n in range(200)} | {"idle": []}
    values = canaries | {name: [100] for name in "xyz"}
    found = compare(SoakQuery(**QUERY), values, canaries, "xyz", dict.fromkeys(values, ""), 3)
    assert found.matters == ["worse/many", "inconclusive"]
    assert found.summary.startswith("200 of 201 canaries are worse, and c0 has 50, beyond")
    assert found.summary.endswith("no finite value for idle")


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("clock", "0s"),
        ("rate(a[5m]) / rate(b[1h30m])", "1h30m"),
        ("max_over_time(rate(a[5m])[30m:1m])", "35m"),
        ("max_over_time((rate(a[5m]) + b)[30m:]) + rate(c[20m])", "35m"),
        ("rate(a[5m] offset 1h) - b OFFSET 10m", "1h5m"),
        ("rate(a{gpu=~\"[0-7]d[9w]\", b='('}[300]) # was [1d]", "5m"),
        ("a[99999999999999999999y]))", "3650d"),
    ],
)
def test_how_far_back_a_query_reads(expr, expected):
    assert format_duration(lookback(expr)) == expected


def test_a_label_names_its_node_as_an_alerts_does():
    snapshot = snapshot_of(node("a"), node("b.east"), node("c.east"), node("c.west"))
    series = [("a", 1), ("A.example.com:9400", 2), ("b", 3), ("b.west", 4), ("c", 5), ("", 6)]
    assert values_by_node(snapshot, series) == {"a": [1, 2], "b.east": [3]}


def rules(queries=None, **soak):
    soak |= {"prometheus": {"url": "http://prometheus.invalid"}}
    soak["queries"] = {"clock": QUERY} if queries is None else queries
    return Policy.model_validate({"mode": "enforce", "soak": soak})


GOOD, BAD = ([("a", value), *((name, 100) for name in "bcd")] for value in (100, 70))
DOWN = "Prometheus does not answer"


class Soaking:
    """The canary came back at minute 0. By default a query is first asked at minute 15."""

    def __init__(self, soak, policy=None, nodes=None, canaries=1):
        self.snapshot = snapshot_of(nodes or [visited("a"), *map(old, "bcd")])
        self.policy, self.now = policy or rules(), NOW
        self.record = record(canary={"soak": soak, "nodes": canaries})
        self.asked = []

    def look(self):
        rollout = assess(self.snapshot, self.policy, Ledger(), self.record, self.now)
        self.record = rollout.record
        return rollout

    def play(self, *answers, checks=100):
        """The last answer repeats. It returns when the soak is left, or after that many checks."""
        answers = list(answers)
        while (rollout := self.look()).phase == "soaking" and checks:
            if due := rollout.soak_due:
                given = dict.fromkeys(due.queries, answers.pop(0) if answers[1:] else answers[0])
                others = rollout.nodes["waiting"]
                self.record = checked(self.snapshot, self.record, due, others, given, self.now)
                self.asked.append((self.now - NOW) // MINUTE)
                checks -= 1
            else:
                self.now = rollout.wake_at
        return rollout

    def command(self, command):
        self.now += MINUTE
        self.record = obeyed(self.snapshot, self.policy, Ledger(), self.record, command, self.now)
        self.record.steered_at = self.now


@pytest.mark.parametrize(
    ("soak", "answers", "asked", "concerns"),
    [
        ("27m", [GOOD], [15, 20, 25, 27], None),
        ("0s", [GOOD], [15], None),
        ("1h", [BAD], [15, 20, 25], WORSE),
        ("0s", [BAD], [15, 20, 25], WORSE),
        ("35m", [BAD, BAD, GOOD, BAD, GOOD], [15, 20, 25, 30, 35], None),
        ("21m", [GOOD, BAD, GOOD], [15, 20, 25], None),
        ("20m", [GOOD, BAD, GOOD], [15, 20, 25], None),
        ("31m", [DOWN, DOWN, DOWN, DOWN, GOOD], [15, 20, 25, 30, 31], None),
        ("20m", [GOOD, DOWN], [15, 20, 25, 30], DOUBT),
        ("0s", [GOOD[1:]], [15, 20, 25], DOUBT),
        ("0s", [BAD, DOWN, BAD], [15, 20, 25], WORSE),
    ],
)
def test_a_soak_from_start_to_end(soak, answers, asked, concerns):
    soaking = Soaking(soak)
    rollout = soaking.play(*answers)
    assert soaking.asked == asked
    assert rollout.record.concerns == (concerns and [f"soak/clock/{each}" for each in concerns])
    assert (rollout.phase, bool(rollout.start)) == (("paused", False) if concerns else ("running", True))


def test_the_reason_shows_the_latest_comparison_and_then_the_pause():
    soaking, numbers = Soaking("1h"), "a has 70, beyond the limit of 90 (the median of 3 other nodes is 100)"
    assert soaking.look().reason.endswith(f"; clock: it is first asked at {NOW + 15 * MINUTE:%F %T} UTC")
    assert soaking.play(BAD, checks=1).reason.endswith(f" UTC; clock: {numbers}")
    assert f"clock: worse in 3 checks in a row, as {numbers}; resume" in soaking.play(BAD).record.paused


def test_resume_accepts_one_matter_and_no_other():
    nodes = [visited("a"), visited("z"), *map(old, "bcd")]
    soaking = Soaking("1h", nodes=nodes, canaries=2)
    assert soaking.play([*BAD, ("z", 100)]).record.concerns == ["soak/clock/worse/a"]
    soaking.command("resume")
    assert soaking.play([*BAD, ("z", 60)]).record.concerns[1:] == ["soak/clock/worse/z"]
    soaking.command("resume")
    assert soaking.play([*BAD, ("z", 60)]).phase == "running"
    assert soaking.asked[-1] == 60


@pytest.mark.parametrize(("then", "phase"), [(DOWN, "running"), (GOOD, "running"), (BAD, "paused")])
def test_an_outage_pauses_once_for_all_queries_and_resume_asks_again(then, phase):
    soaking = Soaking("0s", rules({"clock": QUERY, "power": QUERY}))
    assert f"clock, power: inconclusive at the end, as {DOWN}; resume" in soaking.play(DOWN).reason
    soaking.command("resume")
    assert soaking.play(then).phase == phase
    assert soaking.asked[3] == 26


def test_promote_needs_no_check():
    soaking = Soaking("1h")
    soaking.play(BAD, checks=2)
    soaking.command("promote")
    assert soaking.look().start


@pytest.mark.parametrize(
    ("policy", "asked", "phase"),
    [
        (rules({"clock": QUERY | {"tolerance": "20%"}}), [20, 25, 30], "paused"),
        (rules({"clock": QUERY | {"lookback": "1h"}}), [65, 70, 75], "paused"),
        (rules(interval="1m"), [21], "paused"),
        (rules({}), [], "running"),
    ],
)
def test_the_policy_changes_after_two_bad_checks(policy, asked, phase):
    soaking = Soaking("1h")
    soaking.play(BAD, checks=2)
    soaking.policy = policy
    assert (soaking.play(BAD).phase, soaking.asked[2:]) == (phase, asked)


@pytest.mark.parametrize(
    ("alike", "said"),
    [
        ("bcd", "beyond the limit of 90 (the median of 3 other nodes with the same GPUs is 100)"),
        ("b", "values for 1 other node with the same GPUs, but soak.minOthers is 3"),
        ("", "7 other nodes with different GPUs is 50"),
    ],
)
def test_the_others_have_the_canarys_gpus_where_any_do(alike, said):
    nodes = [visited("a"), *(node(name, labels={LABEL: OLD}) for name in "bcdefgh")]
    for each in nodes:
        model = "H100" if each["metadata"]["name"] in f"a{alike}" else "A100"
        each["metadata"]["labels"]["nvidia.com/gpu.product"] = model
    assert said in Soaking("1h", nodes=nodes).play([*BAD, *((n, 50) for n in "efgh")], checks=1).reason


def test_a_wrong_label_is_named():
    assert "names a node in the label Hostname" in Soaking("1h").play([("", 1)], checks=1).reason


def test_the_plan_names_the_queries_and_waits_for_them():
    spec = record(canary={}).spec
    plan = plan_upgrade(snapshot_of(map(old, "ab")), rules(), Ledger(), spec, NOW)
    assert "the canaries soak for at least 15m, and must pass the policy's queries clock" in plan.warnings
    assert plan.waves[1].start - plan.waves[0].start == plan.waves[0].duration + 15 * MINUTE


@pytest.mark.parametrize(
    ("soak", "message"),
    [
        ({"queries": {"q": QUERY}}, "soak: its queries need `prometheus.url`"),
        ({"prometheus": {"url": "https://me:hunter2@host"}}, "soak.prometheus.url: expected an http"),
        ({"prometheus": {"url": "https://host?key=hunter2"}}, "soak.prometheus.url: expected an http"),
        ({"prometheus": {"url": "http://me:hunter2"}}, "its host or its port is not valid"),
        ({"prometheus": {"url": "http://h", "headers": {"Authorization": "hunter2"}}}, "use `secret`"),
        ({"prometheus": {"url": "http://h", "headers": {"X": "a\nb"}}}, "X must be one line"),
        ({"queries": {"q": {"expr": "up"}}}, "soak.queries.q.better: required"),
    ],
)
def test_a_bad_policy_is_refused_without_repeating_a_password(soak, message):
    with pytest.raises(InputError) as error:
        read_document(Policy, json.dumps({"soak": soak}))
    assert message in str(error.value) and "hunter2" not in str(error.value)
