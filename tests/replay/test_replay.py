"""What earlier versions stored must open whole, or an update would strand a running rollout."""

import asyncio
import json
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from models import keys
from models.cluster.base import ConfigMap
from models.history import read_baseline, read_history, write_history
from models.ledger import Claim
from models.stored import read_ledger, read_policy, write_ledger
from tests.replay import histories
from worker import registry
from worker.interceptors import Guards

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/histories.jsonl"))
WITH_UNRELEASED = sorted({path.parent for path in Path(__file__).parent.glob("*/*.jsonl")})
each_version = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def started(run):
    return run["history"]["events"][0]["workflowExecutionStartedEventAttributes"]


def is_within(stored, now) -> bool:
    if isinstance(stored, dict):
        return all(key in now and is_within(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(now) and all(map(is_within, stored, now))
    return stored == now


def test_every_workflow_has_a_recorded_history():
    recorded = {
        started(each)["workflowType"]["name"] for folder in WITH_UNRELEASED for each in histories.read(folder)
    }
    assert recorded == {each.__name__ for each in registry.WORKFLOWS}


def test_every_signal_has_a_recorded_history():
    recorded = {
        (started(each)["workflowType"]["name"], signal)
        for folder in WITH_UNRELEASED
        for each in histories.read(folder)
        for signal in histories.signals(each["history"]["events"])
    }
    definitions = map(workflow._Definition.must_from_class, registry.WORKFLOWS)
    handled = {(each.name, signal) for each in definitions for signal in each.signals}
    assert ("DriverUpgrade", "abort") in handled
    assert handled <= recorded


@each_version
def test_both_sides_of_a_continue_as_new_are_recorded(folder):
    runs = histories.read(folder)
    endings = (
        each["history"]["events"][-1].get("workflowExecutionContinuedAsNewEventAttributes") for each in runs
    )
    successors = {ending["newExecutionRunId"] for ending in endings if ending}
    assert successors & {started(each)["originalExecutionRunId"] for each in runs}


@pytest.mark.parametrize("folder", WITH_UNRELEASED, ids=lambda folder: folder.name)
def test_histories_replay(folder):
    async def replay():
        replayer = Replayer(
            workflows=registry.WORKFLOWS,
            workflow_runner=registry.RUNNER,
            data_converter=pydantic_data_converter,
            interceptors=[Guards()],
        )
        failures = {}
        for each in histories.read(folder):
            history = WorkflowHistory.from_json(each["id"], each["history"])
            result = await replayer.replay_workflow(history, raise_on_replay_failure=False)
            if result.replay_failure:
                failures[each["id"]] = str(result.replay_failure)
        return failures

    assert asyncio.run(replay()) == {}


@each_version
def test_the_ledger_the_policy_and_the_nodes_marks_lose_nothing(folder):
    stored = json.loads((folder / "stored.json").read_text())
    ledger = read_ledger(ConfigMap(name="ledger", data=stored["ledger"]))
    before, after = (json.loads(data[keys.LEDGER_KEY]) for data in (stored["ledger"], write_ledger(ledger)))
    assert is_within(before, after)
    assert read_policy(ConfigMap(name="policy", data=stored["policy"])).mode == "enforce"
    assert ledger.claims
    for name, claim in ledger.claims.items():
        assert Claim.model_validate_json(stored["nodes"][name][keys.CLAIM]) == claim
        assert read_baseline(stored["nodes"][name][keys.BASELINE]).gpus == 8
    for marks in stored["nodes"].values():
        assert not marks or marks[keys.FORMAT] == "1"
        history = marks.get(keys.HISTORY, "[]")
        assert is_within(json.loads(history), json.loads(write_history(read_history(history))))
