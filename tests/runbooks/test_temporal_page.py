"""docs/temporal.md: the `temporal` commands are run, and the `tctl` ones must say the same."""

import json
import shlex

import pytest

from models.document import read_document
from models.pod_init import PodInitSpec
from models.repair import NotificationSpec, RemediationSpec
from models.steps import MaintenanceSpec, NodeUpgradeSpec
from models.upgrade import UpgradeSpec
from tests.harness.detector import xid
from tests.harness.outside import listener, put_secret
from tests.harness.sre import NEW, OLD
from tests.runbooks.pages import ROOT, blocks_of, shell
from workflows.driver_upgrade import DriverUpgrade
from workflows.node_remediation import NodeRemediation

N0, N1 = "gpu-0000", "gpu-0001"
EXAMPLES = ROOT / "examples" / "workflows"
INPUTS = {
    "driver-upgrade": UpgradeSpec,
    "node-upgrade": NodeUpgradeSpec,
    "node-maintenance": MaintenanceSpec,
    "node-remediation": RemediationSpec,
    "pod-init-timeout": PodInitSpec,
    "notification": NotificationSpec,
    "notification-v2": NotificationSpec,
}
# From cli_curr/flags.go of tctl v1.18.4.
TCTL_WORDS = {
    "tctl": "temporal",
    "--taskqueue": "--task-queue",
    "--workflow_type": "--type",
    "--workflow_id": "--workflow-id",
    "--input_file": "--input-file",
    "--query_type": "--name",
}


def commands(program):
    blocks = blocks_of(ROOT / "docs" / "temporal.md")
    lines = [line for block in blocks for line in block.text.replace("\\\n", "").splitlines()]
    assert {line.split()[0] for line in lines} == {"temporal", "tctl"}
    return [line for line in lines if line.split()[0] == program]


def test_each_workflow_has_a_valid_example():
    types = {schema.stem.lower() for schema in (ROOT / "schemas").glob("[A-Z]*.json")}
    assert {name.replace("-", "") for name in INPUTS} == types
    assert {file.stem for file in EXAMPLES.iterdir()} == INPUTS.keys()
    for name, model in INPUTS.items():
        assert isinstance(read_document(model, (EXAMPLES / f"{name}.json").read_bytes()), model)


def test_every_signal_is_shown():
    members = [each for kind in (DriverUpgrade, NodeRemediation) for each in vars(kind).values()]
    signals = {each.__name__ for each in members if hasattr(each, "__temporal_signal_definition")}
    assert {line.split()[-1] for line in commands("temporal") if " signal " in line} == signals


def test_each_tctl_command_is_its_temporal_command_in_tctls_words():
    translated = [[TCTL_WORDS.get(word, word) for word in shlex.split(line)] for line in commands("tctl")]
    assert translated == [
        shlex.split(line) for line in commands("temporal") if "signal-with-start" not in line
    ]
    flags = {word for line in commands("tctl") for word in line.split() if word.startswith("--")}
    assert flags <= TCTL_WORDS.keys() | {"--name", "--reason"}


@pytest.mark.lab(nodes=2)
def test_the_temporal_commands_do_what_the_page_says(lab, sre):
    left = commands("temporal")

    def run(expected, **variables):
        assert expected in left[0]
        return shell(lab, left.pop(0), ROOT, variables)

    def until_record(holds, what):
        lab.wait_for(lambda: holds(lab.ledger()["upgrades"]["q1"]), what)

    def result(workflow_id):
        return json.loads(lab.temporal("workflow", "result", "-w", workflow_id, "-o", "json").stdout)[
            "result"
        ]

    lab.set_policy(budget={"maxUnavailable": 2}, remediation={"rules": {"Xid48": {"approval": True}}})
    run("--type DriverUpgrade")
    lab.wait_for(lambda: (sre.query("upgrade/q1") or {}).get("phase") == "soaking", "the soak")
    assert '"phase":"soaking"' in run("query")
    # Stopped, the upgrade takes each signal but cannot run to its end.
    sre("stop")
    run("approve")
    until_record(lambda record: record.get("approved"), "the approval")
    run("release")
    run("pause")
    until_record(lambda record: record.get("paused") and not record.get("rollingBack"), "the pause")
    run("resume")
    until_record(lambda record: not record.get("paused"), "the pause to end")
    run("promote")
    until_record(lambda record: record.get("promoted"), "the promotion")
    run("retry")
    until_record(lambda record: record.get("takeQuarantined"), "the retry")
    run("rollback")
    until_record(lambda record: record.get("rollingBack"), "the rollback")
    run("abort")
    assert (result("upgrade/q1")["phase"], sre.drivers()) == ("aborted", [NEW, OLD])
    sre("go")
    run("signal-with-start")
    assert (result("upgrade/q1")["phase"], sre.drivers()) == ("rolled-back", [OLD, OLD])

    run("--type NodeUpgrade")
    result(f"upgrade/one/{N1}")
    assert '"outcome":"upgraded"' in run("query") and sre.drivers() == [OLD, NEW]

    run("--type NodeRemediation")
    result(f"remediation/{N0}")
    assert '"outcome":"repaired"' in run("query") and "reset" in lab.journal_events(N0)
    lab.inject(N0, "reset-cures")
    xid(lab, N0, 48)
    sre.until_state(N0, "awaiting-approval")
    run("approve")
    assert result(f"remediation/{N0}")["outcome"] == "repaired"

    run("--type NodeMaintenance")
    result(f"maintenance/{N1}")
    assert '"outcome":"held"' in run("query") and sre.note(N1, "reason") == "swap a fan"

    namespace, uid = json.loads((EXAMPLES / "pod-init-timeout.json").read_text()).values()
    run("--type PodInitTimeout", NAMESPACE=namespace, WORKLOAD_UID=uid)
    result(f"pod-init/{namespace}/{uid}")
    assert '"action":"none"' in run("query", NAMESPACE=namespace, WORKLOAD_UID=uid)

    heard = []
    with listener(lambda _, body: heard.append(body["message"]) or 200) as url:
        put_secret(lab, "runbook-hook", {"url": url})
        hook = {"secret": "runbook-hook", "key": "url"}
        lab.set_policy(budget={"maxUnavailable": 2}, notify={"webhooks": [hook]})
        run("--type Notification")
        lab.wait_for(lambda: "This is a test." in heard, "the webhook")

    lab.pod("bare", node=N0)
    for verb in ("cancel", "terminate"):
        sre.start_workflow("NodeMaintenance", verb, {"node": N0, "action": "drain"})
        sre.until_state(N0, "draining")
        run(verb, WORKFLOW=verb)
        sre.until_unclaimed()
        assert sre.cordoned() == [N1]
    assert left == []
