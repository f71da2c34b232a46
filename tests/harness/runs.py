"""Workflow runs, as Temporal's own command line shows them."""

import json
from typing import NamedTuple

ENDED_BY = {"cancel": "CANCELED", "terminate": "TERMINATED"}
# Whatever step waits for this Job goes on waiting.
UNPLACEABLE_JOB = {
    "template": {
        "spec": {
            "nodeSelector": {"no": "where"},
            "containers": [{"name": "main", "image": "lab.invalid/tool"}],
        }
    }
}


class Run(NamedTuple):
    id: str
    run_id: str
    status: str
    history_length: int


def describe(lab, workflow_id, run_id="") -> Run | None:
    """The latest run, unless one is named."""
    done = lab.temporal("workflow", "describe", "-w", workflow_id, "-r", run_id, "-o", "json", check=False)
    if done.returncode:
        return None
    info = json.loads(done.stdout)["workflowExecutionInfo"]
    status = info["status"].rpartition("STATUS_")[2]
    return Run(workflow_id, info["execution"]["runId"], status, int(info["historyLength"]))


def until_ended(lab, run: Run) -> str:
    """Returns how it ended."""

    def ending():
        status = describe(lab, run.id, run.run_id).status
        return status != "RUNNING" and status

    return lab.wait_for(ending, f"{run.id} to end")
