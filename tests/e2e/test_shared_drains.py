"""Rollouts and repairs that are due on one node take it out of service once."""

import pytest

from tests.harness.sre import FIRMWARE, KERNEL, NEW

N0, N1, N2 = NODES = ["gpu-0000", "gpu-0001", "gpu-0002"]

pytestmark = pytest.mark.lab(nodes=1)


def held_in_its_install(lab, sre, **spec):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.roll_out(first=[N0], **spec)
    sre.until_state(N0, "installing")
    return lambda: lab.annotate(N0, {"lab/install-seconds": None})


@pytest.mark.lab(nodes=3)
def test_three_rollouts_share_each_drain_and_each_keeps_its_own_way_back(lab, sre):
    let_go = held_in_its_install(lab, sre, version=NEW)
    assert (
        "belongs to upgrade q1"
        in sre.roll_out(name="rival", version="590.44.01", steps=[KERNEL], exits=2).stderr
    )
    sre.roll_out(name="kernel", steps=[KERNEL])
    sre.roll_out(name="firmware", steps=[FIRMWARE])
    let_go()
    assert [sre.result(name)["counts"]["done"] for name in ("q1", "kernel", "firmware")] == [3, 3, 3]
    assert ([sre.times_out_of_service(node) for node in NODES], sre.cordoned()) == ([1, 1, 1], [])
    sre("rollout", "rollback", "kernel", "--wait")
    assert (sre.versions("kernel"), sre.drivers()) == (["6.8.0-45"] * 3, [NEW] * 3)


def test_a_repair_passes_its_node_on_however_long_it_takes(lab, sre):
    lab.set_policy(upgrade={"waitForSkipped": "1s"})
    lab.annotate(N0, {"lab/reboot-seconds": "5"})
    lab.inject(N0, "gpu-off-bus")
    sre.until_state(N0, "rebooting")
    lab.annotate(N0, {"lab/reboot-seconds": None})
    sre.roll_out("--wait", "--strict", version=NEW)
    assert (sre.drivers(), sre.times_out_of_service(N0)) == ([NEW], 1)


def test_a_rolling_reboot_returns_the_node_that_another_has_just_rebooted(lab, sre):
    let_go = held_in_its_install(lab, sre, version=NEW)
    sre.roll_out(name="reboot", action="reboot")
    let_go()
    assert (sre.result("reboot")["counts"]["done"], sre.boots(N0)) == (1, 1)
    sre.until_state(N0, None)
    assert "gpurefit/opt-outs" not in lab.node(N0)["metadata"]["annotations"] and sre.cordoned() == []


def test_a_paused_rollout_keeps_no_node_and_a_terminated_one_loses_it(lab, sre):
    let_go = held_in_its_install(lab, sre, version=NEW)
    sre.roll_out(name="paused", steps=[FIRMWARE])
    sre("rollout", "pause", "paused")
    lab.set_policy(sweepInterval="1h")
    sre.roll_out(name="lost", steps=[KERNEL])
    lab.temporal("workflow", "terminate", "-w", "upgrade/lost")
    let_go()
    sre.until_state(N0, "kept")
    assert sre.note(N0, "kept-for") == "lost"
    lab.set_policy()
    sre.until_state(N0, None)
    assert sre.cordoned() == []
