"""A rollout's spec, its goal as text, and the policy's steps."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from models import keys
from models.cluster.base import ConfigMap
from models.document import InputError, read_document
from models.goal import Goal
from models.policy import Policy
from models.spec import SpecOrManifest, UpgradeSpec
from models.stored import read_ledger, write_ledger
from tests.builders import NOW
from tests.scheduler.claim_scenes import ledger_of, upgrade

KERNEL = "steps: [{name: kernel, version: 6.8.0-60}]"
SOON = "2027-01-16T22:00:00Z"


def spec(text, model=UpgradeSpec):
    return read_document(model, "name: q1\n" + text.replace("; ", "\n"))


@pytest.mark.parametrize(
    ("text", "goal", "plain"),
    [
        ("version: 31.40; deadline: 7d", "31.40", True),
        (f"version: 580.1; {KERNEL}", "kernel=6.8.0-60,driver=580.1", False),
        ("steps: [{name: ofed, version: 24.10}, {name: bmc, version: 7}]", "ofed=24.10,bmc=7", False),
        ("action: reboot; onlyIf: {uptimeOver: 90d}", "reboot", False),
        (f"action: drain; nodes: [a]; startAt: {SOON}", "drain", False),
        (f"version: 580.1; deadline: {SOON}", "580.1", False),
        ("version: 580.1; matchExpressions: [{key: a, operator: Exists}]", "580.1", False),
        ("version: 580.1; approval: true", "580.1", False),
    ],
)
def test_a_spec_has_one_goal_and_is_stored_where_release_0_1_0_can_bear_it(text, goal, plain):
    found = spec(text)
    assert found.goal == goal and Goal.of(found.goal.versions) in (goal, "")
    ledger = ledger_of(upgrade("old"), upgrade().model_copy(update={"spec": found}))
    data = write_ledger(ledger)
    stored = json.loads(data[keys.LEDGER_KEY])["upgrades"]
    assert sorted(stored) == ["old", "q1"][: 1 + plain]
    known = {"name", "version", "nodeSelector", "maxUnavailable", "canary", "deadline", "first", "urgent"}
    assert all(record["spec"].keys() <= known for record in stored.values())
    configmap = ConfigMap(name="ledger", data=data)
    assert read_ledger(configmap) == ledger
    without = data | write_ledger(ledger.without_upgrade("q1"), (configmap, ledger))
    assert [*read_ledger(ConfigMap(name="ledger", data=without)).upgrades] == ["old"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("urgent: false", "version: required"),
        ("action: reboot; version: 580.1", "version: does not go with `action: reboot`"),
        ("action: drain; canary:", "canary: does not go with"),
        ("version: 580.1; onlyIf: {rebootRequired: true}", "onlyIf: does not go with"),
        ("action: reboot; onlyIf: {rebootRequired: false}", "onlyIf: needs"),
        ("action: reboot; onlyIf:", "onlyIf: has nothing after it"),
        ("action: reboot; matchExpressions:", "matchExpressions: has nothing after it"),
        ("action: reboot; nodes:", "nodes: has nothing after it"),
        ("action: reboot; nodes: []", "nodes: List should have at least 1"),
        ("action: reboot; nodeSelector: {rack: [r1, r2]}", "put sets into `matchExpressions`"),
        ("action: reboot; matchExpressions: [{key: a, operator: In}]", "In needs values"),
        ("steps: [{name: driver, version: 1}]", "the driver is no step"),
        ("steps: [{name: a, version: 1}, {name: a, version: 2}]", "a is named twice"),
        ("steps: [{name: a, version: '1,driver=2'}]", "is not a version"),
        ("steps: [{name: a, version: --force}]", "is not a version"),
        ("steps: [{name: a, version: 1, apply: [sh]}]", "steps.0.apply: unknown key"),
        ("action: reboot; startAt: 2027-01-16", "needs an hour and a zone"),
        ("action: reboot; deadline: 2027-01-16 22:00", "needs an hour and a zone"),
        ("action: reboot; startAt: tonight", "is not a time"),
        (f"action: reboot; startAt: {SOON}; deadline: {SOON}", "must be later than startAt"),
        (f"action: drain; startAt: {SOON}; deadline: 1h", "give one of the two"),
    ],
)
def test_a_bad_spec_is_told_why(text, words):
    with pytest.raises(InputError) as error:
        spec(text)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("fields", "after"),
    [
        ({"deadline": "1d"}, timedelta(days=1)),
        ({"deadline": "1d", "startAt": "2027-01-05T13:00:00+01:00"}, timedelta(days=2)),
        ({"deadline": "1d", "startAt": "2026-01-01T00:00:00Z"}, timedelta(days=1)),
        ({"deadline": datetime(2027, 1, 4, 15, tzinfo=UTC)}, timedelta(hours=3)),
    ],
)
def test_a_deadline_counts_from_the_later_start(fields, after):
    assert upgrade(spec=fields).deadline == NOW + after


def test_the_example_manifest_reads_as_its_spec():
    text = (Path(__file__).parents[2] / "examples" / "node-rollout.yaml").read_text()
    same = spec(f"version: 580.65.06; {KERNEL}; canary: {{soak: 30m}}; deadline: 7d")
    assert read_document(SpecOrManifest, text).spec == same.model_copy(update={"name": "january"})
    with pytest.raises(InputError, match="nodeSelector: has nothing after it"):
        read_document(SpecOrManifest, text + "  nodeSelector:\n")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("{bios: {apply: [a]}}", "bios needs the commands `read` and `apply`"),
        ("{driver: {read: [a], apply: [a]}}", "driver is built in"),
        ("{kernel: {reboot: never}}", "only with a reboot"),
        ("{kernel: {undo: [a]}}", "needs an `apply` of your own"),
        ("{Bios: {read: [a], apply: [a]}}", "is not a step's name"),
    ],
)
def test_a_bad_step_is_told_why(steps, words):
    with pytest.raises(InputError) as error:
        read_document(Policy, f"steps: {steps}")
    assert words in str(error.value)


def test_a_step_whose_allowed_versions_are_commented_out_allows_none():
    policy = read_document(Policy, "steps:\n  kernel:\n    allowedVersions:\n    # - 6.8.*\n")
    assert policy.steps["kernel"].allowed_versions == []
