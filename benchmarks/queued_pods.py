"""What pods that wait in a queue cost the worker, with every phase limit at one second.

python -m benchmarks.queued_pods --pods 10000
"""

import argparse
import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from temporalio.client import Client

from benchmarks.meters import cpu_seconds, peak_mebibytes, requests
from lab import cluster, stuck_pods
from lab.api import collection_of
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
        earlier, at_first = len([*requests(lab)]), cpu_seconds(lab, "worker")
        pods = [stuck_pods.pod(f"pod-{number}", "queue", queue="full") for number in range(options.pods)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda pod: lab.api.create(collection_of(pod), pod), pods))
        time.sleep(3)
        arrived = cpu_seconds(lab, "worker")
        time.sleep(options.seconds)
        waiting = cpu_seconds(lab, "worker") - arrived

        print(f"Worker CPU as they arrive: {1000 * (arrived - at_first) / options.pods:.2f} ms a pod")
        print(f"Worker CPU as they wait:   {waiting / options.seconds:.1%} of a core")
        print(f"Worker peak memory:        {peak_mebibytes(lab, 'worker')} MiB")
        print(f"Requests but watches:      {len([*requests(lab)]) - earlier}")
        print(f"Workflows:                 {asyncio.run(_workflows(lab))}")


async def _workflows(lab: Lab) -> int:
    return (await (await Client.connect(lab.temporal_address)).count_workflows()).count


if __name__ == "__main__":
    main()
