"""Canary, pause, abort, retry, rollback, and the stop switch."""

import signal
import time

import pytest

from tests.harness.backends import barriers, on_host_and_long_on_operators
from tests.harness.sre import NEW, OLD

N0, N1, N2, N3 = (f"gpu-000{number}" for number in range(4))


@on_host_and_long_on_operators
def test_the_canary_soaks_until_it_is_promoted(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 3})
    sre.start(canary={"nodes": 1, "soak": "1h"})
    lab.wait_for(lambda: sre.query("upgrade/q1")["phase"] == "soaking", "the soak")
    assert sre.drivers().count(lab.new) == 1
    assert "will wait for no canary" in sre("upgrade", "promote", "q1", "--wait").stderr
    assert sre.drivers() == [lab.new] * 4


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_a_canary_that_sickens_in_its_soak_pauses_the_rollout(lab, sre):
    lab.set_policy(remediation={"mode": "observe"})
    sre.start(canary={"soak": "1h"})
    lab.wait_for(lambda: sre.note(N0, "history"), "the canary")
    lab.inject(N0, "dead-kubelet")
    assert sre.until_paused() == f"canary {N0} became NotReady during its soak"


@pytest.mark.lab(nodes=2)
def test_a_failed_canary_pauses_and_retry_takes_it_again(lab, sre):
    lab.inject(N0, "wrong-version")
    done = sre.start("--wait", canary={"nodes": 1, "soak": "1s"}, exits=1)
    assert "the canary failed" in done.stderr and f"not {NEW}" in done.stderr
    assert (sre.drivers(), sre.cordoned()) == ([OLD, OLD], [])
    sre("upgrade", "retry", "q1", "--wait")
    assert sre.drivers() == [NEW, NEW]


@on_host_and_long_on_operators
def test_the_failure_budget_pauses_and_resume_accepts_the_failures(lab, sre):
    lab.set_policy(
        budget={"maxUnavailable": 3, "maxParallel": 1}, upgrade={"maxFailures": 1, "onFailure": "quarantine"}
    )
    for node in (N0, N1):
        lab.inject(node, "failed-install")
    sre.start()
    assert "2 failed, and the failure budget is 1" in sre.until_paused()
    assert sre.drivers()[2:] == [lab.old] * 2
    done = sre("upgrade", "resume", "--wait", exits=1)
    assert "2 done, 2 failed" in done.stderr


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_quarantines_that_fill_the_budget_pause_the_upgrade(lab, sre):
    lab.set_policy(upgrade={"onFailure": "quarantine"})
    lab.inject(N0, "wrong-version")
    sre.start()
    assert f"quarantined nodes fill the budget ({N0})" in sre.until_paused()
    sre("upgrade", "retry", "--wait")
    assert (sre.drivers(), sre.cordoned()) == ([lab.new, lab.new], [])


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_pause_lets_the_node_in_progress_finish_and_starts_no_other(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "3"})
    sre.start()
    sre.until_state(N0, "installing")
    lab.temporal("workflow", "signal", "-w", "upgrade/q1", "--name", "pause", "--input", "{}")
    assert sre.until_paused() == "paused by a person"
    assert sre.drivers() == [lab.new, lab.old]
    sre("upgrade", "resume", "q1", "--wait")
    assert sre.drivers() == [lab.new, lab.new]


@pytest.mark.lab(nodes=2)
def test_a_command_that_judges_no_node_does_not_wait_for_a_list_of_the_fleet(lab, sre):
    lab.annotate(N1, {"lab/install-seconds": "6"})
    sre.start(canary={"nodes": 1, "soak": "1h"})
    for order in ("pause", "resume", "promote", "abort"):
        assert f"Sent {order}" in sre("upgrade", order, "q1").stdout
        its_own = [each for each in lab.engine_requests() if each["userAgent"].endswith(f"{order})")]
        assert {each["objectRef"]["resource"] for each in its_own} == {"configmaps", "selfsubjectreviews"}


@pytest.mark.parametrize("how", ["abort", "cancel"])
@on_host_and_long_on_operators
def test_abort_returns_untouched_nodes_and_quarantines_half_changed_ones(lab, sre, how):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.annotate(N0, {"lab/install-seconds": "6"})
    lab.deployment("stubborn", node=N1, annotations={"lab/will-not-stop": "true"})
    sre.start(first=[N0, N1])
    sre.until_state(N0, "installing")
    sre.until_state(N1, "draining")
    if how == "abort":
        sre("upgrade", "abort", "q1")
    else:
        lab.temporal("workflow", "cancel", "-w", "upgrade/q1")
    assert sre.result()["phase"] == "aborted"
    assert (sre.cordoned(), sre.state(N0), sre.state(N1)) == ([N0], "quarantined", None)
    assert "aborted" in sre.note(N0, "reason")
    assert sre.boots(N0) == 0
    lab.wait_for(lambda: not barriers(lab), "the operands to be let back")


@pytest.mark.lab(nodes=2)
def test_rollback_after_the_end_gives_each_node_the_version_it_had(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 4}, driver={"allowedVersions": ["580.*"]})
    lab.add_node("older", driver="550.54.15")
    lab.add_node("was-new", driver=NEW)
    sre.start("--wait")
    sre("upgrade", "rollback", "q1", "--wait")
    assert sre.status()["phase"] == "rolled-back"
    assert sre.drivers() == [OLD, OLD, "550.54.15", NEW]
    assert sre.boots("was-new") == 0


@pytest.mark.lab(nodes=2)
@on_host_and_long_on_operators
def test_stop_freezes_a_node_past_its_deadline_and_go_thaws_it(lab, sre):
    lab.set_policy(reboot={"timeout": "8s"})
    lab.annotate(N0, {"lab/install-seconds": "2"})
    sre.start()
    sre.until_state(N0, "installing")
    sre("stop", "--reason", "incident 7", env={"TEMPORAL_ADDRESS": "127.0.0.1:1"})
    lab.wait_for(lambda: sre.query(f"upgrade/q1/{N0}")["step"] == "stopped", "the node's workflow to stop")
    time.sleep(8)
    assert (sre.boots(N0), sre.state(N0), sre.cordoned()) == (0, "installing", [N0])
    assert sre.json("status")["stopped"] == "incident 7"
    assert "incident 7" in sre.status()["reason"]
    sre("go")
    assert sre.result()["phase"] == "completed"


@pytest.mark.lab(nodes=2)
def test_resume_warns_only_while_the_engine_is_stopped(lab, sre):
    sre.start(canary={"nodes": 1, "soak": "1h"})
    lab.wait_for(lambda: sre.query("upgrade/q1")["phase"] == "soaking", "the soak")
    sre("upgrade", "pause", "q1")
    assert "warning" not in sre("upgrade", "resume", "q1").stderr
    sre("upgrade", "pause", "q1")
    sre("stop", "--reason", "incident 7")
    warned = sre("upgrade", "resume", "q1").stderr
    assert "warning: no node starts yet: the engine is stopped (incident 7)" in warned


@pytest.mark.lab(nodes=1)
def test_ctrl_c_detaches_and_says_so(lab, sre, tmp_path):
    (tmp_path / "spec.yaml").write_text(f"name: q1\nversion: {NEW}\n")
    lab.annotate(N0, {"lab/install-seconds": "3"})
    process = lab.gpurefit_in_background("upgrade", "start", "-f", tmp_path / "spec.yaml", "--wait")
    next(line for line in process.stdout if "installing" in line)
    process.send_signal(signal.SIGINT)
    assert "Detached; the upgrade goes on" in process.stdout.read()
    assert process.wait() == 0
    assert sre.result()["phase"] == "completed"
