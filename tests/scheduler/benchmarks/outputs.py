"""Made-up outputs in the formats of the programs that the readers read."""

import json

from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.readers import read_run

JOB = {"template": {"spec": {"containers": [{"name": "test", "image": "test.invalid/test"}]}}}
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 201.5 \n#\n"
HALF = "time   algbw   busbw  #wrong"
# The last row, in the three pieces in which the programs print it.
START = "  8589934592    2147483648     float     sum      -1"
FIRST, SECOND = "    31814  270.00  472.50       0", "    31697  271.00  474.25       0"
TABLE = f"""# nThread 1 nGpus 8 minBytes 8 maxBytes 8589934592 step: 2(factor)
#  Rank  0 Group  0 Pid     71 on     node-a device  0 [0000:18:00] Some GPU
#                                                     out-of-place                       in-place
#       size         count      type   redop    root     {HALF}     {HALF}
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
           8           2  float  sum  -1   31.20    0.00    0.00  0   30.90    0.00    0.00  0
   536870912   134217728  float  sum  -1  2236.9  240.00  420.00  0  2227.7  241.00  421.75  0
{START}{FIRST}{SECOND}
{FOOTER}"""


def read(reader, output, **settings):
    return read_run(Benchmark(job=JOB, reader=reader, **settings), output)


def nccl_json(wrong=0, **changes):
    def half(time, bandwidth):
        return {"time": time, "alg_bw": bandwidth / 1.75, "bus_bw": bandwidth, "nwrong": wrong}

    results = [
        {"size": 2**29, "out_of_place": None, "in_place": half(2227.7, 421.75)},
        {"size": 2**33, "out_of_place": half(31814, 472.5), "in_place": half(31697, 474.25)},
    ]
    report = {
        "env": ["TOKEN=hidden"],
        "results": results,
        "out_of_bounds": {"count": 0, "okay": True},
        "average_bus_bandwidth": {"bandwidth": 447.0, "okay": "unchecked"},
        "errors": [""],
    }
    return json.dumps(report | changes)


def gpu(index, status="Pass", *, info=(), warnings=(), version=4):
    if version == 3:
        result = {"gpu_id": str(index)} | (
            {"info": ", ".join(f"GPU {index} {each}" for each in info)} if info else {}
        )
    else:
        result = {"entity_group": "GPU", "entity_group_id": 1, "entity_id": index, "info": list(info)}
    return result | {"status": status} | ({"warnings": list(warnings)} if warnings else {})


def finding(text, severity, error_id=1):
    return {"warning": text, "error_id": error_id, "error_category": 2, "error_severity": severity}


def diagnosis(*tests, deployment=None, version=4):
    deployment = deployment or [{"name": "software", "results": [gpu(0, version=version)]}]
    categories = [
        {"category": "Deployment", "tests": deployment},
        {"category": "Hardware", "tests": list(tests)},
    ]
    return {"DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic": {"test_categories": categories}}


def speeds(gpus, version=4, gflops=lambda index: 50_000 + index):
    def pcie(index):
        return [
            f"GPU to Host bandwidth:\t\t{50 + index}.25 GB/s",
            f"Host to GPU bandwidth:\t\t{40 + index}.50 GB/s",
            f"bidirectional bandwidth:\t{80 + index}.00 GB/s",
            f"Host to GPU latency:\t\t2.{index}00 us",
        ]

    def burn(index):
        return [f"GPU {index} calculated at approximately {gflops(index):.2f} gigaflops during this test"]

    tests = [
        {"name": name, "results": [gpu(index, info=info(index), version=version) for index in range(gpus)]}
        for name, info in (("pcie", pcie), ("diagnostic", burn))
    ]
    return diagnosis(*tests, version=version)


def styled(report):
    return json.dumps(report, indent="\t", separators=(",", " : ")) + "\n"
