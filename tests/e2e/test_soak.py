"""A real Prometheus compares the canary with the other nodes."""

import threading

import pytest

from tests.harness.outside import put_secret
from tests.harness.prometheus import Monitoring, needs_prometheus, serving
from tests.harness.sre import NEW, OLD

N0, N1, N2, N3 = (f"gpu-000{number}" for number in range(4))
CLOCK = {"expr": "avg_over_time(DCGM_FI_DEV_SM_CLOCK[2s])", "better": "higher", "tolerance": "5%"}


def set_soak(lab, prometheus, query=CLOCK, mode="enforce", **settings):
    soak = {"prometheus": prometheus, "queries": {"clock": query}, "settle": "0s", "interval": "500ms"}
    lab.set_policy(mode=mode, budget={"maxUnavailable": 3}, soak=soak | settings)


def doctor_says(sre):
    checks = sre.json("doctor", "--skip", "worker", "--skip", "temporal-auth", exits=None)["checks"]
    return next(f"{each['status']}: {each['message']}" for each in checks if each["name"] == "soak")


@pytest.fixture
def monitoring(lab, sre, tmp_path):
    # The password is the planted secret, so that the referee searches for it.
    monitoring = Monitoring(tmp_path, lab.description.planted_secret)
    hosts = (f"{N0}.example.com:9400", N1, N2, N3)
    monitoring.clocks = {host: [1400 + number, 1410] for number, host in enumerate(hosts)}
    monitoring.canary, monitoring.settings = hosts[0], {"url": monitoring.url, "secret": "prometheus"}
    put_secret(lab, "prometheus", monitoring.secret)
    set_soak(lab, monitoring.settings)
    with monitoring.running():
        lab.wait_for(lambda: doctor_says(sre) == "ok: clock has a value for 4 of 4 nodes", "the first scrape")
        yield monitoring


def until_said(lab, sre, text):
    lab.wait_for(lambda: text in sre.status()["reason"], f"the rollout to say {text!r}")


@needs_prometheus
def test_a_canary_with_a_slow_gpu_pauses_the_rollout_until_a_person_accepts_it(lab, sre, monitoring):
    sre.start(canary={"soak": "1h"}, first=[N0])
    until_said(lab, sre, f"clock: {N0} has 1400, within the limit of 1331.9")
    monitoring.clocks[monitoring.canary] = [1400, 1000]
    reason = sre.until_paused()
    assert f"clock: worse in 3 checks in a row, as {N0} has 1" in reason
    assert "beyond the limit of 1331.9 (the median of 3 other nodes is 1402)" in reason
    assert sre.drivers() == [NEW, OLD, OLD, OLD]

    sre("upgrade", "resume", "q1")
    strikes = lambda: lab.ledger()["upgrades"]["q1"]["soakChecks"]["clock"]["strikes"]  # noqa: E731
    lab.wait_for(lambda: strikes()[f"worse/{N0}"] > 4, "more checks")
    assert sre.status()["phase"] == "soaking"
    sre("upgrade", "promote", "q1", "--wait")
    assert sre.drivers() == [NEW] * 4


@needs_prometheus
def test_a_sound_canary_passes_after_a_check_even_without_a_soak(lab, sre, monitoring):
    sre.start("--wait", canary={}, first=[N0])
    record = lab.ledger()["upgrades"]["q1"]
    assert "within the limit" in record["soakChecks"]["clock"]["summary"] and "concerns" not in record
    assert sre.drivers() == [NEW] * 4


@pytest.mark.long
@needs_prometheus
def test_no_answer_at_the_end_waits_for_a_person_whichever_worker_asks(lab, sre, monitoring):
    set_soak(lab, monitoring.settings, CLOCK | {"expr": "rate(x[2s"}, interval="10s")
    assert doctor_says(sre).startswith("warn: clock: Prometheus answered 400")
    sre.start(canary={}, first=[N0])
    until_said(lab, sre, "parse error")
    lab.kill_worker()
    monitoring.process.kill()
    lab.start_worker()
    lab.start_worker("worker-2")
    assert "clock: inconclusive at the end, as Prometheus does not answer" in sre.until_paused()
    assert sre.drivers() == [NEW, OLD, OLD, OLD]
    sre("upgrade", "resume", "q1", "--wait")
    assert sre.drivers() == [NEW] * 4


@pytest.mark.long
def test_a_query_under_way_holds_up_no_command_and_stores_nothing_in_observe_mode(lab, sre):
    asked, over = threading.Semaphore(0), threading.Event()

    def never(_):
        asked.release()
        over.wait(200)
        return 503, ""

    with serving(never) as address:
        try:
            set_soak(lab, prometheus := {"url": f"http://{address}", "timeout": "10m"})
            sre.start(canary={"soak": "1h"})
            assert asked.acquire(timeout=60)
            set_soak(lab, prometheus, mode="observe")
            lab.wait_for(lambda: sre.query("upgrade/q1")["phase"] == "paused", "the worker to observe")
            assert not asked.acquire(timeout=2)
            set_soak(lab, prometheus)
            assert asked.acquire(timeout=60)
            sre("upgrade", "promote", "q1")
            assert sre.result()["phase"] == "completed"
        finally:
            over.set()
    assert "soakChecks" not in lab.ledger()["upgrades"]["q1"]
