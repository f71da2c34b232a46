import random
from collections import Counter

import pytest

from models.measurement import Comparison, Run
from scheduler.benchmarks.comparison import baseline_problem, baseline_wanted, compare
from tests.scheduler.benchmarks.measuring import FAILED, LOST, PASSED, benchmark, measure, noisy, runs

STEADY = (100, 100.1, 99.9)
WILD = (100, 60, 150, 80, 130, 100, 70, 140, 110)
OTHER = Run(figures={"other": 1})


def scaled(values, factor):
    return [value * factor for value in values]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        pytest.param(STEADY, (), "doubtful", id="no run yet"),
        pytest.param(STEADY, (10, 10), "doubtful", id="too few runs, however bad"),
        pytest.param(STEADY, STEADY, "passed", id="the same"),
        pytest.param(STEADY, scaled(STEADY, 2), "passed", id="better"),
        pytest.param(STEADY, scaled(STEADY, 0.99), "passed", id="a real loss within the tolerance"),
        pytest.param(STEADY, scaled(STEADY, 0.95), "regressed", id="a real loss beyond it"),
        pytest.param(STEADY, scaled(STEADY, 0.979), "doubtful", id="on the edge"),
        pytest.param(STEADY, scaled(STEADY * 3, 0.979), "regressed", id="just beyond it at the end"),
        pytest.param(STEADY, scaled(STEADY * 3, 0.981), "passed", id="just within it at the end"),
        pytest.param((100,) * 3, (100,) * 3, "passed", id="no variance and no loss"),
        pytest.param((100,) * 3, (97,) * 3, "regressed", id="no variance and a loss"),
        pytest.param(STEADY, (50, 100, 100.1), "passed", id="a cold run after"),
        pytest.param((50, *STEADY), scaled(STEADY, 0.95), "regressed", id="a cold run before hides nothing"),
        pytest.param(STEADY, (100, 5, 100), "doubtful", id="a stray run is repeated"),
        pytest.param(STEADY, (100, 5, *STEADY), "passed", id="and then set aside"),
        pytest.param(STEADY, (95, 120, 95.1, 94.9, 95), "regressed", id="a lucky run hides nothing"),
        pytest.param(WILD[:3], scaled(WILD[:3], 0.1), "regressed", id="a collapse in noise"),
        pytest.param(WILD, scaled(WILD, 0.95), "passed", id="a small loss lost in noise"),
        pytest.param(WILD, scaled(WILD, 0.7), "inconclusive", id="a large loss in noise"),
        pytest.param((1e300,) * 3, (1e-300,) * 3, "regressed", id="extreme numbers"),
        pytest.param(STEADY, (100, LOST, 100), "doubtful", id="a problem is repeated"),
        pytest.param(STEADY, (LOST, *STEADY), "passed", id="and forgiven once"),
        pytest.param(STEADY, (LOST, LOST), "inconclusive", id="but not twice"),
        pytest.param(STEADY, (Run(), Run()), "inconclusive", id="empty runs"),
        pytest.param(STEADY, (OTHER, OTHER), "inconclusive", id="the figure is gone"),
        pytest.param(STEADY, (PASSED, PASSED), "inconclusive", id="all figures are gone"),
        pytest.param(STEADY, [Run(figures={"tflops": 100, "new": 1})] * 3, "passed", id="a new figure"),
        pytest.param(STEADY, (FAILED,), "doubtful", id="a failure is repeated"),
        pytest.param(STEADY, (*STEADY, FAILED), "doubtful", id="even after enough results"),
        pytest.param(STEADY, (FAILED, FAILED), "regressed", id="a confirmed failure"),
        pytest.param(STEADY, (FAILED, 100, FAILED), "regressed", id="a failure that comes and goes"),
        pytest.param(WILD, (*WILD[:8], FAILED), "inconclusive", id="a failure with no run left"),
        pytest.param((FAILED, *STEADY), (FAILED, FAILED), "inconclusive", id="it also failed before"),
        pytest.param((LOST, LOST), STEADY, "inconclusive", id="no baseline"),
        pytest.param((PASSED,) * 3, (PASSED,) * 3, "passed", id="a diagnostic"),
        pytest.param((PASSED,) * 3, (PASSED, LOST, LOST), "inconclusive", id="a skipped diagnostic"),
    ],
)
def test_verdicts(before, after, verdict):
    assert compare(benchmark(), runs(*before), runs(*after)).verdict == verdict


@pytest.mark.parametrize(
    ("better", "after", "verdict", "loss", "movement"),
    [
        ("higher", 58.1, "regressed", 0.0507, "fell 5.1%, from 61.2 to 58.1"),
        ("lower", 58.1, "passed", -0.0507, "fell 5.1%, from 61.2 to 58.1"),
        ("lower", 122.4, "regressed", 1, "rose 100%, from 61.2 to 122.4"),
        ("higher", 61.2, "passed", 0, "stayed at 61.2"),
    ],
)
def test_the_numbers_and_the_reason(better, after, verdict, loss, movement):
    found = compare(benchmark(better=better), runs(*[61.2] * 3), runs(*[after] * 3))
    assert (found.verdict, found.figure) == (verdict, "tflops")
    assert (found.before, found.after, found.loss) == pytest.approx((61.2, after, loss), abs=1e-4)
    assert found.reason == f"tflops {movement}, and the tolerance is 2%"


def test_the_worst_figure_decides():
    before = [Run(figures={"a": 100, "b": value, "c": 100}) for value in STEADY]
    after = [Run(figures={"a": 200, "b": value * 0.9, "c": 95}) for value in STEADY]
    found = compare(benchmark(), before, after)
    assert (found.verdict, found.figure) == ("regressed", "b")


def test_a_pass_in_doubt_says_what_it_could_not_see_though_another_figure_is_steady():
    before = [Run(figures={"steady": 100, "wild": value}) for value in WILD]
    after = [Run(figures={"steady": 99, "wild": value}) for value in WILD]
    found = compare(benchmark(), before, after)
    assert (found.verdict, found.figure) == ("passed", "wild")
    assert "the loss could be none or up to" in found.reason


def test_a_pass_mentions_a_failure_that_did_not_come_back():
    found = compare(benchmark(), runs(*STEADY), runs(FAILED, *STEADY))
    assert found.verdict == "passed"
    assert FAILED.failure in found.reason


def test_few_runs_do_not_excuse_a_plain_loss():
    found = compare(benchmark(runs=2, maxRuns=2), runs(100, 100.3), runs(90, 90.3))
    assert found.verdict == "inconclusive"


def test_a_wide_tolerance_allows_what_would_be_a_collapse():
    assert compare(benchmark(tolerance="80%"), runs(*STEADY), runs(*scaled(STEADY, 0.25))).verdict == "passed"


@pytest.mark.parametrize(
    ("before", "wanted", "problem"),
    [
        ((), True, "0 of the 3 results"),
        (STEADY, False, None),
        ((PASSED,) * 3, False, None),
        (WILD[:3], True, None),
        (WILD, False, None),
        ((50, 100, 100), True, None),
        ((50, *STEADY), False, None),
        ((LOST, 100, 100), True, "timed out"),
        ((LOST, *STEADY), False, None),
        ((LOST, 100, LOST), False, "timed out"),
        ((100, 100, OTHER), True, "tflops is missing"),
        ((FAILED,), True, "memory test failed"),
        ((FAILED, *STEADY), False, None),
        ((FAILED, FAILED), False, "2 of 2 runs failed"),
        ((*WILD[:8], FAILED), False, "1 of 9 runs failed"),
    ],
)
def test_baselines(before, wanted, problem):
    assert baseline_wanted(benchmark(), runs(*before)) == wanted
    found = baseline_problem(benchmark(), runs(*before))
    assert problem in found if problem else found is None


def verdicts(level, noise, nodes, figures=1):
    chance, policy = random.Random(0), benchmark()
    return Counter(
        measure(
            policy, noisy(chance, 1, noise, figures), noisy(chance, level, noise, figures)
        ).comparison.verdict
        for _ in range(nodes)
    )


@pytest.mark.parametrize(("level", "noise"), [(0.95, 0.003), (0.97, 0.002), (0.8, 0.03), (0.1, 0.3)])
def test_a_loss_that_stands_out_is_always_caught(level, noise):
    assert verdicts(level, noise, 500) == {"regressed": 500}


@pytest.mark.parametrize(("noise", "figures"), [(0.003, 1), (0.015, 1), (0.03, 1), (0.1, 1), (0.03, 8)])
def test_noise_alone_hardly_ever_pauses(noise, figures):
    nodes = 1600 // figures
    # At one alarm in 10,000 nodes, 1% of seeds give two alarms in 1,600, and 0.06% give more.
    assert verdicts(1, noise, nodes, figures)["passed"] >= nodes - 2


def test_a_halving_is_never_passed_in_heavy_noise():
    assert verdicts(0.5, 0.2, 300)["passed"] == 0


def test_any_runs_end_in_a_verdict_and_pass_only_on_enough_results():
    chance = random.Random(0)

    def anything():
        while True:
            plain = runs(chance.choice((100, chance.gauss(100, 1), 10 ** chance.uniform(-300, 300))))[0]
            yield chance.choices((plain, FAILED, LOST, PASSED, OTHER), (20, 1, 1, 1, 1))[0]

    seen = set()
    for _ in range(1500):
        least = chance.randint(2, 5)
        policy = benchmark(
            runs=least, maxRuns=least + chance.randint(0, 6), better=chance.choice(("higher", "lower"))
        )
        done = measure(policy, anything(), anything())
        seen.add(done.comparison.verdict)
        assert max(len(done.before), len(done.runs)) <= policy.max_runs
        assert Comparison.model_validate_json(done.comparison.model_dump_json()) == done.comparison
        if done.comparison.verdict == "passed":
            assert (
                min(sum(run.figures is not None for run in side) for side in (done.before, done.runs))
                >= least
            )
    assert seen == {"passed", "regressed", "inconclusive"}
