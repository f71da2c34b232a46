"""What each value does to the manifests, and which values are refused."""

import tomllib

import pytest
import yaml
from temporalio.envconfig import ClientConfig

from lab.cluster import CHART
from models.document import read_document
from models.policy import Policy
from tests.chart.rendering import helm, only, render, template
from worker.settings import read_settings


def pod_of(manifests):
    return only(manifests, "Deployment")["spec"]["template"]


def environment_of(pod):
    return {
        each["name"]: each.get("value") or each["valueFrom"] for each in pod["spec"]["containers"][0]["env"]
    }


def test_the_defaults():
    manifests = render()
    container = pod_of(manifests)["spec"]["containers"][0]
    version = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    assert only(manifests, "Deployment")["spec"]["replicas"] == 2
    assert container["image"] == f"gpurefit:{version}"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert only(manifests, "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    assert [each["metadata"]["name"] for each in manifests if each["kind"] == "ConfigMap"] == [
        "gpurefit-policy"
    ]
    assert not [each for each in manifests if "coreos" in each["apiVersion"]]


def test_helm_finds_no_fault_and_nothing_asks_the_cluster():
    linted = helm(
        "lint", "--strict", CHART, "-n", "gpurefit", "--set", "temporal.address=temporal.invalid:7233"
    )
    assert linted.returncode == 0, linted.stdout
    for file in (CHART / "templates").iterdir():
        assert "lookup" not in file.read_text() and ".Capabilities" not in file.read_text()


def test_parts_can_be_switched_off():
    off = {"create": False}
    manifests = render(
        worker={"replicas": 1}, serviceAccount=off, rbac=off, policyConfigMap=off, crds={"install": False}
    )
    assert sorted(each["kind"] for each in manifests) == ["Deployment", "Service", "Service"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"temporal": {"address": ""}}, "temporal.address: required"),
        ({"temporal": {"address": "https://temporal.invalid"}}, "/temporal/address"),
        ({"worker": {"replica": 3}}, "replica"),
        ({"policy": {"mode": "enforcing"}}, "/policy/mode"),
        ({"policy": {"budget": {"maxUnavailible": 3}}}, "maxUnavailible"),
        ({"policy": {"drain": {"timeout": "soon"}}}, "/policy/drain/timeout"),
        ({"policy": {"driver": {"allowedVersions": [31.40]}}}, "/policy/driver/allowedVersions"),
        ({"alertReceiver": {"enabled": True}}, "alertReceiver.tokenSecret.name: required"),
    ],
)
def test_a_mistake_is_named(values, words):
    refused = template(values)
    assert refused.returncode and words in refused.stderr


def test_another_namespace_is_refused():
    assert "use --namespace gpurefit" in template({}, namespace="ops").stderr


def test_the_policy_reaches_the_engine_unchanged():
    window = {"start": "22:00", "end": "06:00"}
    policy = Policy.model_validate(
        {
            "mode": "enforce",
            "scope": {"nodeSelector": {"gpu": "on"}},
            "budget": {"maxUnavailable": 1000000},
            "driver": {"allowedVersions": ["31.40"]},
            "scheduling": {"windows": [window]},
        }
    )
    stored = only(render(policy=policy.model_dump(mode="json")), "ConfigMap", "gpurefit-policy")
    assert read_document(Policy, stored["data"]["policy.yaml"]) == policy


def test_metadata_and_placement_pass_through():
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    digest = "sha256:" + "0" * 64
    manifests = render(
        image={"registry": "registry.invalid/", "digest": digest, "pullSecrets": ["pull"]},
        serviceAccount={"name": "ops", "annotations": {"role": "a"}},
        worker={
            "labels": {"team": "a"},
            "annotations": {"note": "b"},
            "podLabels": {"identity": "true", "app.kubernetes.io/name": "would-break-the-selector"},
            "podAnnotations": {"note": "c"},
            "nodeSelector": {"pool": "cpu"},
            "affinity": affinity,
            "priorityClassName": "high",
            "env": [{"name": "GPUREFIT_LOG_LEVEL", "value": "debug"}],
        },
    )
    deployment, pod = only(manifests, "Deployment"), pod_of(manifests)
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    assert (deployment["metadata"]["labels"]["team"], deployment["metadata"]["annotations"]) == (
        "a",
        {"note": "b"},
    )
    assert (pod["metadata"]["labels"]["identity"], pod["metadata"]["annotations"]["note"]) == ("true", "c")
    assert deployment["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert (spec["nodeSelector"], spec["affinity"], spec["priorityClassName"]) == (
        {"pool": "cpu"},
        affinity,
        "high",
    )
    assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == ("ops", [{"name": "pull"}])
    assert only(manifests, "ServiceAccount", "ops")["metadata"]["annotations"] == {"role": "a"}
    assert container["image"] == f"registry.invalid/gpurefit@{digest}"
    assert [each["value"] for each in container["env"] if each["name"] == "GPUREFIT_LOG_LEVEL"] == ["debug"]


def test_workers_roll_for_a_new_identity_but_not_for_a_new_policy():
    before = pod_of(render())
    assert pod_of(render(serviceAccount={"annotations": {"role": "a"}})) != before
    assert pod_of(render(policy={"mode": "enforce"})) == before


def test_the_worker_and_the_sdk_understand_the_environment(tmp_path, monkeypatch):
    tls = {"serverName": "frontend", "caSecret": {"name": "ca"}, "clientSecret": {"name": "client"}}
    manifests = render(
        temporal={"namespace": "fleet", "tls": tls, "apiKeySecret": {"name": "key"}},
        alertReceiver={"enabled": True, "tokenSecret": {"name": "hook"}},
        worker={"listenHost": "[::]", "secretMounts": [{"secretName": "aws", "mountPath": "/etc/aws"}]},
    )
    pod = pod_of(manifests)
    secrets = {
        each["name"]: each["secret"]["secretName"] for each in pod["spec"]["volumes"] if "secret" in each
    }
    mounted = {
        each["mountPath"]: secrets.get(each["name"]) for each in pod["spec"]["containers"][0]["volumeMounts"]
    }
    environment = environment_of(pod)
    assert environment.pop("TEMPORAL_API_KEY") == {"secretKeyRef": {"name": "key", "key": "api-key"}}
    for name, value in environment.items():
        if value.startswith("/"):
            folder, _, key = value.rpartition("/")
            (tmp_path / name).write_text(f"{mounted[folder]}/{key}")
        monkeypatch.setenv(name, str(tmp_path / name) if value.startswith("/") else value)

    options = ClientConfig.load_client_connect_config(disable_file=True)
    tls = options["tls"]
    assert (options["target_host"], options["namespace"], tls.domain) == (
        "temporal.invalid:7233",
        "fleet",
        "frontend",
    )
    assert tls.server_root_ca_cert == b"ca/ca.crt"
    assert (tls.client_cert, tls.client_private_key) == (b"client/tls.crt", b"client/tls.key")
    assert read_settings().http_address == ("::", 8080)
    assert (tmp_path / "GPUREFIT_ALERTS_TOKEN_FILE").read_text() == "hook/token"
    assert environment["GPUREFIT_ALERTS_ADDRESS"] == "[::]:8081"
    assert only(manifests, "Service", "gpurefit-alerts")["spec"]["ports"][0]["port"] == 8081
    assert mounted["/etc/aws"] == "aws"


def test_the_monitor_finds_the_metrics_port_and_the_dashboard_is_whole():
    on = {"enabled": True}
    manifests = render(telemetry={"serviceMonitor": on, "dashboard": on})
    monitor, service = only(manifests, "ServiceMonitor")["spec"], only(manifests, "Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    shipped = only(manifests, "ConfigMap", "gpurefit-dashboard")["data"]["gpurefit.json"]
    assert yaml.safe_load(shipped) == yaml.safe_load((CHART / "dashboards" / "gpurefit.json").read_text())
