"""The plain JSON form, the choice of figures, and what holds for every reader."""

import json
import math
import random
import time

import pytest

from models.measurement import MOST_FIGURES, Run
from models.values import plain_line
from tests.scheduler.benchmarks.outputs import TABLE, diagnosis, gpu, nccl_json, read, speeds, styled

GOOD = '{"figures": {"tflops": 612.5}}'
FAILING = diagnosis({"name": "memory", "results": [gpu(0, "Fail")]})
SAMPLES = [
    ("json", f"warming up\n{GOOD}\ndone\n"),
    ("json", styled({"figures": {"a": 1250, "b": 2}, "failure": "wrong sum"})),
    ("nccl", TABLE),
    ("nccl", TABLE.replace("201.5 ", "201.5 FAILED")),
    ("nccl", nccl_json()),
    ("dcgm", styled(speeds(2, version=3))),
    ("dcgm", styled({"Overall Result": "Fail", "iterations": [speeds(1), FAILING]})),
    ("dcgm", styled({"iterations": [speeds(1), FAILING], "Overall Result": "Fail"})),
]


def printed(figures):
    return json.dumps({"figures": figures})


@pytest.mark.parametrize(
    "output",
    [
        GOOD,
        f"{{'loss': 1}}\n{GOOD}\nbye {{",
        f'{{"level": "info", "skipped": 2}}\n{GOOD}\n{{"level": "info"}}\n',
        f'config={{"device": <cuda>}}\n 50%|###\r100%|######{GOOD}',
        styled({"figures": {"tflops": 612.5}, "failure": None, "skipped": False, "note": {"a": []}}),
    ],
)
def test_json_is_found_among_log_lines(output):
    assert read("json", output) == Run(figures={"tflops": 612.5})


@pytest.mark.parametrize(
    ("output", "kind", "words"),
    [
        (f'{{"failure": "GPU 3 is wrong"}}\n{GOOD}', "failure", "GPU 3 is wrong"),
        (f'{GOOD}\n{{"failure": ""}}', "failure", "no reason"),
        (f'{GOOD}\n{{"failure": "GPU 3 is', "problem", "cut off or broken at line 2"),
        (f'{{"skipped": "no FP8"}}\n{GOOD}', "problem", "skipped: no FP8"),
        (f"{GOOD}\n{GOOD}", "problem", "2 objects"),
        ('{"tflops": 1}', "problem", "no JSON object"),
        (" \n", "problem", "printed nothing"),
        (GOOD + " " * 2**20, "problem", "1 MiB"),
        *((printed(each), "problem", "at least one") for each in ({}, [1], None)),
        *((printed({"a": each}), "problem", "not a number") for each in ("1", True, None)),
        *((printed({"a": each}), "problem", "positive") for each in (0, -1, math.nan, math.inf, 10**400)),
        (printed({f"n{index}": 1 for index in range(17)}), "problem", "17 figures"),
    ],
    ids=lambda value: value[:30],
)
def test_json_without_figures(output, kind, words):
    assert words in getattr(read("json", output), kind)


@pytest.mark.parametrize(("better", "odd"), [("higher", 1), ("lower", 900)])
def test_the_slow_one_of_many_gpus_is_kept(better, odd):
    for slow in range(72):
        figures = {f"rate/gpu{index}": odd if index == slow else 100 for index in range(72)} | {"sum": 5}
        assert read("json", printed(figures), better=better).figures == {"rate/worst": odd, "sum": 5}


def test_only_the_chosen_figures_need_be_positive():
    assert read("json", printed({"rate": 5, "errors": 0}), figures=["r*"]).figures == {"rate": 5}


def test_names_are_made_safe_and_stay_apart():
    names = ["x" * 80 + "1", "x" * 80 + "2", "a\nb", "a\tb", "a b", "\x1b]0;", "\ud800", ""]
    run = read("json", printed({name: index + 1 for index, name in enumerate(names)}))
    assert len(run.figures) == len(names)
    assert_well_formed(run)


def assert_well_formed(run):
    assert [run.figures is not None, bool(run.failure), bool(run.problem)].count(True) == 1
    message = run.failure or run.problem or ""
    assert len(message) <= 300 and message == plain_line(message)
    assert len(run.figures or {}) <= MOST_FIGURES
    for name, value in (run.figures or {}).items():
        assert 0 < len(name) <= 60 and name == plain_line(name) and 0 < value < math.inf
    assert Run.model_validate_json(run.model_dump_json()) == run


@pytest.mark.parametrize(("reader", "output"), SAMPLES, ids=range(len(SAMPLES)))
def test_a_truncated_output_gives_the_whole_result_or_none(reader, output):
    whole = read(reader, output)
    assert not whole.problem
    for end in range(len(output)):
        run = read(reader, output[:end])
        assert run.problem or run == whole, output[:end]


@pytest.mark.parametrize("seed", range(len(SAMPLES)))
def test_damaged_output_never_raises(seed):
    chance = random.Random(seed)
    junk = [
        "\n",
        "{",
        "}",
        '"',
        "null",
        "[]",
        "-",
        "e999",
        "nan",
        "N/A",
        "\x00",
        "\ud800",
        "\\ud800",
        "²",
        "٣",
        "9" * 5000,
    ]
    for _ in range(400):
        reader, output = SAMPLES[seed]
        for _ in range(chance.randint(1, 4)):
            start = chance.randrange(len(output) + 1)
            other = chance.choice([*junk, output[chance.randrange(len(output) + 1) :][:200]])
            output = output[:start] + other + output[start + chance.choice([0, 1, 5, 50]) :]
        assert_well_formed(read(reader, output, better=chance.choice(["higher", "lower"])))


@pytest.mark.parametrize(("reader", "sample"), [SAMPLES[index] for index in (1, 4, 5, 6)], ids=range(4))
def test_json_of_any_shape_never_raises(reader, sample):
    chance = random.Random(reader)

    def altered(value):
        if chance.random() < 0.03:
            return chance.choice(
                [None, True, -1, 10**400, math.nan, "\ud800" * 400, [], [None], {}, {"a": 1}]
            )
        if isinstance(value, dict):
            return {key: altered(each) for key, each in value.items()}
        return list(map(altered, value)) if isinstance(value, list) else value

    for _ in range(500):
        assert_well_formed(read(reader, json.dumps(altered(json.loads(sample)))))


@pytest.mark.parametrize(
    "piece", ['{"', '{"a":', "{ ", " ", "1 ", "1", "[1,", "\n", "# size count ", "# Avg bus bandwidth :"]
)
def test_a_megabyte_of_junk_is_read_quickly(piece):
    junk = piece * (1_000_000 // len(piece))
    began = time.process_time()
    for reader in ("json", "nccl", "dcgm"):
        assert read(reader, junk).problem
    assert_well_formed(read("nccl", TABLE.replace("# Out of", junk + "\n# Out of")))
    assert time.process_time() - began < 10
