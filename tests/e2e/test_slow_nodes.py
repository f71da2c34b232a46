"""Tests that change nothing, and the gates that run them for new and repaired nodes."""

import time

import pytest

from lab import cluster

N0, N1, N2, N3, N4 = (f"gpu-000{index}" for index in range(5))

pytestmark = pytest.mark.lab(nodes=4)


def verdicts(sre, name="q1"):
    return {each["node"]: each["verdict"] for each in sre.json("rollout", "report", name)["benchmarks"]}


def start_test(sre, *flags, benchmark="gemm", **spec):
    return sre.roll_out(*flags, action="test", benchmarks=[benchmark], **spec)


@pytest.mark.lab(nodes=5)
def test_only_the_node_that_fails_again_beside_a_good_partner_is_blamed(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 4})
    lab.inject(N1, "slow-link")
    start_test(sre, "--wait", benchmark="allreduce", exits=1)
    assert verdicts(sre) == dict.fromkeys([N0, N2, N3, N4], "good") | {N1: "slow"}
    sre.until_state(N1, "quarantined")
    assert "Slow: allreduce" in sre.note(N1, "reason") and "360" in sre.note(N1, "reason")
    assert sre.cordoned() == [N1] and not any(map(sre.changes, (N0, N1, N2, N3, N4)))

    sre.until_unclaimed()
    sre("node", "release", N1, "--wait")
    assert (sre.cordoned(), sre.note(N1, "slow")) == ([], "")


@pytest.mark.lab(nodes=1)
def test_a_release_clears_the_fault_of_a_node_that_is_still_in_service(lab, sre):
    lab.set_policy(remediation={"mode": "observe"})
    lab.annotate(N0, {"gpurefit/slow": "gemm: it fell short"})
    sre("node", "release", N0, "--wait")
    assert sre.note(N0, "slow") == ""


def test_a_slow_fleet_is_said_to_be_so_and_no_node_is_blamed(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 4}, benchmarks={"allreduce": {"expected": {"8G": 720}}})
    start_test(sre, benchmark="allreduce")
    assert "slow" in sre.result()["reason"]
    for each in sre.json("rollout", "report", "q1")["benchmarks"]:
        assert each["verdict"] == "undecided" and each["reason"].split("; ")[-1] in sre.result()["reason"]
    assert len(verdicts(sre)) == 4
    assert (sre.result()["phase"], sre.result()["counts"]["failed"]) == ("incomplete", 0)
    assert sre.result()["reason"].startswith("4 undecided")
    assert sre.cordoned() == [] and not any(sre.note(node, "slow") for node in (N0, N1, N2, N3))


def test_one_node_is_compared_with_its_like(lab, sre):
    lab.inject(N2, "slow-gpu")
    start_test(sre, "--wait", exits=1)
    assert verdicts(sre) == {N0: "good", N1: "good", N2: "slow", N3: "good"}
    assert [lab.benchmark_runs(node) for node in (N0, N1, N2, N3)] == [1, 1, 2, 1]


@pytest.mark.lab(nodes=2)
def test_a_busy_node_is_left_out_unless_the_spec_takes_it(lab, sre):
    uid = lab.pod("train", node=N1, gpus=1)["metadata"]["uid"]
    start_test(sre)
    assert sre.result()["skipped"] == [{"node": N1, "reason": "its GPUs are in use"}]
    assert ([pod["metadata"]["uid"] for pod in lab.pods()], lab.states(N1)) == ([uid], [None])

    lab.kubectl("delete", "pod", "-n", lab.namespace, "train")
    lab.deployment("web", node=N1)
    start_test(sre, "--wait", name="all", takeBusy=True, deadline="1s")
    assert verdicts(sre, "all") == {N0: "good", N1: "good"}


@pytest.mark.parametrize("benchmark", ["gemm", "allreduce"])
@pytest.mark.lab(nodes=2)
def test_it_gives_way_to_a_job_and_comes_back_when_that_has_ended(lab, sre, benchmark):
    lab.set_policy(budget={"maxUnavailable": 2}, benchmarks={benchmark: {"timeout": "10m"}})
    lab.annotate(N1, {"lab/benchmark-seconds": "600"})
    start_test(sre, benchmark=benchmark, deadline="10m")
    running = lambda: lab.pods("gpurefit", node=N1, selector="gpurefit/task=benchmark")  # noqa: E731
    lab.wait_for(running, "the benchmark's pod")
    lab.job("train", node=N1, gpus=8)
    assert not running() and "gave way" in sre("node", "history", N1).stdout

    lab.annotate(N1, {"lab/benchmark-seconds": None})
    lab.kubectl("delete", "job", "-n", lab.namespace, "train")
    assert sre.result()["phase"] == "completed"
    assert verdicts(sre) == {N0: "good", N1: "good"}


@pytest.mark.parametrize("command", [("stop", "--reason", "drill"), ("rollout", "abort", "q1")])
@pytest.mark.lab(nodes=1)
@pytest.mark.long
def test_it_lets_go_when_told_to(lab, sre, command):
    lab.set_policy(benchmarks={"gemm": {"timeout": "10m"}})
    lab.annotate(N0, {"lab/benchmark-seconds": "600"})
    start_test(sre)
    lab.wait_for(lambda: lab.pods("gpurefit", selector="gpurefit/task=benchmark"), "the benchmark's pod")
    sre(*command)
    lab.wait_for(lambda: not lab.pods("gpurefit", selector="gpurefit/task=benchmark"), "its pod to go")
    sre("go", exits=None)
    sre("rollout", "abort", "q1", exits=None)
    assert (sre.result()["phase"], sre.cordoned()) == ("aborted", [])


@pytest.mark.long
def test_a_job_that_never_gives_a_result_pauses_it_and_blames_nobody(lab, sre):
    for node in (N0, N1, N2, N3):
        lab.inject(node, "unreadable-benchmark")
    start_test(sre)
    assert "gemm has given no result" in sre.until_paused()
    assert sre.cordoned() == []


@pytest.mark.lab(nodes=1)
def test_a_mistyped_expectation_pauses_it(lab, sre):
    lab.set_policy(benchmarks={"gemm": {"expected": {"TFLOPS": 650}}})
    start_test(sre)
    assert sre.until_paused() == "gemm: `expected` names TFLOPS, but its figures are tflops"


def test_doctor_names_a_schedule_that_cannot_start(lab, sre):
    lab.set_policy(testing={"schedules": {"links": {"benchmarks": ["allreduce"], "every": "1d"}}})
    assert "scheduled-links cannot start: benchmarks: one run takes 2" in sre("doctor", exits=None).stdout


@pytest.mark.lab(nodes=1)
def test_the_policy_repeats_a_test(lab, sre):
    lab.set_policy(testing={"schedules": {"often": {"benchmarks": ["gemm"], "every": "3s"}}})
    lab.wait_for(lambda: lab.benchmark_runs(N0) >= 2, "a second test")
    lab.set_policy()
    assert sre.result("scheduled-often")["phase"] == "completed"


@pytest.mark.lab(nodes=1)
def test_a_new_node_takes_no_work_until_it_has_passed(lab, sre):
    # Creation times are whole seconds, so a node that joined in the gate's own second would count as new.
    time.sleep(1)
    lab.set_policy(testing={"newNodes": ["gemm"]}, benchmarks={"gemm": {"expected": {"tflops": 650}}})
    # The gate closes at the worker's next sweep.
    time.sleep(2.5)
    lab.add_node(N1)
    lab.wait_for(lambda: lab.benchmark_runs(N1) and not sre.state(N1), "the new node to pass")
    slow = cluster.node_manifest(2)
    slow["metadata"]["annotations"]["fault.lab/slow-gpu"] = "persistent"
    lab.create(slow)
    sre.until_state(N2, "quarantined")
    sre.until_unclaimed()
    assert (sre.cordoned(), lab.benchmark_runs(N2), lab.states(N0)) == ([N2], 2, [None])
    assert "gemm is slow" in sre.note(N2, "reason")


@pytest.mark.lab(nodes=1)
@pytest.mark.long
def test_a_gate_leaves_out_a_benchmark_that_is_for_other_nodes(lab, sre):
    job = {"template": {"spec": {"nodeSelector": {"lab/pool": "other"}}}}
    lab.set_policy(testing={"repairedNodes": ["gemm"]}, benchmarks={"gemm": {"job": job}})
    lab.inject(N0, "gpu-off-bus")
    lab.wait_for(lambda: '"repaired"' in sre.note(N0, "history"), "the repair")
    assert (sre.cordoned(), lab.benchmark_runs(N0)) == ([], 0)


@pytest.mark.lab(nodes=2)
@pytest.mark.long
def test_a_repaired_node_returns_only_once_it_has_passed(lab, sre):
    lab.set_policy(testing={"repairedNodes": ["gemm"]}, benchmarks={"gemm": {"expected": {"tflops": 650}}})
    lab.inject(N0, "slow-gpu")
    lab.inject(N0, "gpu-off-bus")
    sre.until_state(N0, "quarantined")
    sre.until_unclaimed()
    assert "gemm" in sre.note(N0, "reason")
    sre("node", "release", N0, "--wait", exits=1)

    lab.withdraw(N0, "slow-gpu")
    sre("node", "release", N0, "--wait")
    assert (sre.cordoned(), sre.note(N0, "slow")) == ([], "")
