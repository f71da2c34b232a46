"""A real install, upgrade and uninstall. The lab starts no containers, so a local worker uses the account."""

import json
import subprocess

import pytest

from lab import cluster, crds, credentials, names
from lab.api import ENGINE_CONFIG_MAPS, path_of
from tests.harness.fixture import LabFixture
from tests.harness.sre import Sre

N0 = "gpu-0000"
POLICY = f"{ENGINE_CONFIG_MAPS}/{names.POLICY}"
DEPLOYMENT = "/apis/apps/v1/namespaces/gpurefit/deployments/gpurefit"


@pytest.fixture
def bare_lab(tmp_path):
    """A lab of its own, without the account and the policy that the release is to bring."""
    with LabFixture.start(tmp_path / "lab", nodes=2, worker=False) as lab:
        for manifest in cluster.engine_account():
            lab.api.delete(path_of(manifest))
        lab.api.delete(POLICY)
        crds.remove(lab.api, *crds.ENGINE_KINDS)
        yield lab
        lab.finish()


def helm(lab, *arguments, values=None, check=True):
    command = [lab.directory.bin / "helm", *arguments, "--namespace", "gpurefit"]
    if values is not None:
        command += ["--set", f"temporal.address={lab.temporal_address}", "--values", "-"]
    done = subprocess.run(
        command, input=json.dumps(values), env=lab.environment(), capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def troubles(sre) -> dict[str, str]:
    checks = sre.json("doctor", "--skip", "temporal-auth", exits=None)["checks"]
    return {check["name"]: check["message"] for check in checks if check["status"] == "fail"}


def set_pod_security(lab, level):
    lab.kubectl(
        "label", "namespace", "gpurefit", f"pod-security.kubernetes.io/enforce={level}", "--overwrite"
    )


@pytest.mark.own_lab
def test_a_release_from_install_to_uninstall(bare_lab):
    lab, sre = bare_lab, Sre(bare_lab)
    release = ("gpurefit", cluster.CHART)
    receiver = {"alertReceiver": {"enabled": True, "tokenSecret": {"name": "hook"}}}

    set_pod_security(lab, "restricted")
    assert "can only read" in helm(lab, "install", *release, values=receiver).stdout
    lab.wait_for(lambda: lab.api.get(DEPLOYMENT)["status"].get("readyReplicas") == 2, "the restricted pods")
    assert troubles(sre).keys() == {"worker"}
    credentials.write_kubeconfig(
        lab.directory.worker_kubeconfig, lab.directory, cluster.engine_token(lab.api)
    )
    lab.start_worker()
    lab.wait_for(lambda: not troubles(sre), "the worker to poll")
    assert "observe mode" in sre("node", "drain", N0, exits=1).stderr
    assert not [each for each in lab.engine_requests() if each["responseStatus"]["code"] == 403]

    # Behind Helm's back, the mode changes but the rights do not.
    assert "Helm also writes" in sre("policy", "apply", "-f", "-", input="mode: enforce").stderr
    found = troubles(sre)
    assert "may not patch nodes" in found["permissions"] and "restricted" in found["pod-security"]
    values = {"policy": {"mode": "enforce", "budget": {"maxUnavailable": 1}}}
    assert "conflict" in helm(lab, "upgrade", *release, values=values, check=False).stderr
    helm(lab, "upgrade", *release, "--force-conflicts", values=values)
    set_pod_security(lab, "privileged")
    lab.wait_for(lambda: not troubles(sre), "the rights of enforce mode")
    assert sre.json("status")["budget"]["maxUnavailable"] == 1
    sre("node", "reboot", N0, "--wait")
    assert sre.boots(N0) == 1

    sre("stop", "--reason", "for an upgrade")
    helm(lab, "upgrade", *release, values=values | {"serviceAccount": {"annotations": {"role": "new"}}})
    assert lab.ledger()["stop"] == "for an upgrade"

    lab.kill_worker()
    helm(lab, "uninstall", "gpurefit")
    left = [path_of(each) for each in cluster.engine_account()] + [DEPLOYMENT, POLICY]
    assert not [path for path in left if lab.api.find(path)]
    assert lab.api.items(names.ROLLOUTS) == []
    assert (lab.ledger()["stop"], sre.cordoned()) == ("for an upgrade", [])
