"""What was true a moment ago starts no disruption."""

import time

import pytest

from lab.api import PODS
from lab.objects import is_ready
from tests.chaos.proxy import Proxy
from tests.harness.detector import xid

N0, N1, N2 = (f"gpu-000{number}" for number in range(3))
pytestmark = pytest.mark.long


@pytest.mark.lab(nodes=3, worker=False)
def test_nothing_starts_while_one_watch_is_broken(lab, sre, tmp_path):
    lab.set_policy(budget={"maxUnavailable": 3})
    with Proxy(lab, tmp_path) as proxy:
        lab.start_worker(environment={"KUBECONFIG": str(proxy.kubeconfig)})
        lab.wait_for(lambda: proxy.watches("pods"), "the watch")
        proxy.holds = lambda method, path, body: path == PODS
        proxy.break_watches("gone")
        lab.wait_for(lambda: f"watch of {PODS} failed" in lab.worker_log(), "the worker to notice")

        xid(lab, N0, 79)
        sre.start_workflow("NodeMaintenance", "reboot", {"node": N1, "action": "reboot"})
        sre.start_workflow("DriverUpgrade", "upgrade/q1", {"name": "q1", "version": lab.new})
        lab.wait_for(lambda: sre.query("reboot")["step"] == "claim", "the reboot to ask for its claim")
        lab.wait_for(lambda: lab.ledger()["upgrades"], "the upgrade to be entered")
        time.sleep(3)
        assert (lab.ledger()["claims"], [lab.states(node) for node in (N0, N1, N2)]) == ({}, [[None]] * 3)

        proxy.holds = lambda *_: False
        assert sre.result()["reason"] == "3 done"
        lab.wait_for(lambda: "rebooted" in sre.note(N1, "history"), "the reboot")
        assert "repaired" in sre.note(N0, "history")
        sre.until_unclaimed()
        lab.kill_worker()


@pytest.mark.lab(nodes=2)
def test_a_node_that_is_down_but_still_shows_ready_keeps_its_place(lab, sre):
    lab.annotate(N0, {"lab/reboot-seconds": "600", "lab/ready-lingers-seconds": "600"})
    sre.start(first=[N0])
    lab.wait_for(lambda: "reboot" in lab.journal_events(N0), "the reboot")
    time.sleep(3)
    assert is_ready(lab.node(N0))
    assert (sre.state(N0), list(lab.ledger()["claims"]), lab.states(N1)) == ("rebooting", [N0], [None])
