"""An upgrade that waits costs nothing, and wakes by itself when its time has come."""

import time
from datetime import datetime, timedelta

import pytest

from lab.api import NODES
from tests.harness.runs import describe


@pytest.mark.lab(nodes=5)
def test_waiting_upgrades_make_no_requests_and_no_history(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"}, upgrade={"waitForSkipped": "1h"})
    for number, pool in enumerate(("soak", "soak", "busy", "cordoned", "paused")):
        lab.api.patch(f"{NODES}/gpu-000{number}", {"metadata": {"labels": {"pool": pool}}})
    lab.job("training", node="gpu-0002", gpus=8)
    for node in ("gpu-0003", "gpu-0004"):
        lab.cordon(node)
    specs = {"soak": {"canary": {"soak": "1h"}}, "busy": {"deadline": "7d"}, "cordoned": {}, "paused": {}}
    for name, spec in specs.items():
        sre.start(name=name, nodeSelector={"pool": name}, **spec)
    sre("upgrade", "pause", "paused")
    lab.wait_for(lambda: (sre.query("upgrade/soak") or {}).get("phase") == "soaking", "the soak")

    def spent():
        requests = [each for each in lab.engine_requests() if each["verb"] != "watch"]
        return len(requests), [describe(lab, f"upgrade/{name}").history_length for name in specs]

    # The last details may take three seconds to be reported.
    time.sleep(4)
    before = spent()
    # Several sweeps, heartbeats and unrelated changes.
    for number in range(7):
        lab.annotate("gpu-0001", {"example.com/noise": str(number)})
        time.sleep(1)
    assert spent() == before


@pytest.mark.lab(nodes=3)
def test_starts_are_spread_though_the_budget_has_room(lab, sre):
    lab.set_policy(budget={"maxUnavailable": "100%"}, upgrade={"startInterval": "1s"})
    for node in lab.nodes():
        lab.annotate(node["metadata"]["name"], {"lab/install-seconds": "600"})
    sre.start()
    claims = lab.wait_for(lambda: len(found := lab.ledger()["claims"]) == 3 and found, "three claims")
    times = sorted(datetime.fromisoformat(claim["since"]) for claim in claims.values())
    assert times[-1] - times[0] >= timedelta(seconds=2)
