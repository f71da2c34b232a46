"""The table and the JSON of nccl-tests and rccl-tests."""

import random
from pathlib import Path

import pytest

from lab.simulator.benchmarks import output_of
from tests.lab.test_benchmarks import host
from tests.scheduler.benchmarks.outputs import FIRST, FOOTER, HALF, SECOND, START, TABLE, nccl_json, read

REAL = Path(__file__).resolve().parents[4] / "shared" / "outputs"
SPREAD = "  31000.1  32000.2  31900.3     1.20"
LOG = "node-a:71:71 [0] NCCL INFO Channel 00 : 0 1 via P2P\n"
OLD_HALF = "time algbw busbw error"


def table(columns, *rows):
    return "\n".join([f"#  size  count  {columns}", *rows, FOOTER])


def prefixed(prefix):
    return "".join(prefix + line for line in TABLE.splitlines(keepends=True))


VARIANTS = {
    "old": table(
        f"type redop {OLD_HALF} {OLD_HALF}", "8589934592 1 float sum 31814 270 472.5 2e-07 1 2 3 2e-07"
    ),
    "old, blank operation": table(f"type redop {OLD_HALF}", "8589934592 1 float    31814 270 472.5 N/A"),
    "old, no operation": table(f"type root {OLD_HALF}", "8589934592 1 float 0 31814 270 472.5 N/A"),
    "in place only": "rccl-tests: Version develop:1a2b3c\n" + table(f"type redop root {HALF}", START + FIRST),
    "rccl's algorithm": table(
        f"type redop root {HALF} {HALF} algo proto nchannels", f"{START}{FIRST}{SECOND}  RING  SIMPLE  32"
    ),
    "per iteration": table(
        f"type redop root {HALF} i_min i_max i_p99 i_cv% {HALF} i_min i_max i_p99 i_cv% timestamp",
        f"{START}{FIRST}{LOG}{SPREAD}{SECOND}{SPREAD}  2026-01-02 03:04:05",
    ),
    "timestamps": TABLE.replace("#wrong\n", "#wrong timestamp\n").replace(
        "  0\n", "  0  2026-01-02 03:04:05\n"
    ),
    "cpu time": TABLE.replace(" time ", " cputime "),
    "exponents": TABLE.replace("472.50", "4.725e+02").replace("31814", "3.1814e+04"),
    "trimmed size": TABLE.replace("  8589934592  ", "  8589934464  "),
    "log between rows": TABLE.replace(START, LOG + START),
    "log inside a row": TABLE.replace(START + FIRST, f"{START}{LOG}12 ranks ready\n{FIRST}{LOG}{LOG}"),
    "host named by digits": TABLE.replace(START + FIRST, f"{START}10-0-{LOG}{FIRST}10-0-{LOG}"),
    "unfinished line before a row": TABLE.replace(START, "loading" + START),
    "open mpi": prefixed("[1,0]<stdout>:").replace(START, f"{START}\n[1,9]<stdout>:{LOG}[1,0]<stdout>:"),
    "mpich": prefixed("[0] ").replace(START, f"{START}{LOG}[0] "),
    "srun": prefixed(" 0: ").replace(START, f"{START}{LOG} 0: "),
    "crlf": TABLE.replace("\n", "\r\n"),
    "colours": TABLE.replace("472.50", "\x1b[1;32m472.50\x1b[0m"),
    "json": "starting\n" + nccl_json(),
    "table and json": TABLE + nccl_json(),
}


@pytest.mark.parametrize("output", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_gives_the_largest_size(output):
    assert output != TABLE
    assert read("nccl", output).figures == {"8G": 472.5}
    assert read("nccl", output, better="lower").figures == {"8G": 31814}


def test_patterns_choose_sizes():
    assert read("nccl", TABLE, figures=["*M", "8G"]).figures == {"512M": 420, "8G": 472.5}
    assert read("nccl", nccl_json(), figures=["512M"]).figures == {"512M": 421.75}
    assert read("nccl", TABLE, figures=["8"], better="lower").figures == {"8": 31.2}
    assert read("nccl", TABLE, figures=["8G", "16G"]).problem.endswith("'16G'; the output has 512M, 8, 8G")
    assert "'8' is 0" in read("nccl", TABLE, figures=["*"]).problem


def test_repeated_sizes_give_their_mean():
    output = table(f"type redop root {HALF}", START + FIRST, START + FIRST.replace("472.50", "400.50"))
    assert read("nccl", output).figures == {"8G": 436.5}


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (TABLE.replace("0 OK", "2 FAILED"), "wrong values"),
        (TABLE.replace(SECOND, SECOND[:-5] + "1e+06"), "wrong values at the size 8G"),
        (TABLE.replace("201.5 ", "201.5 FAILED"), "NCCL_TESTS_MIN_BW"),
        (TABLE + TABLE.replace("0 OK", "1 FAILED"), "wrong values"),
        (nccl_json(wrong=3), "wrong values"),
        (nccl_json(out_of_bounds={"count": 1, "okay": False}), "wrong values"),
        (nccl_json(average_bus_bandwidth={"okay": False}), "NCCL_TESTS_MIN_BW"),
    ],
)
def test_failures(output, words):
    assert words in read("nccl", output).failure


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (TABLE.replace(FOOTER, ""), "cut off"),
        (
            TABLE.replace(FOOTER, "node-a: Test NCCL failure x.cu:1 'remote process exited'\n"),
            "process exited",
        ),
        ("node-a: Test CUDA failure x.cu:1 'no device'\n", "no device"),
        (TABLE * 2, "2 tables"),
        (nccl_json() * 2, "2 reports"),
        (TABLE.replace(FIRST, ""), "row for 8589934592 bytes"),
        (TABLE.replace("420.00", "\n"), "row for 536870912 bytes"),
        (TABLE.replace("472.50", "0.00"), "'8G' is 0"),
        (TABLE.replace("472.50", "inf"), "'8G' is inf"),
        (table(f"type redop root {HALF}"), "no rows"),
        (table("type busbw"), "header lacks"),
        (nccl_json(out_of_bounds=None), "not a whole report"),
    ],
)
def test_problems(output, words):
    assert words in read("nccl", output).problem


def test_log_lines_between_the_pieces_of_rows_change_nothing():
    chance = random.Random(1)
    for _ in range(200):
        pieces = [START, FIRST, SECOND, "\n"]
        row = "".join(chance.choice(["", LOG, "\n" + LOG, LOG * 2]) + piece for piece in pieces)
        assert read("nccl", TABLE.replace("".join(pieces), row)).figures == {"8G": 472.5}, row


def test_the_labs_table_is_read():
    team = [host("gpu-0000"), host("gpu-0001")]
    assert read("nccl", output_of("allreduce", team[0], team)).figures == {"8G": pytest.approx(360, rel=0.05)}


@pytest.mark.skipif(not REAL.is_dir(), reason="the logs of real runs are not beside this checkout")
@pytest.mark.parametrize("name", ["allreduce", "allgather", "alltoall"])
def test_real_logs(name):
    output = (REAL / f"nccl_{name}.log").read_text()
    last = output.splitlines()[-4].split()
    assert read("nccl", output).figures == {"8G": float(last[-6])}
    assert read("nccl", output, better="lower").figures == {"8G": float(last[-8])}
    assert len(read("nccl", output, figures=["*M", "*G"]).figures) == 14
    assert all(read("nccl", output[:end]).problem for end in range(output.rindex("\n#")))
