"""With no kubeconfig, gpurefit is its pod's service account."""

import pytest
import yaml
from kubernetes.config import incluster_config

from tests.harness.sre import run_cli


@pytest.mark.lab(nodes=1, worker=False)
def test_requests_carry_the_service_accounts_token(lab, sre, tmp_path, monkeypatch):
    token = yaml.safe_load(lab.directory.worker_kubeconfig.read_text())["users"][0]["user"]["token"]
    (tmp_path / "token").write_text(token)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(lab.directory.certificate))
    monkeypatch.delenv("KUBECONFIG")
    port = str(lab.description.ports.api_server)
    pod = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}

    assert run_cli("stop", env=pod).returncode == 0

    assert {each["user"]["username"] for each in sre.writes()} == {"system:serviceaccount:gpurefit:gpurefit"}
