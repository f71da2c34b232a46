"""What a node keeps of its benchmarks."""

from datetime import timedelta

from models import keys
from models.measurement import Measurement, Run, read_measurements
from scheduler.benchmarks.stored import definition_of, recording
from tests.builders import node, snapshot_of
from tests.scheduler.benchmarks.measuring import AT, benchmark, runs


def kept_after(measurements):
    text = ""
    for each in measurements:
        present = snapshot_of(node("a", annotations={keys.MEASUREMENTS: text})).nodes["a"]
        text = recording(present, each).annotations[keys.MEASUREMENTS]
    return text


def measured(day, **fields):
    known = {"benchmark": "gemm", "token": f"t{day}", "upgrade": "q1", "attempt": str(day), "runs": runs(1.0)}
    return Measurement(at=AT + timedelta(days=day), **known | fields)


def test_a_daily_test_does_not_push_out_the_last_changes():
    changes = [measured(day, before=runs(1.0)) for day in range(3)]
    text = kept_after([*changes, *map(measured, range(3, 30))])
    assert [each.token for each in read_measurements(text)] == ["t1", "t2", "t28", "t29"]


def test_a_further_run_replaces_its_measurement():
    text = kept_after([measured(0), measured(0, runs=runs(1.0, 2.0))])
    assert [len(each.runs) for each in read_measurements(text)] == [2]


def test_many_large_results_leave_room_for_the_nodes_other_annotations():
    large = [Run(figures={f"figure number {n}": 123.456 for n in range(16)})] * 9
    text = kept_after(measured(day, benchmark=f"b{day}", before=large, runs=large) for day in range(40))
    assert len(text) <= 32 * 1024 and read_measurements(text)[-1].benchmark == "b39"


def test_a_damaged_annotation_reads_as_never_measured():
    assert read_measurements(kept_after([measured(0)])[:-9]) == ()


def test_the_order_of_a_jobs_keys_does_not_make_it_another_benchmark():
    def defined(**container):
        return definition_of(benchmark(job={"template": {"spec": {"containers": [container]}}}))

    assert defined(name="b", image="1") == defined(image="1", name="b") != defined(name="b", image="2")
