"""Release 0.1.0 breaks promises 11 and 12, so its worker shows whether the referee notices a real engine."""

import json
import time

import pytest

from lab import names
from lab.api import pod_path
from tests.harness.sre import NEW, OLD

pytestmark = [pytest.mark.long, pytest.mark.lab(nodes=2, worker=False)]

N0, N1 = "gpu-0000", "gpu-0001"
BY_OLD_DRIVER = {"nvidia.com/cuda.driver-version.full": OLD}


def start(released, **spec):
    released.start_worker()
    released.gpurefit("upgrade", "start", "-f", "-", input=json.dumps({"name": "q1", "version": NEW} | spec))


def objections(lab, *promises):
    lab.expect_violation(*promises)
    return "\n".join(map(str, lab.violations()))


def test_it_skips_the_soak_when_its_canary_stops_matching_the_selector(lab, sre, released):
    start(released, nodeSelector=BY_OLD_DRIVER, canary={"soak": "24h"})
    sre.result()
    assert f"promise 11: upgrade q1 took {N1} before its canaries had passed" in objections(lab, 11)


@pytest.mark.lab(nodes=3)
def test_it_counts_no_failure_of_a_node_that_stops_matching_the_selector(lab, sre, released):
    lab.set_policy(
        steps=None,
        benchmarks=None,
        budget={"maxUnavailable": "100%", "maxParallel": 1},
        upgrade={"maxFailures": 0},
        validation={"timeout": "4s"},
    )
    for node in lab.nodes():
        lab.inject(node["metadata"]["name"], "no-driver", persistent=True)
    start(released, nodeSelector=BY_OLD_DRIVER)
    sre.result(timeout=200)
    assert f"had failed ({N0}" in objections(lab, 11)


@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize("commands", [["retry", "abort"], ["rollback"]], ids=["abort", "rollback"])
def test_it_goes_on_with_a_node_that_was_claimed_before_a_command(lab, sre, released, commands):
    lab.deployment("job", node=N0, annotations={"gpurefit/checkpoint-notice": "10m"})
    start(released)
    sre.until_state(N0, "draining")
    for command in commands:
        sre("upgrade", command, "q1")
    lab.wait_for(
        lambda: any(map(lab.ledger()["upgrades"]["q1"].get, ("aborted", "rollingBack"))), "the command"
    )
    # The referee gives a step 3 s to hear of a command.
    time.sleep(3.5)
    (job,) = lab.pods()
    done = {"gpurefit/checkpoint-done": job["metadata"]["annotations"]["gpurefit/checkpoint-requested"]}
    lab.api.patch(pod_path(job), {"metadata": {"annotations": done}})
    sre.result()
    found = objections(lab, 11)
    assert f"was removed from {N0} after upgrade q1 had accepted `{commands[-1]}`" in found
    assert f"promise 11: {N0} was sent {NEW}" in found


def test_its_force_deletes_protected_pods_that_no_pdb_refused(lab, released):
    lab.set_policy(steps=None, benchmarks=None, drain={"forceAfterTimeout": True, "timeout": "3s"})
    lab.deployment("marked", node=N0, gpus=1, annotations={names.DO_NOT_DISRUPT: "2999-01-01T00:00:00Z"})
    lab.pod("bare", node=N0, gpus=1, spec={"volumes": [{"name": "scratch", "emptyDir": {}}]})
    for name in ("marked", "bare"):
        lab.pdb(name, min_available=0)
    released.start_worker()
    released.gpurefit("node", "drain", N0, "--wait")
    found = objections(lab, 7, 12)
    assert "promise 7: work/bare was deleted, not evicted, though no PDB had refused its eviction" in found
    assert "promise 12: work/bare was removed, though it has no controller" in found
    assert "was removed, though it is marked do-not-disrupt" in found
