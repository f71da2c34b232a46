"""`gpurefit doctor` finds each trouble, says how to mend it, and writes nothing."""

import json
import os

import pytest

from cli.doctor.names import Check
from cli.doctor.rivals import neighbours, rivals
from cli.doctor.temporal import judge_access
from lab.cluster import write_policy
from models.policy import Policy
from tests import builders
from tests.harness.sre import run_cli


def findings(done) -> dict[str, dict]:
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    assert all(check["remedy"] for check in report["checks"] if check["status"] in ("warn", "fail"))
    return {check["name"]: check for check in report["checks"]}


def not_ok(found) -> dict[str, str]:
    return {name: check["status"] for name, check in found.items() if check["status"] != "ok"}


@pytest.mark.lab(nodes=4)
def test_a_sound_lab_passes_and_each_trouble_is_found(lab, sre):
    as_worker = {"KUBECONFIG": str(lab.directory.worker_kubeconfig)}
    lab.wait_for(lambda: sre("doctor", exits=None).returncode == 0, "the worker to poll")
    for env in ({}, as_worker, {"TEMPORAL_API_KEY": "never-checked", "TEMPORAL_TLS": "false"}):
        assert not_ok(findings(sre("doctor", "-o", "json", env=env))) == {"temporal-auth": "warn"}

    lab.deployment("head", node="gpu-0001")
    lab.pdb("head", max_unavailable=0)
    lab.annotate("gpu-0002", {"nvidia.com/gpu-driver-upgrade-enabled": "true"})
    lab.pod("driver", node="gpu-0003", gpus=0, labels={"app.kubernetes.io/component": "nvidia-driver"})
    lab.cordon("gpu-0000")
    found = findings(sre("doctor", "-o", "json", "--skip", "temporal-auth", exits=1))
    assert not_ok(found) == {
        "engine": "warn",
        "driver": "fail",
        "rivals": "fail",
        "disruption-budgets": "fail",
        "temporal-auth": "skipped",
    }
    for number, name in enumerate(["engine", "disruption-budgets", "rivals", "driver"]):
        assert f"gpu-000{number}" in found[name]["message"]
    assert "remedy: set upgradePolicy.autoUpgrade to false" in sre("doctor", exits=1).stdout
    sre("doctor", "--skip", "driver", "--skip", "rivals", "--skip", "disruption-budgets")

    lab.set_policy(mode="observe")
    assert set(not_ok(findings(sre("doctor", "-o", "json"))).values()) == {"warn"}

    write_policy(lab.api, "mode: enforcing")
    found = findings(sre("doctor", "-o", "json", env={"TEMPORAL_NAMESPACE": "misspelt"}, exits=1))
    assert (found["policy"]["status"], found["temporal"]["status"]) == ("fail", "fail")
    assert "misspelt" in found["temporal"]["message"]

    written = {each["objectRef"]["resource"] for each in sre.writes() if "(doctor)" in each["userAgent"]}
    assert written == {"selfsubjectreviews", "selfsubjectaccessreviews", "subjectaccessreviews"}


@pytest.mark.lab(nodes=1, worker=False)
def test_it_reports_without_temporal(lab, sre):
    breaker = {"breaker": {"reason": "9 nodes failed at once", "since": "2026-01-01T00:00:00Z"}}
    lab.api.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "gpurefit-ledger", "namespace": "gpurefit"},
            "data": {"ledger.json": json.dumps(breaker)},
        }
    )
    away = {"TEMPORAL_ADDRESS": os.environ["TEMPORAL_ADDRESS"]}
    found = findings(sre("doctor", "-o", "json", env=away, exits=1))
    assert not_ok(found) == {
        "engine": "warn",
        "temporal": "fail",
        "worker": "skipped",
        "temporal-auth": "skipped",
    }
    assert "9 nodes failed at once" in found["engine"]["message"]
    assert "Breaker:   OPEN" in sre("status").stdout


def test_it_reports_without_anything():
    found = findings(run_cli("doctor", "-o", "json"))
    assert list(found) == list(Check)
    assert [name for name, check in found.items() if check["status"] != "skipped"] == ["cluster", "temporal"]
    unknown = run_cli("doctor", "--skip", "temporl")
    assert unknown.returncode == 2 and "temporal" in unknown.stderr


@pytest.mark.parametrize(
    ("address", "admits_anyone", "status"),
    [
        ("temporal.invalid:7233", True, "fail"),
        ("temporal.invalid:7233", False, "ok"),
        ("[::1]:7233", True, "warn"),
        ("localhost:7233", True, "warn"),
    ],
)
def test_an_open_temporal_fails_unless_it_is_local(address, admits_anyone, status):
    assert judge_access(address, admits_anyone).status == status


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({}, None),
        ({"driver": {"upgradePolicy": {"enable": False}}}, None),
        ({"driver": {"upgradePolicy": {}}}, "AMD's operator upgrades"),
        ({"driver": {"upgradePolicy": {}}, "selector": {"pool": "elsewhere"}}, None),
        ({"driver": {"upgradePolicy": {}, "enable": False}}, None),
        ({"remediationWorkflow": {"enable": True}}, "AMD's operator repairs"),
    ],
)
def test_amds_operator_is_a_rival_only_where_it_acts(spec, words):
    config = {"metadata": {"namespace": "amd", "name": "default"}, "spec": spec}
    found = [message for message, _ in rivals(builders.snapshot_of(builders.node("a")), Policy(), [config])]
    assert found == ([f"{words} the nodes of DeviceConfig amd/default"] if words else [])


def test_kured_and_nvsentinel_count_only_on_gpu_nodes():
    snapshot = builders.snapshot_of(
        builders.node("a"),
        builders.node("b", labels={"dgxc.nvidia.com/nvsentinel-state": "draining"}),
        builders.node("cpu", gpus=None),
        [builders.pod(f"kured-{name}", name, owner="DaemonSet/kured") for name in ("a", "cpu")],
    )
    assert [message for message, _ in neighbours(snapshot, Policy())] == [
        "kured runs on a",
        "NVSentinel is quarantining or repairing b",
    ]
