"""The generated files are current, and the schemas agree with the models."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from lab.cluster import lab_policy
from models.document import InputError, validate
from models.policy import Policy
from tools.generate import ROOT, derived_files
from tools.schemas import workflow_inputs

UPGRADE = {"name": "q1", "version": "580.65.06"}


def test_the_derived_files_are_current():
    files = derived_files()
    stale = {path for path, text in files.items() if not path.exists() or path.read_text() != text}
    stale |= {*(ROOT / "schemas").iterdir()} - files.keys()
    assert not stale, "run `make generate`"


@pytest.mark.parametrize(
    ("name", "document", "good"),
    [
        ("policy", {}, True),
        ("policy", Policy().model_dump(mode="json"), True),
        ("policy", yaml.safe_load(lab_policy()), True),
        ("policy", {"budget": {"maxUnavailable": "a few"}}, False),
        ("policy", {"drain": {"timeout": "PT30M"}}, False),
        ("policy", {"scope": {"nodeSelector": {"no spaces": "a"}}}, False),
        ("DriverUpgrade", UPGRADE | {"canary": {"soak": "1h30m"}, "maxUnavailable": "25%"}, True),
        ("DriverUpgrade", UPGRADE | {"version": "580; reboot"}, False),
        ("DriverUpgrade", UPGRADE | {"image": "mine"}, False),
        ("NodeUpgrade", {"node": "gpu-0001", "version": "580.65.06"}, True),
        ("NodeMaintenance", {"node": "gpu-0001", "action": "drain"}, True),
        ("NodeMaintenance", {"node": "gpu-0001"}, False),
    ],
)
def test_schema_and_model_give_the_same_verdict(name, document, good):
    schema = json.loads((ROOT / "schemas" / f"{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    try:
        accepted = bool(validate((workflow_inputs() | {"policy": Policy})[name], document))
    except InputError:
        accepted = False
    assert Draft202012Validator(schema).is_valid(document) == accepted == good
