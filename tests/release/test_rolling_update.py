"""Release 0.1.0's worker hands over to today's, and runs beside it, as in a rolling update of gpurefit."""

import json
from itertools import pairwise

import pytest

from lab import names
from lab.api import pod_path
from tests.harness.outside import listener, put_secret
from tests.harness.sre import NEW, OLD
from tests.release.released import WORKER

pytestmark = pytest.mark.lab(nodes=3, worker=False)

NODES = ["gpu-0000", "gpu-0001", "gpu-0002"]
TEST = {"name": "test", "image": "lab.invalid/test"}


def stored(lab):
    """Each text that either release gave the ledger, and each node's history, oldest first."""
    answers = [each.get("responseObject") or {} for each in lab.engine_requests()]
    written = [each for each in answers if each.get("kind") in ("ConfigMap", "Node")]
    ledgers, histories = {}, {}
    for each in sorted(written, key=lambda each: int(each["metadata"]["resourceVersion"])):
        name = each["metadata"]["name"]
        if name == names.LEDGER:
            assert not each["data"].get("stop"), "a worker took the ledger for damaged"
            ledgers[each["data"]["ledger.json"]] = None
        elif each["kind"] == "Node":
            histories.setdefault(name, []).append(
                each["metadata"]["annotations"].get("gpurefit/history", "[]")
            )
    return list(ledgers), histories


def assert_nothing_was_erased(lab, released):
    """Every record outlived every later write, and 0.1.0 could have read each at any moment."""
    ledgers, histories = stored(lab)
    upgrades = [sorted(json.loads(text)["upgrades"]) for text in ledgers]
    assert upgrades[-1]
    assert all({*before} <= {*after} for before, after in pairwise(upgrades))
    tokens = {
        text: [each["token"] for each in json.loads(text)] for texts in histories.values() for text in texts
    }
    for texts in histories.values():
        for before, after in pairwise(map(tokens.get, texts)):
            assert after[: len(before)] == before
    assert released.read(ledgers, list(tokens)) == [upgrades, list(tokens.values())]


def outcomes(sre, node):
    return [each["outcome"] for each in json.loads(sre.note(node, "history"))]


def hold_in_its_drain(lab, node):
    """Returns a function that lets the drain end."""
    lab.deployment("slow", node=node)
    (pod,) = lab.pods(node=node)

    def hold(value=None):
        lab.api.patch(pod_path(pod), {"metadata": {"annotations": {names.WILL_NOT_STOP: value}}})

    hold("true")
    return hold


def test_a_rollout_that_its_worker_began_is_finished_by_todays(lab, sre, released):
    canary, draining, waiting = NODES
    released.start_worker()
    let_it_drain = hold_in_its_drain(lab, draining)
    spec = {"name": "q1", "version": NEW, "canary": {"nodes": 1}, "first": NODES}
    released.gpurefit("upgrade", "start", "-f", "-", input=json.dumps(spec))
    sre.until_state(draining, "draining")
    assert (outcomes(sre, canary), sre.state(waiting)) == (["upgraded"], None)

    lab.start_worker()
    released.stop_worker()
    let_it_drain()

    assert sre.result()["phase"] == "completed"
    assert (sre.drivers(), sre.cordoned()) == ([NEW] * 3, [])
    assert [(outcomes(sre, node), sre.boots(node)) for node in NODES] == [(["upgraded"], 1)] * 3
    assert_nothing_was_erased(lab, released)


@pytest.mark.long
@pytest.mark.parametrize("state", ["installing", "rebooting", "validating"])
def test_a_node_that_its_worker_left_in_mid_step_is_finished_and_rolled_back(lab, sre, released, state):
    node = NODES[0]
    lab.annotate(node, {"lab/install-seconds": "3", "lab/reboot-seconds": "3"})
    job = {
        "template": {"metadata": {"annotations": {names.RUN_SECONDS: "3"}}, "spec": {"containers": [TEST]}}
    }
    lab.set_policy(steps=None, benchmarks=None, validation={"job": job})
    released.start_worker()
    sre.start_on(node)
    sre.until_state(node, state)
    lab.kill_worker(WORKER)
    lab.start_worker()

    assert sre.result()["phase"] == "completed"
    assert (sre.drivers()[0], sre.boots(node)) == (NEW, 1)
    sre("upgrade", "rollback", "q1", "--wait")
    assert (sre.drivers(), sre.cordoned()) == ([OLD] * 3, [])
    assert_nothing_was_erased(lab, released)


@pytest.mark.timeout(400)
def test_both_workers_serve_pause_retry_and_rollback_without_erasing_a_record(lab, sre, released):
    canary, second, earlier = NODES
    lab.start_worker()
    sre.start_on(earlier, name="q0")
    released.start_worker()
    assert sre.result("q0")["phase"] == "completed"

    lab.inject(canary, "failed-install")
    let_it_drain = hold_in_its_drain(lab, second)
    sre.start(canary={"nodes": 1}, first=NODES)
    lab.wait_for(lambda: "q1" in lab.ledger()["upgrades"], "the upgrade to begin")
    sre.until_paused()
    sre("upgrade", "retry", "q1")
    sre.until_state(second, "draining")
    sre("upgrade", "pause", "q1")
    sre("upgrade", "resume", "q1")
    let_it_drain()
    assert sre.result()["phase"] == "completed"
    assert sre.drivers() == [NEW] * 3
    sre("upgrade", "rollback", "q1", "--wait")
    assert (sre.drivers(), sre.cordoned()) == ([OLD, OLD, NEW], [])
    assert all('"workflow_id": "upgrade/' in lab.worker_log(name) for name in ("worker", WORKER))

    # Left alone, it rewrites a ledger and a history that today's worker wrote.
    lab.kill_worker()
    released.gpurefit("node", "hold", earlier, "--wait")
    assert outcomes(sre, earlier) == ["upgraded", "held"]
    phases = {name: sre.status(name)["phase"] for name in ("q0", "q1")}
    assert phases == {"q0": "completed", "q1": "rolled-back"}
    assert_nothing_was_erased(lab, released)


def test_its_worker_keeps_the_record_of_a_drain_that_it_cannot_read(lab, sre, released):
    lab.set_policy(steps=None, benchmarks=None, budget={"maxUnavailable": 2})
    lab.start_worker()
    sre.roll_out("--wait", action="drain", nodes=NODES[:1])
    lab.kill_worker()
    released.start_worker()
    released.gpurefit("node", "reboot", NODES[1], "--wait")
    released.stop_worker()

    lab.start_worker()
    sre("rollout", "release", "q1", "--wait")
    assert (sre.cordoned(), outcomes(sre, NODES[0]), lab.ledger()["stop"]) == ([], ["held", "released"], "")


@pytest.mark.long
def test_its_worker_leaves_a_notification_of_a_newer_topic_to_todays(lab, sre, released):
    heard = []
    with listener(lambda _, body: heard.append(body["topic"]) or 200) as url:
        put_secret(lab, "hooks", {"url": url})
        lab.set_policy(steps=None, benchmarks=None, notify={"webhooks": [{"secret": "hooks"}]})
        released.start_worker()
        news = {"topic": "request-failed", "subject": NODES[0], "message": "m", "at": "2027-01-04T12:00:00Z"}
        sre.start_workflow("NotificationV2", "notice/request-failed/1", news)
        lab.wait_for(lambda: "NotificationV2" in lab.worker_log(WORKER), "it to meet the workflow")
        released.stop_worker()
        lab.start_worker()
        lab.wait_for(lambda: heard, "the webhook")
    assert heard == ["request-failed"]
