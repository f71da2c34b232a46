import pytest

from models.measurement import Run
from scheduler.benchmarks.levels import shortfall, usual_figures
from tests.scheduler.benchmarks.measuring import FAILED, LOST, PASSED, benchmark, runs


@pytest.mark.parametrize(
    ("keys", "values", "earlier", "usual"),
    [
        pytest.param({}, (99, 100, 101), (), 100, id="the median"),
        pytest.param({}, (99, 100, 101, 50, 50, 50), (), 100, id="half are slow"),
        pytest.param({}, (100, 50, 50), (), 100, id="a retest does not outvote the good node"),
        pytest.param({"nodes": 2}, (100, *[50] * 7), (), 100, id="nor do those of pairs"),
        pytest.param({}, (200, 100, 100, 100), (), 100, id="a freak"),
        pytest.param({"better": "lower"}, (99, 100, 101, 200, 200), (), 100, id="a time"),
        pytest.param({}, (100, FAILED, LOST, PASSED), (), 100, id="runs with no figure"),
        pytest.param({}, (50, 50), (100,), 100, id="the fleet was faster"),
        pytest.param({}, (100, 100), (50,), 100, id="the fleet was slower"),
        pytest.param({"expected": {"tflops": 80}}, (50,), (100,), 80, id="the policy overrules both"),
        pytest.param({"expected": {"*": 1, "tf*": 80}}, (50,), (), 80, id="the longest pattern"),
        pytest.param({"expected": {"tflops": 80, "x*": 1}}, (), (), 80, id="no runs"),
    ],
)
def test_the_usual_figure(keys, values, earlier, usual):
    assert usual_figures(benchmark(**keys), runs(*values), runs(*earlier)) == {"tflops": usual}


@pytest.mark.parametrize(
    ("better", "run", "evidence"),
    [
        ("higher", 90, None),
        ("higher", 500, None),
        ("higher", 89, "tflops is 89, 11% short of the usual 100"),
        ("lower", 50, None),
        ("lower", 2500, "tflops is 2,500, 2,400% over the usual 100"),
        ("higher", Run(figures={"tflops": 80, "b": 5}), "b is 5, 50% short of the usual 10"),
        ("higher", Run(figures={"unknown": 1}), None),
        ("higher", PASSED, None),
        ("higher", FAILED, FAILED.failure),
        ("higher", Run(failure=""), "the program reported a failure"),
    ],
)
def test_shortfalls(better, run, evidence):
    assert shortfall(benchmark(better=better), runs(run)[0], {"tflops": 100, "b": 10}) == evidence
