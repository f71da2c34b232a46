import random

from benchmarks.variability import baselines, measure, rate, report
from benchmarks.variability_runs import Gpu, halves, read_gpus, stretches


def test_rows_are_cleaned_and_put_in_order(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("uuid,cabinet,node,ts,perf\na,-1,-1,20,2\na,c1,4,10,1\na,c1,4,10,1\na,c1,4,-1,9\n")
    assert read_gpus(path) == [Gpu("c1-4", [1, 2])]


def test_no_server_is_in_both_halves():
    fit, held = halves([Gpu(f"s{number // 4}", []) for number in range(40)], random.Random(0))
    assert len(fit) == len(held) == 20
    assert not {gpu.server for gpu in fit} & {gpu.server for gpu in held}


def test_a_trial_takes_each_run_once_and_in_order():
    for count in range(4, 25):
        for times in stretches(Gpu("s", [100 + 3 * number for number in range(count)]), 9):
            done = measure(times, 0)
            taken = [run.figures["time"] for run in done.before + done.runs]
            assert taken == times[: len(taken)]


def test_a_threshold_is_judged_on_the_half_that_it_was_not_fitted_on():
    steady, drifting = [[[100] * 6]], [[[100] * 3 + [104] * 3]]
    fitted = next(judged for name, judged in baselines(steady, drifting) if "fitted" in name)
    assert rate(fitted, 0) == 0.5


def test_the_report_catches_an_injected_loss_and_nothing_else(capsys):
    chance = random.Random(0)
    report("steady", [Gpu(f"s{n}", [chance.gauss(100, 0.1) for _ in range(18)]) for n in range(8)], 0, 5)
    assert (
        "8 GPUs with enough runs for the defaults | 0.00% | 0.00% | 0.0% | 100.0% |"
        in capsys.readouterr().out
    )
