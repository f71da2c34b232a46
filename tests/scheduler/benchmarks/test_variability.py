import random

from benchmarks.variability import measure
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
            done = measure(0.02, times, 0)
            taken = [run.figures["time"] for run in done.before + done.runs]
            assert taken == times[: len(taken)]
