"""What pods that wait in a queue cost the worker, with every phase limit at one second.

python -m benchmarks.queued_pods --pods 10000
"""

import argparse
import asyncio
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from temporalio.client import Client

from lab import cluster, stuck_pods
from lab.api import collection_of
from lab.directory import read_json_lines
from lab.instance import Lab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=30, help="how long they then wait")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Lab.start(Path(folder), nodes=2) as lab:
        limits = dict.fromkeys(("placement", "sandbox", "imagePull", "initContainers", "crashing"), "1s")
        section = {"mode": "enforce", "deadline": "1d", "limits": limits}
        cluster.write_policy(
            lab.api, yaml.safe_dump(yaml.safe_load(cluster.lab_policy()) | {"podInit": section})
        )
        cluster.create_namespace(lab.api, "queue")
        time.sleep(3)
        requests, at_first = len(_requests(lab)), _cpu_seconds(lab)
        pods = [stuck_pods.pod(f"pod-{number}", "queue", queue="full") for number in range(options.pods)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda pod: lab.api.create(collection_of(pod), pod), pods))
        time.sleep(3)
        arrived = _cpu_seconds(lab)
        time.sleep(options.seconds)

        print(f"Worker CPU as they arrive: {1000 * (arrived - at_first) / options.pods:.2f} ms a pod")
        print(f"Worker CPU as they wait:   {(_cpu_seconds(lab) - arrived) / options.seconds:.1%} of a core")
        print(f"Worker peak memory:        {_peak_mebibytes(lab)} MiB")
        print(f"Requests but watches:      {_requests(lab)[requests:] or 'none'}")
        print(f"Workflows:                 {asyncio.run(_workflows(lab))}")


def _requests(lab: Lab) -> list[str]:
    entries = read_json_lines(lab.directory.audit_log)
    ours = (each for each in entries if each.get("userAgent", "").startswith("gpurefit/"))
    return [f"{each['verb']} {each['requestURI']}" for each in ours if each["verb"] != "watch"]


def _cpu_seconds(lab: Lab) -> float:
    fields = Path(f"/proc/{lab.processes.pid('worker')}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_mebibytes(lab: Lab) -> int:
    status = Path(f"/proc/{lab.processes.pid('worker')}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


async def _workflows(lab: Lab) -> int:
    return (await (await Client.connect(lab.temporal_address)).count_workflows()).count


if __name__ == "__main__":
    main()
