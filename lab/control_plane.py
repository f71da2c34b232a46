"""The real servers, all on loopback: etcd, the Kubernetes control plane and Temporal."""

import dataclasses
import http.client
import os
import random
import secrets
import socket
from functools import cached_property
from pathlib import Path

from lab import credentials
from lab.api import Api
from lab.binaries import CLIENTS, lab_programs
from lab.directory import LabDirectory, Ports, write_private
from lab.processes import Processes, isolated_environment

MANIFESTS = Path(__file__).parent / "manifests"
_FEATURE_GATES = "DRAExtendedResource=true"
_TEMPORAL_SETTINGS = (
    # The limit is for each history shard. A real server has hundreds, and this has one.
    "history.transferProcessorMaxPollRPS=500",
    # One worker's pollers would be spread over four partitions, and miss the tasks of the others.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)
# A lab is short of cores rather than of memory: its Go programs collect garbage less often, and do not spin.
_GO_SETTINGS = {"GOGC": "300", "GOMAXPROCS": str(max((os.cpu_count() or 1) // 2, 1))}


def free_ports() -> Ports:
    """Below the range for outgoing connections, so that none is taken while its server restarts."""
    ports: set[int] = set()
    while len(ports) < len(dataclasses.fields(Ports)):
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.add(port)
    return Ports(*ports)


def answers_http(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


class ControlPlane:
    def __init__(self, directory: LabDirectory, processes: Processes) -> None:
        self._directory = directory
        self._processes = processes
        self._description = directory.description()
        self._ports = self._description.ports
        self._state = directory.state

    @cached_property
    def _programs(self) -> dict[str, Path]:
        return lab_programs()

    def start(self) -> None:
        # Only the clients go on the exported PATH: a folder of Kubernetes programs may hold a kubelet.
        for client in CLIENTS:
            (self._directory.bin / client).symlink_to(self._programs[client])
        self._write_credentials()
        self._launch_temporal()
        self._start_etcd()
        self.start_api_server()
        self._launch_controllers()
        self._wait_for_temporal()

    def start_api_server(self) -> None:
        self._launch(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{self._ports.etcd}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self._ports.api_server,
            endpoint_reconciler_type="none",
            tls_cert_file=self._directory.certificate,
            tls_private_key_file=self._state / "server.key",
            token_auth_file=self._state / "tokens.csv",
            authorization_mode="RBAC",
            service_account_key_file=self._state / "service-accounts.key",
            service_account_signing_key_file=self._state / "service-accounts.key",
            service_account_issuer="https://kubernetes.default.svc",
            service_cluster_ip_range="10.96.0.0/16",
            allow_privileged="true",
            # Simulated nodes register Ready; the plugin would taint each until a controller noticed.
            disable_admission_plugins="TaintNodesByCondition",
            delete_collection_workers=8,
            audit_policy_file=MANIFESTS / "audit-policy.yaml",
            audit_log_path=self._directory.audit_log,
            audit_log_maxsize=1_000_000,
            feature_gates=_FEATURE_GATES,
        )
        api = Api(self._directory, self._description.lab_token)
        self._processes.wait_until(api.is_ready, "the API server was ready", needs=["etcd", "kube-apiserver"])

    def start_temporal(self) -> None:
        self._launch_temporal()
        self._wait_for_temporal()

    def _write_credentials(self) -> None:
        server_key = credentials.write_key(self._state / "server.key")
        credentials.write_loopback_certificate(self._directory.certificate, server_key)
        credentials.write_key(self._state / "service-accounts.key")
        # The audit policy tells these users apart by name.
        tokens = {
            "admin": self._description.admin_token,
            "lab": self._description.lab_token,
            "controllers": secrets.token_hex(16),
        }
        rows = [f"{token},{user},{user},system:masters\n" for user, token in tokens.items()]
        write_private(self._state / "tokens.csv", "".join(rows))
        credentials.write_kubeconfig(self._directory.kubeconfig, self._directory, tokens["admin"])
        credentials.write_kubeconfig(self._state / "kubeconfig", self._directory, tokens["controllers"])

    def _start_etcd(self) -> None:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._ports.etcd, self._ports.etcd_peer))
        self._launch(
            "etcd",
            data_dir=self._state / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
            heartbeat_interval=20,
            election_timeout=100,
            unsafe_no_fsync="true",
            # Thousands of real-sized nodes outgrow the default database, and fill the memory with its log.
            quota_backend_bytes=8 * 2**30,
            snapshot_count=10_000,
            # Without it, a watch that names no resourceVersion times out on this etcd.
            experimental_watch_progress_notify_interval="1s",
        )
        self._processes.wait_until(
            lambda: answers_http(self._ports.etcd, "/health"), "it was ready", needs=["etcd"]
        )

    def _launch_controllers(self) -> None:
        shared = {
            "kubeconfig": self._state / "kubeconfig",
            "secure_port": 0,
            "leader_elect": "false",
            "kube_api_qps": 500,
            "kube_api_burst": 1000,
            "feature_gates": _FEATURE_GATES,
        }
        self._launch("kube-scheduler", **shared)
        self._launch(
            "kube-controller-manager",
            **shared,
            # The simulator marks silent nodes itself, so that Leases can be renewed rarely.
            node_monitor_grace_period="1h",
            node_monitor_period="2s",
            # Each sync visits every node. One at a time, a busy fleet's changes gather between them.
            concurrent_daemonset_syncs=1,
            root_ca_file=self._directory.certificate,
            flex_volume_plugin_dir=self._state / "volume-plugins",
        )

    def _launch_temporal(self) -> None:
        storage = {"db_filename": self._state / "temporal.db"} if self._description.temporal_on_disk else {}
        self._launch(
            "temporal",
            "server",
            "start-dev",
            *(f"--dynamic-config-value={setting}" for setting in _TEMPORAL_SETTINGS),
            ip="127.0.0.1",
            port=self._ports.temporal,
            http_port=self._ports.temporal_http,
            ui_port=self._ports.temporal_ui,
            namespace=self._directory.temporal_namespace(),
            **storage,
        )

    def _wait_for_temporal(self) -> None:
        path = f"/api/v1/namespaces/{self._directory.temporal_namespace()}/workflow-count"
        self._processes.wait_until(
            lambda: answers_http(self._ports.temporal_http, path), "it was ready", needs=["temporal"]
        )

    def _launch(self, program: str, *subcommand: str, **flags: object) -> None:
        options = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        environment = _GO_SETTINGS | isolated_environment() | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._processes.start(program, [str(self._programs[program]), *subcommand, *options], environment)
