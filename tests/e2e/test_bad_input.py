"""One line that names the cause, exit code 2, and nothing touched."""

import json

import pytest

from lab.api import ENGINE_CONFIG_MAPS
from tests.harness.sre import NEW

pytestmark = pytest.mark.lab(nodes=1)

BAD_SPECS = [
    ({"nodeSelecter": {}}, "nodeSelecter: unknown key; did you mean nodeSelector?"),
    ({"nodeSelector": {"pool": "none"}}, "nodeSelector: pool=none matches none of the 1 GPU nodes"),
    ({"deadline": "soon"}, "deadline: 'soon' is not a duration"),
    ({"version": "590.1"}, "version: 590.1 is not in the policy's driver.allowedVersions"),
]


def test_the_command_line_and_temporal_refuse_a_bad_spec_in_the_same_words(lab, sre):
    lab.set_policy(driver={"allowedVersions": ["580.*"]})
    for fields, message in BAD_SPECS:
        (line,) = sre.start(exits=2, **fields).stderr.splitlines()
        assert message in line
        spec = {"name": "q1", "version": NEW} | fields
        done = sre.start_workflow("DriverUpgrade", "upgrade/q1", spec, wait=True)
        failure = json.loads(done.stdout)["closeEvent"]["workflowExecutionFailedEventAttributes"]["failure"]
        assert line.endswith(failure["message"])
    assert sre.writes() == []


def test_no_input_hangs_a_workflow(lab, sre):
    where = ["workflow", "execute", "--task-queue", "gpurefit", "-w", "bad", "--type"]
    for kind, inputs, message in [
        ("DriverUpgrade", [], "expected one JSON object as input, not 0"),
        ("DriverUpgrade", ["-i", "{}", "-i", "{}"], "not 2"),
        ("DriverUpgrade", ["-i", '{"name": "q1", "version": "1"}'], "the workflow ID must be upgrade/q1"),
        ("NodeUpgrade", ["-i", "[1]"], "not list"),
        ("NodeUpgrade", ["-i", '{"node": "gpu-0000", "version": "1; reboot"}'], "not a driver version"),
        ("NodeMaintenance", ["-i", '{"node": "nope", "action": "drain"}'], "nope does not exist"),
    ]:
        assert message in lab.temporal(*where, kind, *inputs, check=False, timeout=30).stdout
    assert sre.writes() == []


def test_names_that_do_not_exist_and_servers_that_do_not_answer(lab, sre):
    assert "there is no upgrade 'q9'" in sre("upgrade", "pause", "q9", exits=2).stderr
    assert "nope does not exist" in sre("node", "drain", "nope", exits=2).stderr
    assert "no cluster" in sre("status", "--context", "other", exits=2).stderr
    away = {"TEMPORAL_ADDRESS": "127.0.0.1:1"}
    assert "no Temporal at 127.0.0.1:1" in sre("node", "hold", "gpu-0000", env=away, exits=2).stderr
    assert sre.json("status", env=away)["nodes"] == 1


def test_a_running_upgrade_keeps_its_name_and_its_nodes(lab, sre):
    lab.annotate("gpu-0000", {"lab/install-seconds": "600"})
    sre.start()
    assert "already running" in sre.start().stdout
    assert "with another spec" in sre.start(version="590.1", exits=2).stderr
    assert "belongs to upgrade q1" in sre.start(name="q2", exits=2).stderr


def test_observe_mode_refuses_and_says_how_to_enable(lab, sre):
    assert "lifts none of" in sre("policy", "apply", "-f", "-", input="mode: observe").stderr
    assert "mode: enforce" in sre.start(exits=1).stderr
    request = {"node": "gpu-0000", "action": "reboot"}
    assert "mode: enforce" in sre.start_workflow("NodeMaintenance", "m", request, wait=True).stdout
    written = [each for each in sre.writes() if each["objectRef"]["resource"] != "selfsubjectreviews"]
    assert [each["userAgent"].partition(" ")[2] for each in written] == ["(policy apply)"]


def test_an_invalid_policy_edit_leaves_the_last_good_one_in_force(lab, sre):
    sre("node", "hold", "gpu-0000", "--wait")
    lab.api.patch(
        f"{ENGINE_CONFIG_MAPS}/gpurefit-policy", {"data": {"policy.yaml": "mode: enforce\nbudgit: 3"}}
    )
    assert "did you mean budget?" in sre.json("status")["policyError"]
    assert "did you mean budget?" in sre("node", "release", "gpu-0000", "--wait").stderr
    assert sre.cordoned() == []
