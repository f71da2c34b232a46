"""What `dcgmi diag -j` prints, in 3.x and 4.x."""

import pytest

from tests.scheduler.benchmarks.outputs import diagnosis, finding, gpu, read, speeds, styled

SETTING = finding("Persistence mode is off", 5, 29)
BROKEN = finding("A double-bit error", 2, 4)


def check(*results, name="memory", summary=None, warnings=()):
    summed = {"test_summary": {"status": summary, "warnings": list(warnings)}} if summary else {}
    return {"name": name, "results": list(results)} | summed


@pytest.mark.parametrize("version", [3, 4])
def test_speeds_become_figures(version):
    output = f"Started host engine\n{styled(speeds(2, version))}Host engine stopped\n"
    assert read("dcgm", output, figures=["*/gpu1"]).figures == {
        "gflops/gpu1": 50_001,
        "pcie-to-gpu/gpu1": 41.5,
        "pcie-to-host/gpu1": 51.25,
        "pcie-both/gpu1": 81,
    }
    assert read("dcgm", output, better="lower").figures == {
        "latency-to-gpu/gpu0": 2,
        "latency-to-gpu/gpu1": 2.1,
    }


def test_eight_gpus_keep_their_own_gigaflops_and_the_worst_link():
    links = {"pcie-to-gpu/worst": 40.5, "pcie-to-host/worst": 50.25, "pcie-both/worst": 80}
    assert read("dcgm", styled(speeds(8))).figures == {f"gflops/gpu{n}": 50_000 + n for n in range(8)} | links


def test_iterations_give_their_mean():
    runs = [speeds(1, gflops=lambda _, value=value: value) for value in (100, 200)]
    output = styled({"Overall Result": "Pass", "iterations": runs})
    assert read("dcgm", output, figures=["gflops/*"]).figures == {"gflops/gpu0": 150}


@pytest.mark.parametrize(
    "report",
    [
        diagnosis(),
        diagnosis(check(gpu(0), summary="Pass")),
        diagnosis(check(gpu(0)), check(gpu(0, "Skip"), name="EUD Test")),
        diagnosis(check(gpu(0)), deployment=[check({"status": "Skip"}, name="Inforom")]),
    ],
)
def test_a_pass_may_have_no_figures(report):
    assert read("dcgm", styled(report)).figures == {}


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (diagnosis(check(gpu(0), gpu(5, "Fail", warnings=[BROKEN]))), "memory failed on GPU 5: A double-bit"),
        (diagnosis(check(gpu(5, "Fail", warnings=[None, BROKEN], version=3)), version=3), "GPU 5: A double"),
        (diagnosis(check({"gpu_ids": "1,2", "status": "FAIL", "warnings": "Too hot"})), "GPU 1,2: Too hot"),
        (
            diagnosis(deployment=[check({"status": "Fail", "warnings": [{"warnings": "Remap"}]})]),
            "failed: Remap",
        ),
        (diagnosis(check(gpu(0, "Fail", warnings=[SETTING, BROKEN]))), "A double-bit"),
        (diagnosis(check(gpu(0, "Fail", warnings=[finding("Width is 4", 5, 46)]))), "Width is 4"),
        (diagnosis(check(gpu(0), summary="Fail", warnings=[BROKEN])), "memory failed: A double-bit"),
        (
            diagnosis(
                check(gpu(0, "Fail", warnings=[SETTING]), gpu(1, "Fail"), summary="Fail", warnings=[SETTING])
            ),
            "GPU 1",
        ),
        (diagnosis(check(gpu(0, "Skip"), gpu(1, "Fail"))), "GPU 1"),
        ({"Overall Result": "Fail", "iterations": [speeds(1), diagnosis(check(gpu(0, "Fail")))]}, "memory"),
    ],
)
def test_failures(report, words):
    assert words in read("dcgm", styled(report)).failure


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (diagnosis(check(gpu(0, "Fail", warnings=[SETTING]), summary="Fail")), "a setting"),
        (diagnosis(check(gpu(0, "Fail"), summary="Fail", warnings=[SETTING])), "Persistence mode"),
        ({"DCGM Diagnostic": {"runtime_error": "no host engine", "version": "4.2.3"}}, "run: no host engine"),
        ({"Overall Result": "Fail", "iterations": [speeds(1), None]}, "gave up"),
        (diagnosis(check(gpu(0), gpu(1, "Skip"), summary="Pass")), "skipped memory"),
        (diagnosis(check(gpu(0), gpu(1, "Not Run"))), "skipped memory"),
        (diagnosis(check(None, gpu(1, version=3)), version=3), "skipped memory"),
        (diagnosis(check(gpu(0)), {"name": "pcie"}), "skipped pcie"),
        (diagnosis(check(gpu(0, "Skip"), name="eud")), "skipped eud"),
        (diagnosis(deployment=[check(gpu(0, "Skip"))]), "ran no test"),
        ({"DCGM Diagnostic": {}}, "ran no test"),
        (diagnosis(deployment=[check(gpu(0), gpu(1, "Odd"))]), "unknown status Odd"),
        (diagnosis(check(gpu(0, warnings=[finding("Cannot allocate", 4)]))), "in spite of an error: Cannot"),
        (diagnosis(check(gpu(0, info=["Host to GPU bandwidth: 9 GB/s"]), gpu(1))), "left out pcie-to-gpu"),
        ({"DCGM Diagnostic": {"test_categories": 3}}, "shape"),
        ({"other": 1}, "no report"),
    ],
)
def test_problems(report, words):
    assert words in read("dcgm", styled(report)).problem
