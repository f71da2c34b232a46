"""Runs a whole `gpurefit rollout plan --snapshot` on real-sized objects, beside a bare `json.load`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec
import yaml

from benchmarks.planning import SPEC, synthetic_fleet
from tests.builders import NOW, Json, rfc3339

PODS_PER_NODE = 5
_BARE_LOAD = "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)"


def write_json(file: Path, items: Iterable[Json]) -> None:
    """As kubectl does, but an item at a time."""
    with file.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [')
        for index, item in enumerate(items):
            text = msgspec.json.format(json.dumps(item, sort_keys=True), indent=4)
            out.write(f"{',' if index else ''}\n{text}".replace("\n", "\n" + " " * 8))
        out.write(
            '\n    ],\n    "kind": "List",\n    "metadata": {\n        "resourceVersion": ""\n    }\n}\n'
        )


def write_yaml(file: Path, items: Iterable[Json]) -> None:
    with file.open("w") as out:
        out.write("apiVersion: v1\nitems:\n")
        for item in items:
            out.write(f"- {_block(item, '  ')}\n")
        out.write('kind: List\nmetadata:\n  resourceVersion: ""\n')


def _block(value: object, indent: str) -> str:
    """What `yaml.dump` writes, but it would take ten minutes for a large fleet."""
    if isinstance(value, list) and value:
        return f"\n{indent}".join(f"- {_block(each, indent + '  ')}" for each in value)
    if isinstance(value, dict) and value:
        lines = []
        for key, inner in sorted(value.items()):
            within = indent + "  " if isinstance(inner, dict) else indent
            gap = f"\n{within}" if inner and isinstance(inner, dict | list) else " "
            lines.append(f"{_word(key)}:{gap}{_block(inner, within)}")
        return f"\n{indent}".join(lines)
    return str(value) if isinstance(value, dict | list) else _word(value)


@lru_cache(maxsize=4096, typed=True)
def _word(scalar: object) -> str:
    return yaml.dump([scalar], Dumper=yaml.CSafeDumper, width=2**20)[2:-1]


def run(command: list[str], repeats: int) -> tuple[float, float, bytes]:
    """Returns the median CPU seconds, the highest peak in MiB, and what the command printed."""
    seconds, peaks = [], []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as out:
            process = subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            printed = out.read()
        if process.returncode:
            sys.exit(f"{' '.join(command)} ended with {process.returncode}:\n{printed.decode()[-2000:]}")
        seconds.append(usage.ru_utime + usage.ru_stime)
        peaks.append(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    return statistics.median(seconds), max(peaks), printed


def measure(size: int, formats: list[str], programs: list[str], repeats: int, folder: Path) -> None:
    def report(case: str, file: Path, seconds: float, peak: float) -> None:
        figures = f"{seconds:.1f} s | {seconds / bare[0]:.2f} | {peak:,.0f} MiB"
        print(f"| {size:,} | {case} | {file.stat().st_size / 1e6:,.0f} MB | {figures} |", flush=True)

    spec, files = folder / "spec.json", {each: folder / f"cluster.{each}" for each in ("json", "yaml")}
    spec.write_text(json.dumps({"name": SPEC.name, "version": SPEC.version}))
    write_json(files["json"], synthetic_fleet(size, pods_per_node=PODS_PER_NODE))
    if "yaml" in formats:
        write_yaml(files["yaml"], synthetic_fleet(size, pods_per_node=PODS_PER_NODE))
    bare = run([sys.executable, "-c", _BARE_LOAD, str(files["json"])], repeats)
    report("`json.load`", files["json"], *bare[:2])
    for program in programs:
        plan = [program, "rollout", "plan", "-f", str(spec), "--now", rfc3339(NOW), "--snapshot"]
        answers = set()
        for each in formats:
            seconds, peak, printed = run([*plan, str(files[each])], repeats)
            whose = "" if program == programs[0] else f", by {program}"
            report(f"`plan` from {each.upper()}{whose}", files[each], seconds, peak)
            answers.add(printed)
        if len(answers) > 1:
            sys.exit("the plans from JSON and from YAML differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 3000, 5000])
    parser.add_argument("--formats", nargs="+", choices=["json", "yaml"], default=["json", "yaml"])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--beside", nargs="+", default=[], metavar="GPUREFIT", help="other builds to measure")
    arguments = parser.parse_args()
    programs = [str(Path(sys.executable).with_name("gpurefit")), *arguments.beside]
    print(
        f"Synthetic and real-sized, {PODS_PER_NODE} pods to a node. Median CPU time of the whole process.\n"
    )
    print("| Nodes | | File | CPU | Times `json.load` | Peak RSS |\n|---|---|---|---|---|---|")
    for size in arguments.nodes:
        with tempfile.TemporaryDirectory() as folder:
            measure(size, arguments.formats, programs, arguments.repeats, Path(folder))


if __name__ == "__main__":
    main()
