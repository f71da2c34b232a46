"""What the lab's machines measure, and the faults that slow them."""

import itertools
import json
import statistics
import uuid
from types import SimpleNamespace

import pytest
import yaml

from lab import names
from lab.api import pod_path
from lab.cluster import lab_policy
from lab.directory import Timings
from lab.faults import faults_on
from lab.objects import is_finished
from lab.simulator.benchmarks import output_of
from lab.simulator.host import Host

pytestmark = pytest.mark.lab(worker=False, nodes=2)

A, B = "gpu-0000", "gpu-0001"
JOBS = f"/apis/batch/v1/namespaces/{names.ENGINE_NAMESPACE}/jobs"
_numbers = itertools.count()


def start(lab, benchmark, *nodes, pods=None):
    name = f"{benchmark}-{next(_numbers)}"
    spec = yaml.safe_load(lab_policy(lab.backend))["benchmarks"][benchmark]["job"]
    spec |= {"completionMode": "Indexed", "completions": len(nodes), "parallelism": pods or len(nodes)}
    spec["template"]["metadata"] = {"labels": {names.TASK: "benchmark"}}
    pod = spec["template"]["spec"]
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    required = {"nodeSelectorTerms": [{"matchExpressions": [there]}]}
    pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    pod |= {"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    given = {"GPUREFIT_BENCHMARK": benchmark, "GPUREFIT_NODES": ",".join(nodes)}
    pod["containers"][0]["env"] = [{"name": key, "value": value} for key, value in given.items()]
    lab.api.create(JOBS, {"metadata": {"name": name}, "spec": spec})
    return name


def pods_of(lab, job):
    return sorted(lab.pods(names.ENGINE_NAMESPACE, selector=f"job-name={job}"), key=pod_path)


def output(lab, job):
    lab.wait_for(lambda: lab.api.get(f"{JOBS}/{job}")["status"].get("completionTime"), f"{job} to succeed")
    return lab.kubectl("logs", "-n", names.ENGINE_NAMESPACE, pods_of(lab, job)[0]["metadata"]["name"]).stdout


def tflops(printed):
    return json.loads(printed.splitlines()[-1])["figures"]["tflops"]


def bus_bandwidth(printed):
    return float(printed.splitlines()[-4].split()[7])


def host(name, *faults):
    marks = {f"fault.lab/{fault}": "once" for fault in faults}
    node = {"metadata": {"name": name, "uid": str(uuid.uuid4()), "annotations": marks}}
    return Host(node, None, Timings(), SimpleNamespace())


def test_nodes_differ_by_two_percent_and_runs_by_a_third_of_one():
    hosts = [host(f"gpu-{index:04}") for index in range(200)]
    runs = [[tflops(output_of("gemm", each, [each])) / 650 for _ in range(20)] for each in hosts]
    means = list(map(statistics.mean, runs))
    assert statistics.stdev(means) == pytest.approx(0.02, rel=0.2)
    assert statistics.mean(map(statistics.stdev, runs)) == pytest.approx(0.003, rel=0.2)
    assert max(abs(mean - 1) for mean in means) < 0.045


def test_slow_gpu_and_unreadable_benchmark():
    well, slow, cut = host(A), host(A, "slow-gpu"), host(A, "unreadable-benchmark")
    whole = output_of("gemm", well, [well])
    assert tflops(output_of("gemm", slow, [slow])) == pytest.approx(0.7 * tflops(whole), rel=0.001)
    assert output_of("gemm", cut, [cut]) == whole[: len(whole) // 2]


def test_a_new_driver_stays_slow_through_reboots_until_the_first_is_back(lab, engine):
    def measure_under(version):
        engine.change_driver(A, version)
        engine.restore_operands(A)
        return tflops(output(lab, start(lab, "gemm", A)))

    lab.inject(A, "slow-with-new-driver")
    lab.annotate(A, {"lab/reboot-seconds": "0.05"})
    lab.set_policy(budget={"maxUnavailable": 1})
    engine.take(A)
    before = tflops(output(lab, start(lab, "gemm", A)))
    after = [measure_under(version) / before for version in (lab.new, lab.new, lab.old)]
    assert after == pytest.approx([0.95, 0.95, 1], abs=0.0125)
    assert "slow-with-new-driver" in faults_on(lab.node(A))
    drivers = [entry["driver"] for entry in lab.journal(A) if entry["event"] == "benchmark"]
    assert drivers == [lab.old, lab.new, lab.new, lab.old]


@pytest.mark.parametrize("slow", [A, B])
def test_a_slow_link_on_either_node_halves_the_pair(lab, slow):
    before = bus_bandwidth(output(lab, start(lab, "allreduce", A, B)))
    lab.inject(slow, "slow-link")
    assert before == pytest.approx(360, rel=0.05)
    assert bus_bandwidth(output(lab, start(lab, "allreduce", A, B))) == pytest.approx(before / 2, rel=0.013)


def test_a_rank_waits_for_the_others_and_for_the_annotation(lab):
    lab.annotate(B, {"lab/benchmark-seconds": "600"})
    job = start(lab, "allreduce", A, B, pods=1)
    lab.wait_for(lambda: [pod["status"]["phase"] for pod in pods_of(lab, job)] == ["Running"], "one rank")
    lab.api.patch(f"{JOBS}/{job}", {"spec": {"parallelism": 2}})
    lab.wait_for(lambda: [pod["status"]["phase"] for pod in pods_of(lab, job)] == ["Running"] * 2, "both")
    assert not any(map(is_finished, pods_of(lab, job)))
    lab.annotate(B, {"lab/benchmark-seconds": None})
    assert "Avg bus bandwidth" in output(lab, job)


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(name, marks=pytest.mark.lab(worker=False, nodes=1, **options))
        for name, options in {"dra": {"dra": True}, "amd": {"backend": "amd"}}.items()
    ],
)
def test_gemm_gets_its_gpus_in_every_kind_of_lab(lab, variant):
    assert tflops(output(lab, start(lab, "gemm", A))) == pytest.approx(650, rel=0.05)
    (entry,) = (entry for entry in lab.journal(A) if entry["event"] == "benchmark")
    assert (entry["name"], entry["nodes"], entry["workloads"]) == ("gemm", [A], [])
    assert (lab.backend == "amd") == (variant == "amd")
