"""What earlier versions stored must open whole, or an update would strand a running rollout."""

import asyncio
import json
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from models import keys
from models.cluster.base import ConfigMap
from models.cluster.node_rollout import NodeRolloutStatus
from models.gpu import read_gpus, read_past_incident
from models.history import read_baseline, read_history, write_history
from models.incident import UnmatchedAlert, read_alerts, read_incident
from models.ledger import Claim
from models.marks import DrainMark
from models.measurement import read_measurements
from models.notice import read_told
from models.operation import Operation, read_journal
from models.pod_init import read_last_retry
from models.quarantine import Quarantine
from models.readings import read_readings
from models.signature import SignedCommand
from models.stored import read_ledger, read_policy, write_ledger
from models.upgrade import UpgradeSpec
from tests.replay import documents, histories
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


READERS = {
    keys.ALERTS: read_alerts,
    keys.BASELINE: read_baseline,
    keys.CLAIM: Claim.model_validate_json,
    "gpurefit-evidence": read_gpus,
    keys.GPUS: read_gpus,
    keys.HISTORY: read_history,
    keys.INCIDENT: read_incident,
    keys.INCIDENTS_CONFIGMAP: read_past_incident,
    keys.JOURNAL: read_journal,
    "gpurefit/last": SignedCommand.model_validate_json,
    keys.LAST_RETRY: read_last_retry,
    keys.LEDGER_KEY: lambda text: read_ledger(ConfigMap(name="ledger", data={keys.LEDGER_KEY: text})),
    keys.LIMITS_CONFIGMAP: lambda text: read_policy(ConfigMap(name="limits", data={keys.POLICY_KEY: text})),
    keys.MEASUREMENTS: read_measurements,
    keys.NOTICE: read_told,
    keys.OPT_OUTS: json.loads,
    keys.QUARANTINE: Quarantine.model_validate_json,
    keys.READINGS: read_readings,
    keys.ROLLOUTS_KEY: lambda text: (
        read_ledger(ConfigMap(name="ledger", data={keys.ROLLOUTS_KEY: text})).upgrades
    ),
    keys.SURGED: DrainMark.model_validate_json,
    keys.SUSPENDED: DrainMark.model_validate_json,
    keys.UNMATCHED_CONFIGMAP: UnmatchedAlert.model_validate_json,
    "NodeOperation spec": Operation.model_validate_json,
    "NodeRollout spec": UpgradeSpec.model_validate_json,
    "NodeRollout status": NodeRolloutStatus.model_validate_json,
}
DOCUMENTS = [
    pytest.param(place, texts, id=f"{folder.name} {place}")
    for folder in WITH_UNRELEASED
    for place, texts in documents.read(folder).items()
]


@pytest.mark.parametrize(("place", "texts"), DOCUMENTS)
def test_a_stored_document_loses_nothing(place, texts):
    for text in texts:
        assert is_within(json.loads(text), to_jsonable_python(READERS[place](text), by_alias=True)), text


def test_each_kind_of_document_is_recorded():
    assert {each.values[0] for each in DOCUMENTS} == READERS.keys()
