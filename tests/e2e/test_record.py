"""The record of each time out of service, and the reports that are made from it."""

import csv
import io
import json
from datetime import datetime

import pytest

from lab import cluster, crds, names
from tests.harness.sre import KERNEL, NEW, OLD

N0, N1, N2 = (f"gpu-{index:04d}" for index in range(3))


def operations(lab, count, *, finished=True):
    """Waits until there are that many, oldest first."""

    def found():
        specs = [each["spec"] for each in lab.api.items(names.OPERATIONS)]
        settled = not finished or all("finishedAt" in each for each in specs)
        return len(specs) == count and settled and sorted(specs, key=lambda each: each["startedAt"])

    return lab.wait_for(found, f"{count} NodeOperations")


def states(operation):
    return [" ".join(filter(None, [step["state"], step.get("of")])) for step in operation["steps"]]


def seconds(operation):
    began, ended = (datetime.fromisoformat(operation[key]) for key in ("startedAt", "finishedAt"))
    return (ended - began).total_seconds()


def whoami(lab):
    return json.loads(lab.kubectl("auth", "whoami", "-o", "json").stdout)["status"]["userInfo"]["username"]


@pytest.mark.lab(nodes=3)
def test_an_upgrade_is_recorded_with_its_jobs_and_outlives_a_node(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"}, scheduling={"ownerLabels": ["team"]})
    lab.job("train", 2, gpus=8, labels={"team": "vision"})
    busy = sorted(pod["spec"]["nodeName"] for pod in lab.pods())
    sre.start("--wait", "--reason", "CHG-7: the quarter's driver", steps=[KERNEL])

    recorded = operations(lab, 3)
    assert sorted(each["node"] for each in recorded) == [N0, N1, N2]
    for each in recorded:
        assert (each["cause"], each["rollout"], each["outcome"], each["gpus"]) == (
            "upgrade",
            "q1",
            "upgraded",
            8,
        )
        assert (each["before"]["driver"], each["after"]) == (
            OLD,
            {"driver": NEW, "kernel": KERNEL["version"]},
        )
        assert [(one["by"], one["reason"]) for one in each["commands"]] == [
            (whoami(lab), "CHG-7: the quarter's driver")
        ]
        assert states(each)[0] == "draining" and states(each)[-2:] == ["rebooting", "validating"]
        assert {f"installing driver {NEW}", f"installing kernel {KERNEL['version']}"} < {*states(each)}
        assert ("jobs" in each) <= (each["node"] in busy)
    lab.wait_for(lambda: not any(sre.note(name, "journal") for name in (N0, N1, N2)), "the journals to empty")

    lab.delete_node(busy[0])
    report = sre.json("upgrade", "report", "q1")
    [job] = report["jobsHit"]
    assert (job["job"], job["owner"], job["nodes"], job["pods"], job["gpus"]) == (
        "work/train",
        "vision",
        busy,
        2,
        16,
    )
    assert (report["counts"], report["warnings"]) == ({"upgraded": 3}, [])
    assert {each["versionAfter"] for each in report["nodes"]} == {f"kernel={KERNEL['version']},driver={NEW}"}
    assert (report["planned"]["nodes"], report["planned"]["jobs"], report["deadlineMissed"]) == (3, 1, False)
    text = sre("upgrade", "report", "q1").stdout
    assert "work/train" in text and "PLANNED" in text and "CHG-7" in text
    assert "upgrade q1" in sre("node", "history", busy[0]).stdout

    fleet = sre.json("fleet", "report")
    assert fleet["gpuHoursLost"] == pytest.approx(
        sum(8 * seconds(each) / 3600 for each in recorded), abs=1e-4
    )
    assert 0 < fleet["availability"] < 1 and (fleet["nodes"], fleet["jobsHit"]) == (2, 1)


@pytest.mark.lab(nodes=2)
def test_a_quarantine_and_its_release_are_one_operation_and_one_repair(lab, sre, tmp_path):
    lab.set_policy(remediation={"rules": {"Xid79": {"action": "manual"}}})
    lab.deployment("serve", node=N0)
    lab.inject(N0, "gpu-off-bus")
    sre.until_state(N0, "quarantined")
    [parked] = operations(lab, 1, finished=False)
    assert (parked["cause"], parked["outcome"], "finishedAt" in parked) == ("repair", "quarantined", False)
    during = sre.json("fleet", "report")
    assert (during["meanTimeToRepairSeconds"], during["openRepairs"], during["faults"]["Xid79"]) == (
        None,
        1,
        1,
    )

    sre("node", "ack", N0, "--ticket", "=RMA-4411")
    sre("node", "reboot", N0, "--wait", "--reason", "new board")
    sre("node", "release", N0, "--wait", "--reason", "tested", exits=None)
    sre.until_state(N0, None)

    [whole] = operations(lab, 1)
    assert (whole["outcome"], whole["ending"], whole["gpus"]) == ("quarantined", "returned", 8)
    assert [(each["command"], each["reason"]) for each in whole["commands"]][:2] == [
        ("ack", "=RMA-4411"),
        ("reboot", "new board"),
    ]
    latest = [each["command"] for each in sre.json("status")["commands"]]
    assert latest == [f"node {command} {N0}" for command in ("release", "reboot", "ack")]
    assert states(whole)[0] == "faulty" and "quarantined" in states(whole)
    assert [each["job"] for each in whole["jobs"]] == ["work/serve"]
    assert "Xid79" in whole["culprits"][0]["faults"] and whole["culprits"][0]["gpu"]["pci"]
    after = sre.json("fleet", "report", "--since", "1h", "--html", tmp_path / "fleet.html")
    assert after["meanTimeToRepairSeconds"] == pytest.approx(seconds(whole), abs=0.01)
    assert [*after["gpuHoursLostByCause"]] == ["repair"] and after["pools"]["gpu"]["repairs"] == 1
    assert "Xid79" in (tmp_path / "fleet.html").read_text() and "Xid79" in sre("fleet", "report").stdout
    rows = list(csv.DictReader(io.StringIO(sre("fleet", "report", "-o", "csv").stdout)))
    assert [each["value"] for each in rows if each["of"] == "Xid79"] == ["1", "1"]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_job_that_a_pdb_kept_was_not_hit(lab, sre):
    lab.set_policy(drain={"timeout": "3s"})
    lab.deployment("db", node=N0)
    lab.pod("db-standby", labels={"app": "db"}, gpus=99, wait=False)
    lab.pdb("db", min_available=1)
    lab.deployment("web", node=N0)
    sre("node", "reboot", N0, "--wait", exits=1)
    [operation] = operations(lab, 1)
    assert (operation["cause"], operation["outcome"]) == ("reboot", "given-back")
    assert [each["job"] for each in operation["jobs"]] == ["work/web"]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_record_that_cannot_be_written_holds_no_node_and_is_written_later(lab, sre):
    lab.deployment("web", node=N0)
    crds.remove(lab.api, *crds.ENGINE_KINDS)
    try:
        sre.start("--wait")
        assert sre.cordoned() == []
        report = sre.json("upgrade", "report")
        assert [each["job"] for each in report["jobsHit"]] == ["work/web"]
        assert "NodeOperation is not installed" in report["warnings"][0]
        assert "record" in [
            each["name"] for each in sre.json("doctor", exits=None)["checks"] if each["status"] == "warn"
        ]
        lab.kill_worker()
    finally:
        cluster.install_engine_kinds(lab.api)
    lab.start_worker()
    lab.start_worker("worker-2")
    assert [each["outcome"] for each in operations(lab, 2)] == ["upgraded"] * 2


@pytest.mark.long
@pytest.mark.lab(nodes=3)
def test_an_operation_ends_with_its_node_or_with_a_lifted_cordon(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"})
    for name in (N0, N1, N2):
        sre("node", "hold", name, "--wait", "--reason", "cabling")
    operations(lab, 3, finished=False)
    lab.delete_node(N0)
    lab.cordon(N1, False)
    lab.wait_for(
        lambda: len(lab.api.items(names.OPERATIONS, labelSelector="gpurefit/finished")) == 2, "two ends"
    )
    lab.kill_worker()
    lab.delete_node(N2)
    lab.start_worker()
    ends = {each["node"]: (each["cause"], each["outcome"], each["ending"]) for each in operations(lab, 3)}
    assert ends == {
        N0: ("hold", "held", "deleted"),
        N1: ("hold", "held", "returned"),
        N2: ("hold", "held", "deleted"),
    }


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_the_record_is_pruned_by_count_and_by_age_but_keeps_what_is_unfinished(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"})
    sre("node", "hold", N1, "--wait")
    sre("node", "reboot", N0, "--wait", "--reason", "first")
    sre("node", "reboot", N0, "--wait", "--reason", "second")
    sre.roll_out("--wait", action="test", benchmarks=["gemm"], nodes=[N0])
    assert operations(lab, 4, finished=False)[-1]["benchmarks"][0]["after"]

    lab.set_policy(record={"maxCount": 3})
    assert [each["cause"] for each in operations(lab, 3, finished=False)] == ["hold", "reboot", "reboot"]
    lab.set_policy(record={"maxCount": 2})
    assert operations(lab, 2, finished=False)[1]["commands"][0]["reason"] == "second"
    lab.set_policy(record={"maxAge": "1s"})
    assert [each["node"] for each in operations(lab, 1, finished=False)] == [N1]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_every_command_to_a_rollout_is_signed_also_after_its_end(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "3"})
    sre.start("--reason", "one", maxUnavailable=1, first=[N0], deadline="1s")
    sre.until_state(N0, "installing")
    sre("rollout", "pause", "--wait", "--reason", "two")
    assert sre.status()["reason"].startswith(f"paused by a person ({whoami(lab)}): two")
    lab.temporal(
        "workflow", "signal", "-w", "upgrade/q1", "--name", "resume", "--input", "[1]", "--input", "2"
    )
    sre.result()
    assert sre.json("rollout", "report")["deadlineMissed"] and "missed by" in sre("rollout", "report").stdout
    sre("rollout", "rollback", "--wait", "--reason", "three")

    given = [
        (each["command"], each["by"], each["reason"]) for each in sre.json("rollout", "report")["commands"]
    ]
    me = whoami(lab)
    assert given == [
        ("start", me, "one"),
        ("pause", me, "two"),
        ("resume", "", ""),
        ("rollback", me, "three"),
    ]
    recorded = [(each["cause"], each["commands"][0]["reason"]) for each in operations(lab, 4)]
    assert recorded == [("upgrade", "one")] * 2 + [("rollback", "three")] * 2


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_an_approval_and_a_hold_of_a_node_that_is_out_are_signed(lab, sre):
    lab.set_policy(remediation={"rules": {"Xid79": {"action": "reboot", "approval": True}}})
    lab.inject(N0, "gpu-off-bus")
    sre.until_state(N0, "awaiting-approval")
    sre("node", "approve", N0, "--wait", "--reason", "go ahead")
    sre("node", "hold", N1, "--wait", "--reason", "fans")
    sre("node", "hold", N1, "--wait", "--reason", "and cables")
    sre("node", "release", N1, "--wait")
    said = [[(one["command"], one.get("reason")) for one in each["commands"]] for each in operations(lab, 2)]
    assert said == [[("approve", "go ahead")], [("hold", "fans"), ("hold", "and cables"), ("release", None)]]


@pytest.mark.long
@pytest.mark.lab(nodes=13)
def test_the_report_gives_the_reason_of_more_nodes_than_the_ledger_lists(lab, sre):
    lab.set_policy(upgrade={"waitForBlocked": "1s"})
    for index in range(12):
        lab.pod(f"notebook-{index}", node=f"gpu-{index:04d}")
    sre.start("--wait", exits=1)
    lab.api.delete("/api/v1/namespaces/work/pods", gracePeriodSeconds="0")
    for index, node in enumerate(sre.json("rollout", "report")["nodes"][:12]):
        assert node["outcome"] == "blocked" and f"work/notebook-{index} " in node["reason"]
    sre("rollout", "forget", "q1")
    kept = lambda: lab.api.items("/api/v1/configmaps", labelSelector="gpurefit/left-out")  # noqa: E731
    lab.wait_for(lambda: not kept(), "its reasons to go with it")


@pytest.mark.lab(nodes=1, worker=False)
def test_status_says_who_stopped_the_engine_and_why(lab, sre):
    sre("stop", "--reason", "power work")
    sre("go", "--reason", "done")
    given = [(each["command"], each["by"], each["reason"]) for each in sre.json("status")["commands"]]
    assert given == [("go", whoami(lab), "done"), ("stop", whoami(lab), "power work")]
    assert "power work" in sre("status").stdout


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_node_that_an_upgrade_broke_keeps_it_incomplete_though_it_has_a_ticket(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2}, upgrade={"onFailure": "quarantine", "waitForBlocked": "1s"})
    lab.inject(N1, "wrong-version")
    sre.start("--wait", exits=1)
    assert "in place of TICKET" in sre("node", "ack", N1, "--ticket", "TICKET", exits=2).stderr
    sre("node", "ack", N1, "--ticket", "RMA-1")
    assert "incomplete" in sre("rollout", "retry", "--wait", exits=1).stderr
    broken = sre.json("rollout", "report")["nodes"][1]
    assert broken["outcome"] == "blocked" and "RMA-1" in broken["reason"] and broken["parked"]
    assert "in work)" in sre("rollout", "report").stdout


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_an_invalid_policy_does_not_make_a_running_rollout_look_paused(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "60"})
    sre.start(maxUnavailable=1, first=[N0])
    sre.until_state(N0, "installing")
    cluster.write_policy(lab.api, "mode: sometimes")
    assert [sre.status()["phase"], sre.json("status")["rollouts"][0]["phase"]] == ["running"] * 2
    assert "observe" not in sre("status").stdout.replace("'observe'", "")
