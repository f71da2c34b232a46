"""Turns what a benchmark's Job printed into its result."""

import re
from collections.abc import Callable

from models.measurement import Run
from models.policy.benchmarks import Benchmark, Better, Reader
from models.values import plain_line
from scheduler.benchmarks.dcgm_reader import read_dcgm
from scheduler.benchmarks.figure_choice import choose_figures
from scheduler.benchmarks.json_reader import read_json
from scheduler.benchmarks.nccl_reader import read_nccl
from scheduler.benchmarks.reading import Failed, NoResult, Reading

MOST_OUTPUT_BYTES = 2**20
LONGEST_MESSAGE = 300

_READERS: dict[Reader, Callable[[str, Better], Reading]] = {
    "json": lambda output, _: read_json(output),
    "nccl": read_nccl,
    "dcgm": read_dcgm,
}
_DECORATION = re.compile(
    r"""
    \x1b\[[0-9;?]*+[A-Za-z]                           # A terminal's colours.
    | \[\d++,\d++\](?:\[[^\]\n]{1,80}\])?<std(?:out|err)>:  # Open MPI's tag, which can fall inside a line.
    | ^\ *+(?:\[\d++\]|\d++:)\                        # The rank, as MPICH and srun put it.
    """,
    re.VERBOSE | re.MULTILINE,
)


def read_run(benchmark: Benchmark, output: str) -> Run:
    """Whatever the output is, the answer is figures, a failure or a problem."""
    try:
        return Run(
            figures=choose_figures(benchmark, _READERS[benchmark.reader](_plain(output), benchmark.better))
        )
    except Failed as failure:
        return Run(failure=_bounded(str(failure)))
    except NoResult as problem:
        return Run(problem=_bounded(str(problem)))


def _plain(output: str) -> str:
    # No more of a log is fetched, and what came after might have been a failure.
    if len(output.encode(errors="replace")) >= MOST_OUTPUT_BYTES:
        raise NoResult("the output is cut off at 1 MiB; have the Job print less")
    if not output.strip():
        raise NoResult("the Job printed nothing")
    return _DECORATION.sub("", output.replace("\r\n", "\n").replace("\r", "\n"))


def _bounded(message: str) -> str:
    plain = plain_line(message)
    return plain if len(plain) <= LONGEST_MESSAGE else plain[: LONGEST_MESSAGE - 3] + "..."
