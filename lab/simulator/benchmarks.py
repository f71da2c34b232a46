"""What a benchmark measures on simulated hosts, and how it prints that."""

import json
import random
from collections.abc import Sequence

from lab.faults import Fault
from lab.simulator.host import Host

_TFLOPS = 650.0
_BUS_GBPS = 360.0
_BETWEEN_NODES = 0.02
_BETWEEN_RUNS = 0.003
_SIZES = [2**power for power in range(23, 34, 2)]
_LATENCY_MICROSECONDS = 30
_HALF_HEADER = f"{'time':>9}{'algbw':>8}{'busbw':>8}{'#wrong':>8}"
_HALF_UNITS = f"{'(us)':>9}{'(GB/s)':>8}{'(GB/s)':>8}{'':>8}"


def output_of(benchmark: str, leader: Host, team: Sequence[Host]) -> str:
    """What the first pod prints. The faults are never spent, so that they hold over repeated runs."""
    printed = _allreduce(leader, team) if benchmark.startswith("allreduce") else _gemm(leader, team)
    unreadable = any(host.has(Fault.UNREADABLE_BENCHMARK) for host in team)
    return printed[: len(printed) // 2] if unreadable else printed


def _scatter(source: random.Random, sigma: float) -> float:
    """It is clipped, so that a healthy node never looks slow by chance."""
    return 1 + sigma * max(-2.0, min(2.0, source.gauss(0, 1)))


def _build_quality(host: Host, part: str) -> float:
    return _scatter(random.Random(f"{host.name}/{part}"), _BETWEEN_NODES)


def _gpu_speed(host: Host) -> float:
    speed = _build_quality(host, "gpu")
    if host.has(Fault.SLOW_WITH_NEW_DRIVER) and host.loaded != host.first_driver:
        speed *= 0.95
    return speed * (0.7 if host.has(Fault.SLOW_GPU) else 1)


def _link_speed(host: Host) -> float:
    return _build_quality(host, "link")


def _gemm(leader: Host, team: Sequence[Host]) -> str:
    tflops = _TFLOPS * min(map(_gpu_speed, team)) * _scatter(leader.chance, _BETWEEN_RUNS)
    return f"warming up\n{json.dumps({'figures': {'tflops': round(tflops, 2)}})}\n"


def _allreduce(leader: Host, team: Sequence[Host]) -> str:
    peak = _BUS_GBPS * min(map(_link_speed, team)) * _scatter(leader.chance, _BETWEEN_RUNS)
    if any(host.has(Fault.SLOW_LINK) for host in team):
        peak /= 2
    gpus = [(host.name, device) for host in team for device in range(host.visible_gpus)]
    bus_factor = 2 * (max(len(gpus), 2) - 1) / max(len(gpus), 2)
    lines = [
        f"# nThread 1 nGpus 1 minBytes {_SIZES[0]} maxBytes {_SIZES[-1]} step: 4(factor) "
        "warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid {100 + device:6} on {name:>10} device {device:2} Simulated GPU"
            for rank, (name, device) in enumerate(gpus)
        ),
        "#",
        f"#{'out-of-place':>74}{'in-place':>31}",
        f"#{'size':>11}{'count':>14}{'type':>10}{'redop':>8}{'root':>8}{_HALF_HEADER * 2}",
        f"#{'(B)':>11}{'(elements)':>14}{'':>26}{_HALF_UNITS * 2}",
    ]
    rates = []
    for size in _SIZES:
        microseconds = _LATENCY_MICROSECONDS + size * bus_factor / peak / 1e3
        algbw = size / microseconds / 1e3
        rates.append(algbw * bus_factor)
        half = f"{microseconds:9.1f}{algbw:8.2f}{rates[-1]:8.2f}{0:8}"
        lines.append(f"{size:12}{size // 4:14}{'float':>10}{'sum':>8}{-1:8}{half * 2}")
    lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {sum(rates) / len(rates):g}", "#"]
    return "\n".join(lines) + "\n"
