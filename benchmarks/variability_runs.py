"""Reads repeated runs of real GPUs, and deals them out as runs before and after a change."""

import csv
import math
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

# Two runs a side are the fewest that a policy may ask for.
FEWEST_RUNS = 4
MOST_STARTS = 5


class Gpu(NamedTuple):
    server: str
    times: list[float]
    """Oldest first."""


def read_gpus(path: Path) -> list[Gpu]:
    """Drops repeated rows and those without a date. A row that names no server gets its GPU's, if known."""
    times: defaultdict[str, dict[int, float]] = defaultdict(dict)
    servers: dict[str, str] = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if int(row["ts"]) > 0:
                times[row["uuid"]][int(row["ts"])] = float(row["perf"])
            if row["node"] != "-1":
                servers[row["uuid"]] = f"{row['cabinet']}-{row['node']}"
    return [
        Gpu(servers.get(uuid, uuid), [runs[at] for at in sorted(runs)])
        for uuid, runs in sorted(times.items())
    ]


def halves(gpus: list[Gpu], chance: random.Random) -> tuple[list[Gpu], list[Gpu]]:
    """A server's GPUs stay together, because they ran at the same time, and often in one job."""
    servers = sorted({gpu.server for gpu in gpus})
    first = set(chance.sample(servers, len(servers) // 2))
    return [gpu for gpu in gpus if gpu.server in first], [gpu for gpu in gpus if gpu.server not in first]


def stretches(gpu: Gpu, most: int) -> list[list[float]]:
    """Consecutive runs, from a few evenly spaced starts. Each is enough for one trial."""
    length = 2 * min(most, len(gpu.times) // 2)
    spare = len(gpu.times) - length
    starts = sorted({spare * step // (MOST_STARTS - 1) for step in range(MOST_STARTS)})
    return [gpu.times[start : start + length] for start in starts]


def borrowed(gpus: list[Gpu], most: int, chance: random.Random) -> list[list[list[float]]]:
    """Full stretches for each GPU, drawn from every run's deviation from the mean of its own GPU."""
    levels = [fmean(map(math.log, gpu.times)) for gpu in gpus]
    # Deviations from a mean of n runs are smaller than the noise, by this known factor.
    deviations = [
        (math.log(time) - level) * math.sqrt(len(gpu.times) / (len(gpu.times) - 1))
        for gpu, level in zip(gpus, levels, strict=True)
        for time in gpu.times
    ]
    return [
        [[math.exp(level + each) for each in chance.sample(deviations, 2 * most)] for _ in range(MOST_STARTS)]
        for level in levels
    ]
