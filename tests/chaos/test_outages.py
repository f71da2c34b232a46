"""The rollout finishes, with one reboot a node, whatever happens to what it depends on."""

import json
import os
import random
import signal
import time

import pytest

from tests.chaos.proxy import Proxy
from tests.harness.fixture import LabFixture
from tests.harness.sre import NEW, Sre

pytestmark = pytest.mark.lab(nodes=6, worker=False)
long = pytest.mark.long

# An outage must not be mistaken for a slow node.
PATIENT = {
    "budget": {"maxUnavailable": 3},
    "drain": {"timeout": "5m"},
    "driver": {"installTimeout": "5m"},
    "host": {"startTimeout": "5m"},
    "reboot": {"timeout": "5m"},
    "validation": {"timeout": "5m"},
}


def start_busy(lab, sre):
    lab.set_policy(**PATIENT)
    lab.deployment("web", 4, gpus=4)
    lab.pdb("web", max_unavailable=1)
    sre.start()
    lab.wait_for(sre.cordoned, "the rollout to begin")


def assert_upgraded_once(lab, sre):
    assert sre.result(timeout=220)["reason"] == "6 done"
    assert (sre.drivers(), sre.cordoned()) == ([NEW] * 6, [])
    assert [sre.boots(node["metadata"]["name"]) for node in lab.nodes()] == [1] * 6


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("workers", "seed"),
    [(3, 0), *(pytest.param(workers, seed, marks=long) for workers in (1, 3) for seed in (1, 2, 3))],
)
def test_workers_are_killed_at_random_moments(lab, sre, workers, seed):
    names, chance = [f"worker-{number}" for number in range(workers)], random.Random(seed)
    for name in names:
        lab.start_worker(name)
    start_busy(lab, sre)
    for _ in range(6 if seed else 2):
        time.sleep(chance.uniform(0, 4))
        victim = chance.choice(names)
        lab.kill_worker(victim)
        lab.start_worker(victim)
    assert_upgraded_once(lab, sre)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=long) for seed in (1, 2, 3))])
def test_the_api_server_throttles_fails_loses_replies_and_expires_tokens(lab, sre, tmp_path, seed):
    with Proxy(lab, tmp_path, seed) as proxy:
        lab.start_worker(environment={"KUBECONFIG": str(proxy.kubeconfig)})
        proxy.failure_rate = 0.15
        start_busy(lab, sre)
        proxy.rotate_token()
        lab.wait_for(lambda: NEW in sre.drivers(), "the first node")
        proxy.break_watches("gone")
        assert_upgraded_once(lab, sre)
        assert proxy.injected.keys() == {401, 429, 500, 504, "lost", "gone"}
        lab.kill_worker()


@long
def test_watches_die_silently(lab, sre, tmp_path):
    with Proxy(lab, tmp_path) as proxy:
        lab.start_worker(environment={"KUBECONFIG": str(proxy.kubeconfig)})
        start_busy(lab, sre)
        proxy.break_watches("silent")
        assert_upgraded_once(lab, sre)
        assert proxy.injected["silent"]
        lab.kill_worker()


@long
def test_the_worker_exits_when_its_token_stays_refused(lab, tmp_path):
    with Proxy(lab, tmp_path) as proxy:
        lab.start_worker(environment={"KUBECONFIG": str(proxy.kubeconfig)})
        proxy.rotate_token(tell=False)
        lab.wait_for(lambda: not lab.workers(), "the worker to exit", timeout=200)
    assert "refused our credentials" in lab.worker_log()


@long
@pytest.mark.timeout(400)
def test_temporal_and_the_api_server_restart_in_mid_rollout(tmp_path):
    with LabFixture.start(tmp_path, nodes=6, temporal_on_disk=True) as lab:
        sre = Sre(lab)
        lab.create_namespace(lab.namespace)
        start_busy(lab, sre)
        lab.stop_temporal()
        # Long enough for the sweeper to ask about each claim's owner, and get no answer.
        claims = lab.ledger()["claims"]
        time.sleep(8)
        assert claims.keys() <= lab.ledger()["claims"].keys() | {
            node["metadata"]["name"]
            for node in lab.nodes()
            if "upgraded" in sre.note(node["metadata"]["name"], "history")
        }
        lab.start_temporal()
        lab.wait_for(lambda: NEW in sre.drivers(), "the first node")
        lab.restart_api_server()
        assert_upgraded_once(lab, sre)
        lab.finish()


@long
def test_a_release_that_takes_long_goes_on_as_an_ordinary_activity(lab, sre):
    lab.start_worker()
    lab.deployment("stubborn", node="gpu-0000", annotations={"lab/will-not-stop": "true"})
    sre.start_workflow("NodeUpgrade", "slow", {"node": "gpu-0000", "version": NEW})
    sre.until_reason("gpu-0000", "to stop")

    def is_scheduled():
        events = json.loads(lab.temporal("workflow", "show", "-w", "slow", "-o", "json").stdout)["events"]
        scheduled = (event.get("activityTaskScheduledEventAttributes") for event in events)
        return any(each and each["activityType"]["name"] == "release" for each in scheduled)

    logged = len(lab.worker_log())
    os.kill(lab.processes.pid("kube-apiserver"), signal.SIGSTOP)
    try:
        lab.temporal("workflow", "cancel", "-w", "slow")
        lab.wait_for(is_scheduled, "the release to be scheduled")
    finally:
        os.kill(lab.processes.pid("kube-apiserver"), signal.SIGCONT)
    sre.until_unclaimed()
    assert sre.cordoned() == []
    assert "Traceback" not in lab.worker_log()[logged:]
