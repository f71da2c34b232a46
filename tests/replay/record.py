"""Saves what the present code stores: `pytest tests/replay/record.py`, before a release.

It writes a new folder beside this file, named after the version. A released one is never rewritten.
"""

import asyncio
import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
from temporalio.client import Client

from lab.api import ENGINE_CONFIG_MAPS
from tests.chaos.tour import NODE_COUNT, tour
from tests.harness.sre import Sre

FOLDER = Path(__file__).parent / version("gpurefit")


@pytest.mark.timeout(500)
@pytest.mark.lab(nodes=NODE_COUNT)
def test_record(lab):
    sre = Sre(lab)
    tour(lab, sre)
    # Left in mid-step, so that a running history, a live claim and a node's marks are among the records.
    lab.annotate("gpu-0000", {"lab/install-seconds": "600"})
    sre.start_on("gpu-0000", name="running", version="590.44.01")
    sre.until_state("gpu-0000", "installing")

    FOLDER.mkdir(exist_ok=True)
    stored = {
        "ledger": lab.api.get(f"{ENGINE_CONFIG_MAPS}/gpurefit-ledger")["data"],
        "policy": lab.api.get(f"{ENGINE_CONFIG_MAPS}/gpurefit-policy")["data"],
        "nodes": {
            node["metadata"]["name"]: {
                k: v for k, v in node["metadata"]["annotations"].items() if "gpurefit/" in k
            }
            for node in lab.nodes()
        },
    }
    (FOLDER / "stored.json").write_text(json.dumps(stored, indent=1) + "\n")
    histories = asyncio.run(one_of_each_course(lab.temporal_address))
    (FOLDER / "histories.jsonl").write_text("".join(f"{line}\n" for line in histories))
    assert histories


async def one_of_each_course(address):
    client, courses = await Client.connect(address), {}
    async for run in client.list_workflows():
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        steps = {
            event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events
        }
        text = json.dumps({"id": run.id, "history": history.to_json_dict()}, separators=(",", ":"))
        # These name the machine that made the record.
        text = re.sub(r'"(identity|normalName|stackTrace)":"(?:[^"\\]|\\.)*"', r'"\1":""', text)
        text = re.sub(r'"name":"\d+@[^"]*"', '"name":"sticky"', text)
        courses.setdefault((run.workflow_type, run.status, tuple(sorted(steps))), text)
    return [courses[course] for course in sorted(courses)]
