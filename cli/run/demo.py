"""What the demos share: the real engine, on a lab that lasts for one run."""

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer
import yaml

from cli.views.text import note, say
from lab import cluster, names
from lab.api import NODES
from lab.directory import Timings, read_json_lines
from lab.instance import Lab
from lab.referee.verdict import PROMISES, judge


@contextmanager
def demo_lab(nodes: int, stay: bool = False) -> Iterator[Lab]:
    """A lab that the engine's commands in this process work on, and that is judged at the end."""
    say(f"Starting a real Kubernetes control plane and Temporal, with {nodes} simulated GPU nodes...")
    began = time.monotonic()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="gpurefit-demo-") as folder,
            Lab.start(Path(folder), nodes=nodes, timings=Timings(install=1.5, reboot=2.5)) as lab,
        ):
            environment = lab.environment()
            # No setting that leads to the user's own cluster or Temporal may remain.
            os.environ.clear()
            os.environ.update(environment)
            policy = yaml.safe_load(cluster.lab_policy())
            policy["clusterName"] = "demo"
            policy["validation"]["timeout"] = "10s"
            cluster.write_policy(lab.api, yaml.safe_dump(policy))
            say(f"Ready after {time.monotonic() - began:.0f} s. Temporal's UI: {lab.temporal_ui}")
            say(f"Watch it live: {(page := lab.start_ui())}")
            yield lab
            _referee(lab)
            if stay:
                with suppress(KeyboardInterrupt):
                    say(f"The lab stays up until you press Ctrl-C. Its page: {page}")
                    signal.pause()
    except KeyboardInterrupt:
        note("Interrupted; the lab is down.")
        raise typer.Exit(1) from None


def summarize(lab: Lab) -> None:
    """From the lab's own records, not from what the engine says of itself."""
    nodes = lab.api.items(NODES)
    drivers = Counter(node["metadata"]["annotations"][names.LOADED_VERSION] for node in nodes)
    in_service = sum(not node["spec"].get("unschedulable") for node in nodes)
    answers = [
        entry["responseStatus"]["code"]
        for entry in read_json_lines(lab.directory.audit_log)
        if entry.get("objectRef", {}).get("subresource") == "eviction"
    ]
    say("Drivers loaded: " + ", ".join(f"{count} at {version}" for version, count in drivers.most_common()))
    say(f"In service:     {in_service} of {len(nodes)} nodes")
    say(f"Evictions:      {answers.count(201)}, and {answers.count(429)} put off by the PDB")


def _referee(lab: Lab) -> None:
    verdict = judge(lab)
    for violation in verdict.violations:
        say(f"Referee:        promise {violation.promise} is BROKEN: {violation.message}")
    if not verdict.ok:
        raise typer.Exit(1)
    say(f"Referee:        all {len(PROMISES)} promises kept")
