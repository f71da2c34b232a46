"""The example benchmarks make valid Jobs, and the chart gives those Jobs what they need."""

import ast
import subprocess
from pathlib import Path

import pytest

from activities.host.benchmark_job import TASK, benchmark_manifest
from activities.host.task import labels_for
from kube import paths
from lab.api import collection_of
from models import keys
from models.document import read_document
from models.policy import Policy
from scheduler.common.text import digest
from tests.builders import node, parse
from tests.chart.rendering import only, render
from tests.chart.test_rights import ENFORCE, EVERYWHERE, places, rights

EXAMPLES = {
    name: benchmark
    for file in sorted((Path(__file__).parents[2] / "examples").glob("benchmarks-*.yaml"))
    for name, benchmark in read_document(Policy, file.read_bytes()).benchmarks.items()
}
JOB = f"gpurefit-{TASK}-{digest('any')}"


def job_of(name: str) -> dict:
    team = [f"gpu-{index}" for index in range(EXAMPLES[name].nodes)]
    labels = labels_for(TASK, "token", "uid")
    return benchmark_manifest(JOB, labels, parse(node(team[0])), team, name, EXAMPLES[name])


@pytest.mark.lab(nodes=0, worker=False)
def test_the_api_server_accepts_each_examples_job_and_the_service(lab):
    strictly = {"fieldValidation": "Strict", "dryRun": "All"}
    assert {each.reader for each in EXAMPLES.values()} == {"json", "nccl", "dcgm"}
    for name in EXAMPLES:
        assert lab.api.create(paths.OUR_JOBS, job_of(name), **strictly)
    service = only(render(), "Service", keys.BENCHMARK_SERVICE)
    assert lab.api.create(collection_of(service), service, **strictly)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_examples_script_parses(name):
    program, _, script = EXAMPLES[name].job["template"]["spec"]["containers"][0]["command"]
    if program == "python":
        ast.parse(script)
    else:
        subprocess.run([program, "-n"], input=script, text=True, check=True)


def test_the_service_gives_the_leader_its_name_before_it_is_ready():
    template = job_of("nccl-pair")["spec"]["template"]
    service = only(render(), "Service", template["spec"]["subdomain"])
    assert service["metadata"]["namespace"] == keys.NAMESPACE
    assert service["spec"]["clusterIP"] == "None" and service["spec"]["publishNotReadyAddresses"]
    selector = service["spec"]["selector"].items()
    assert selector <= template["metadata"]["labels"].items()
    assert not selector <= labels_for("reboot", "token", "uid").items()
    leader = {"name": "GPUREFIT_LEADER", "value": f"{JOB}-0.{service['metadata']['name']}"}
    assert leader in template["spec"]["containers"][0]["env"]


def test_enforce_mode_alone_grants_what_a_benchmark_needs():
    granted = rights(policy=ENFORCE | {"drain": {"suspend": False}}, rbac={"operators": False})
    needed = {
        "jobs.batch": ["create", "list", "watch", "delete"],
        "pods": ["list"],
        "pods/log": ["get"],
        "configmaps": ["create", "get", "patch"],
    }
    for resource, verbs in needed.items():
        assert all(places(granted, verb, resource) & {EVERYWHERE, keys.NAMESPACE} for verb in verbs), resource
    assert {("get", "nodes", EVERYWHERE), ("patch", "nodes", EVERYWHERE)} <= granted
