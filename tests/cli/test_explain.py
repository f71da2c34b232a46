"""`node explain` on snapshots."""

import json
from pathlib import Path

import pytest

from tests.builders import NOW, node, rfc3339
from tests.harness.sre import run_cli

SNAPSHOT = Path(__file__).resolve().parents[2] / "examples" / "snapshot.json"


def explain(name, *options, snapshot=SNAPSHOT, now=None):
    return run_cli("node", "explain", name, "--snapshot", snapshot, "--now", now or rfc3339(NOW), *options)


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("gpu-0000", ["8 of 8 in use", "960 GPU-hours at risk", "research/pretrain coscheduling 4 stops"]),
        ("gpu-0009", ["A drain must wait", "with time research/eval-0 is marked do-not-disrupt"]),
        ("gpu-0012", ["A drain is blocked", "needs a person PodDisruptionBudget serving/ray-head"]),
        ("gpu-0022", ["Node gpu-0022: cordoned", "0 of 8 in use", "has nothing to evict"]),
    ],
)
def test_the_text_says_whether_a_drain_can_go_ahead_and_what_it_costs(name, phrases):
    done = explain(name)
    assert (done.returncode, done.stderr) == (0, "")
    assert [phrase for phrase in phrases if phrase not in " ".join(done.stdout.split())] == []


def test_now_decides_whether_a_protection_still_stands():
    before = json.loads(explain("gpu-0009", "-o", "json").stdout)
    after = json.loads(explain("gpu-0009", "-o", "json", now="2027-01-04T17:00:00+01:00").stdout)
    assert (before["gpuHolders"], before["faults"]) == (["research/eval-0"], [])
    assert (len(before["blockers"]), after["blockers"]) == (1, [])


def test_a_fault_is_shown_with_its_action(tmp_path):
    faulty = node("a")
    faulty["status"]["conditions"].append(
        {"type": "SysLogsXIDError", "status": "True", "message": "ErrorCode:79 GPU has fallen off the bus"}
    )
    (tmp_path / "cluster.json").write_text(json.dumps(faulty))
    (fault,) = json.loads(explain("a", "-o", "json", snapshot=tmp_path / "cluster.json").stdout)["faults"]
    assert fault["action"] != "none"
    assert f"  {fault['action']}  " in explain("a", snapshot=tmp_path / "cluster.json").stdout


def test_an_unknown_node_is_bad_input():
    done = explain("gpu-9999")
    assert (done.returncode, done.stderr) == (2, "error: there is no node named 'gpu-9999'\n")
