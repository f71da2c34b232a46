"""Rollouts that compare each node with itself."""

import pytest

from tests.harness.backends import on_host_and_long_on_operators
from tests.harness.sre import NEW, OLD

N0, N1, N2 = "gpu-0000", "gpu-0001", "gpu-0002"
CANARY = {"canary": {"nodes": 1}, "first": [N0], "benchmarks": ["gemm"]}

pytestmark = pytest.mark.lab(nodes=2)


def results(sre):
    return {each["node"]: each for each in sre.json("rollout", "report", "q1")["benchmarks"]}


@on_host_and_long_on_operators
def test_a_canary_that_is_as_fast_as_before_lets_the_rollout_go_on(lab, sre, backend, tmp_path):
    lab.deployment("web", node=N0)
    sre.start("--wait", **CANARY, deadline="1s")
    assert (sre.drivers(), sre.cordoned(), lab.benchmark_runs(N1)) == ([lab.new] * 2, [], 0)
    [(node, result)] = results(sre).items()
    assert (node, result["verdict"], result["figure"]) == (N0, "passed", "tflops")
    assert len(result["runsBefore"]) == 3 and abs(result["loss"]) < 0.02
    assert "Benchmarks: 1 passed" in sre("rollout", "status", "q1").stdout
    sre("rollout", "report", "q1", "--html", tmp_path / "q1.html")
    assert "a ring is a run before" in (tmp_path / "q1.html").read_text()


def test_a_slower_canary_is_rolled_back_and_pauses_the_rollout(lab, sre):
    lab.inject(N0, "slow-with-new-driver")
    sre.start(**CANARY)
    assert f"gemm regressed on {N0}" in sre.until_paused()
    assert (sre.drivers(), sre.cordoned(), sre.boots(N1)) == ([OLD, OLD], [], 0)
    result = results(sre)[N0]
    assert (result["verdict"], result["loss"]) == ("regressed", pytest.approx(0.05, abs=0.013))

    lab.withdraw(N0, "slow-with-new-driver")
    sre("rollout", "retry", "q1", "--wait")
    assert (sre.drivers(), results(sre)[N0]["verdict"]) == ([NEW, NEW], "passed")


@pytest.mark.long
def test_the_policy_can_have_every_node_measured(lab, sre):
    lab.set_policy(upgrade={"benchmarkNodes": "all"})
    lab.inject(N1, "slow-with-new-driver")
    sre.start(**CANARY)
    assert f"gemm regressed on {N1}" in sre.until_paused()
    assert sre.drivers() == [NEW, OLD]
    sre("rollout", "resume", "q1")
    assert sre.result()["phase"] == "incomplete"


@pytest.mark.long
def test_a_node_that_was_slow_all_along_is_no_regression(lab, sre):
    lab.inject(N0, "slow-gpu")
    sre.start("--wait", **CANARY)
    assert results(sre)[N0]["verdict"] == "passed"


@pytest.mark.lab(nodes=6)
def test_a_small_loss_on_many_nodes_pauses_it_until_a_person_accepts_it(lab, sre):
    lab.set_policy(benchmarks={"gemm": {"tolerance": "20%"}}, budget={"maxUnavailable": 5})
    for node in lab.nodes():
        lab.inject(node["metadata"]["name"], "slow-with-new-driver")
    sre.start(benchmarks=["gemm"], canary={"nodes": 5})
    reason = sre.until_paused()
    assert "gemm" in reason and "5 nodes" in reason
    assert sorted(sre.drivers()) == [OLD, *[NEW] * 5]
    sre("rollout", "retry", "q1", "--wait", exits=1)
    assert sre.until_paused() == reason
    sre("rollout", "resume", "q1", "--wait")


def test_without_a_result_before_the_node_is_not_changed(lab, sre):
    lab.inject(N0, "unreadable-benchmark")
    sre.start(**CANARY)
    assert f"gemm is inconclusive on {N0}" in sre.until_paused()
    assert (sre.changes(N0), sre.changes(N1), sre.cordoned()) == ([], [], [])


@pytest.mark.parametrize(("command", "measured"), [("resume", {}), ("retry", {N1: "passed"})])
def test_without_a_result_after_a_person_accepts_that_or_has_another_canary_measured(
    lab, sre, command, measured
):
    lab.annotate(N0, {"lab/install-seconds": "2"})
    sre.start(**CANARY)
    sre.until_state(N0, "installing")
    lab.inject(N0, "unreadable-benchmark")
    assert f"gemm is inconclusive on {N0}" in sre.until_paused()
    assert sre.drivers() == [NEW, OLD]
    sre("rollout", command, "q1", "--wait")
    assert {node: each["verdict"] for node, each in results(sre).items()} == {N0: "inconclusive"} | measured


def test_a_run_that_does_not_end_is_inconclusive_and_leaves_no_pod(lab, sre):
    lab.set_policy(benchmarks={"gemm": {"timeout": "2s"}})
    lab.annotate(N0, {"lab/benchmark-seconds": "600"})
    sre.start(**CANARY)
    assert "timed out" in sre.until_paused()
    lab.wait_for(lambda: not lab.pods("gpurefit", selector="gpurefit/task"), "its pod to go")


@pytest.mark.lab(nodes=3)
def test_a_pair_is_measured_together_and_goes_back_together(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 2})
    lab.annotate(N0, {"lab/install-seconds": "2"})
    sre.start(benchmarks=["allreduce"], canary={"nodes": 1}, first=[N0, N1])
    sre.until_state(N0, "installing")
    lab.inject(N0, "slow-link")
    assert f"allreduce regressed on {N0} and {N1}" in sre.until_paused()
    assert (sre.drivers(), sre.cordoned(), sre.boots(N1), sre.boots(N2)) == ([OLD] * 3, [], 2, 0)


@pytest.mark.lab(nodes=3)
@pytest.mark.long
def test_a_node_without_a_partner_is_said_to_be_unmeasured(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 3})
    sre.start("--wait", benchmarks=["allreduce"])
    assert sorted(each["verdict"] for each in results(sre).values()) == ["passed", "passed", "unmeasured"]


@pytest.mark.long
def test_a_pod_that_fits_no_node_shows_why_it_waits(lab, sre):
    greedy = {"name": "gemm", "image": "lab.invalid/gemm", "resources": {"limits": {"nvidia.com/gpu": 16}}}
    lab.set_policy(benchmarks={"gemm": {"job": {"template": {"spec": {"containers": [greedy]}}}}})
    sre.start(**CANARY)
    sre.until_reason(N0, "Insufficient nvidia.com/gpu")
    assert sre.state(N0) == "measuring"
    sre("rollout", "abort", "q1", "--wait")
    assert (sre.changes(N0), sre.cordoned()) == ([], [])


@pytest.mark.long
def test_a_worker_that_dies_loses_no_run_and_repeats_none(lab, sre):
    lab.annotate(N0, {"lab/benchmark-seconds": "1"})
    sre.start(**CANARY)
    lab.wait_for(lambda: lab.benchmark_runs(N0) >= 2, "the second run")
    lab.kill_worker()
    lab.start_worker()
    assert sre.result()["phase"] == "completed"
    result = results(sre)[N0]
    assert (
        lab.benchmark_runs(N0) == len(result["runsBefore"] + result["runsAfter"])
        and len(result["runsBefore"]) == 3
    )


@pytest.mark.parametrize(
    ("benchmark", "words"),
    [("gem", "gem"), ("odd", "would refuse the Job of odd"), ("allreduce", "2 nodes")],
)
def test_a_benchmark_that_cannot_run_is_refused_before_any_node_is_touched(lab, sre, benchmark, words):
    container = {"name": "Not A Name", "image": "lab.invalid/odd"}
    lab.set_policy(benchmarks={"odd": {"job": {"template": {"spec": {"containers": [container]}}}}})
    assert words in sre.start(benchmarks=[benchmark], exits=2).stderr
    assert lab.states(N0) == [None]
