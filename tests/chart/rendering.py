"""Renders the chart with the real helm, and no cluster."""

import json
import os
import subprocess

import yaml

from lab.binaries import lab_programs
from lab.cluster import CHART


def helm(*arguments, input="") -> subprocess.CompletedProcess:
    command = [str(lab_programs()["helm"]), *map(str, arguments), "--kubeconfig", os.devnull]
    return subprocess.run(command, input=input, capture_output=True, text=True)


def template(values: dict, namespace: str = "gpurefit") -> subprocess.CompletedProcess:
    values = values | {"temporal": {"address": "temporal.invalid:7233"} | values.get("temporal", {})}
    return helm("template", "gpurefit", CHART, "-n", namespace, "-f", "-", input=json.dumps(values))


def render(**values) -> list[dict]:
    done = template(values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def only(manifests: list[dict], kind: str, name: str = "gpurefit") -> dict:
    (found,) = [each for each in manifests if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def alert_rules(**settings) -> dict:
    """As Prometheus reads them from a file."""
    return only(render(telemetry={"alerts": {"enabled": True, **settings}}), "PrometheusRule")["spec"]
