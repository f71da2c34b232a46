"""One lab, as the command line, the demo and the tests drive it."""

import contextlib
import fcntl
import os
import re
import secrets
import shlex
import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from lab import cluster, credentials, faults, workflow_runs
from lab.api import Api, Object
from lab.binaries import lab_programs
from lab.control_plane import ControlPlane, free_ports
from lab.directory import Description, LabDirectory, Timings, read_json_lines, write_private
from lab.errors import BadInput
from lab.operators.install import install_operator
from lab.processes import Processes, isolated_environment, python_module
from lab.simulator.remote import SimulatorRemote
from lab.warden import Warden

_FLEET_NEEDS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "simulator")
_PAGE = re.compile(r"page: (http://\S+)\n")


class Lab:
    """`Lab.start(folder)` makes a lab, and `Lab(folder)` takes hold of one that exists."""

    def __init__(self, folder: Path) -> None:
        self.directory = LabDirectory(folder)
        self.description = self.directory.description()
        self.processes = Processes(self.directory)
        self.simulator = SimulatorRemote(self.description)
        self.temporal_address = f"127.0.0.1:{self.description.ports.temporal}"
        self.temporal_ui = f"http://127.0.0.1:{self.description.ports.temporal_ui}"
        self._control_plane = ControlPlane(self.directory, self.processes)
        self._warden: Warden | None = None

    @classmethod
    def start(
        cls,
        folder: Path,
        *,
        nodes: int = 8,
        worker: bool = True,
        dra: bool = False,
        backend: str = "host",
        timings: Timings | None = None,
        temporal_on_disk: bool = False,
    ) -> Self:
        """Returns once the lab is ready. It ends with this process, unless it is detached."""
        directory = LabDirectory(folder)
        with _starting_alone(directory):
            lab_programs()
            lab_token, admin_token, secret = (secrets.token_hex(16) for _ in range(3))
            directory.prepare(
                Description(
                    free_ports(), timings or Timings(), lab_token, admin_token, secret, temporal_on_disk
                )
            )
            lab = cls(folder)
            lab._warden = Warden(directory)
            try:
                lab._bring_up(nodes, dra, backend)
                if worker:
                    lab.start_worker()
            except BaseException:
                lab.stop()
                raise
        return lab

    def detach(self) -> None:
        """Lets the lab outlive this process."""
        if self._warden:
            self._warden.dismiss()
            self._warden = None

    def stop(self) -> None:
        self.processes.stop_all()
        self.directory.drop_databases()
        self.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @cached_property
    def api(self) -> Api:
        """An administrator whose requests stay out of the audit log."""
        return Api(self.directory, self.description.lab_token)

    @property
    def temporal_namespace(self) -> str:
        return self.directory.temporal_namespace()

    def use_temporal_namespace(self, name: str) -> None:
        """Creates it. Workers and commands that start from now on use it."""
        workflow_runs.create_namespace(self.temporal_address, name)
        self.directory.temporal_namespace_file.write_text(name)

    def environment(self) -> dict[str, str]:
        """A whole environment for a command that should work on this lab."""
        path = os.pathsep.join([str(self.directory.bin), os.environ.get("PATH", os.defpath)])
        return isolated_environment() | self._connection_settings() | {"PATH": path}

    def wait_for_fleet(self, nodes: int = 0) -> None:
        """Waits until every simulated node is Ready and offers its GPUs, with its operands running.

        It is the more patient, the more `nodes` there are.
        """
        self.processes.wait_until(self.simulator.is_serving, "the simulator was ready", needs=_FLEET_NEEDS)
        self.simulator.catch_up()
        self.processes.wait_until(
            self.simulator.is_settled, "the nodes were ready", needs=_FLEET_NEEDS, extra_seconds=nodes / 2
        )

    def inject(self, node: str, fault: str, persistent: bool = False) -> None:
        faults.inject(self.api, node, fault, persistent)
        # The host must know of the fault before it sees a pod that the caller creates next.
        self.simulator.catch_up()

    def withdraw(self, node: str, fault: str) -> None:
        faults.withdraw(self.api, node, fault)
        self.simulator.catch_up()

    def journal(self, node: str) -> list[Object]:
        return list(read_json_lines(self.directory.journal(node)))

    def workers(self) -> list[str]:
        return [name for name in self.processes.running() if name.startswith("worker")]

    def start_worker(
        self,
        name: str = "worker",
        *,
        admin: bool = False,
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Returns once it is ready. Further workers need other names that begin with `worker`."""
        if not name.startswith("worker"):
            raise BadInput(f"a worker's name begins with 'worker', unlike {name!r}")
        kubeconfig = self.directory.kubeconfig if admin else self.directory.worker_kubeconfig
        settings = {"KUBECONFIG": str(kubeconfig), "PYTHONUNBUFFERED": "1", **(environment or {})}
        log = self.directory.log(name)
        earlier = log.stat().st_size if log.exists() else 0
        self._launch_worker(name, ["worker", *arguments], self.environment() | settings)
        self.processes.wait_until(
            lambda: b"worker ready" in log.read_bytes()[earlier:], "it was ready", needs=[name]
        )

    def kill_worker(self, name: str = "worker", how: signal.Signals = signal.SIGKILL) -> None:
        self.processes.stop(name, how=how)

    def start_ui(self, port: int = 0, kubeconfig: Path | None = None) -> str:
        """Returns the address of `gpurefit ui`, once it serves. Its process is named `ui`."""
        log, settings = self.directory.log("ui"), {"KUBECONFIG": str(kubeconfig or self.directory.kubeconfig)}
        log.write_text("")
        self.processes.start(
            "ui", python_module("cli", "ui", f"--port={port}"), self.environment() | settings
        )
        self.processes.wait_until(lambda: _PAGE.search(log.read_text()), "it served", needs=["ui"])
        return str(_PAGE.findall(log.read_text())[0])

    def stop_temporal(self) -> None:
        """Workflows survive this only in a lab started with `temporal_on_disk`."""
        self.processes.stop("temporal")

    def start_temporal(self) -> None:
        self._control_plane.start_temporal()

    def restart_temporal(self) -> None:
        self.stop_temporal()
        self.start_temporal()

    def stop_api_server(self) -> None:
        self.processes.stop("kube-apiserver")

    def start_api_server(self) -> None:
        self._control_plane.start_api_server()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def _launch_worker(self, name: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.processes.start(name, python_module("cli", *arguments), environment)

    def _bring_up(self, nodes: int, dra: bool, backend: str) -> None:
        self._control_plane.start()
        self.processes.start("simulator", python_module("lab.simulator", str(self.directory.root)))
        token = cluster.install_engine_account(self.api, self.description.planted_secret)
        credentials.write_kubeconfig(self.directory.worker_kubeconfig, self.directory, token)
        cluster.write_policy(self.api, cluster.lab_policy(backend))
        cluster.install_engine_kinds(self.api)
        cluster.install_operands(self.api, dra)
        if backend != "host":
            install_operator(self.api, backend, dra)
        cluster.create_nodes(self.api, nodes, backend)
        self.wait_for_fleet(nodes)
        exports = [
            f"export {key}={shlex.quote(value)}\n" for key, value in self._connection_settings().items()
        ]
        exports.append(f'export PATH={shlex.quote(str(self.directory.bin))}:"$PATH"\n')
        write_private(self.directory.env, "".join(exports))

    def _connection_settings(self) -> dict[str, str]:
        return {
            "GPUREFIT_LAB_DIR": str(self.directory.root),
            "KUBECONFIG": str(self.directory.kubeconfig),
            "KUBECACHEDIR": str(self.directory.state / "kubectl-cache"),
            "TEMPORAL_ADDRESS": self.temporal_address,
            "TEMPORAL_NAMESPACE": self.temporal_namespace,
            "TEMPORAL_UI_URL": self.temporal_ui,
        }


@contextlib.contextmanager
def _starting_alone(directory: LabDirectory) -> Iterator[None]:
    try:
        directory.root.mkdir(parents=True, exist_ok=True)
        handle = os.open(directory.root, os.O_RDONLY)
    except OSError as error:
        raise BadInput(f"--dir: cannot use {directory.root} as a folder: {error.strerror}") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"--dir: a lab is already starting in {directory.root}") from None
        if Processes(directory).running():
            raise BadInput(
                f"--dir: a lab is already running in {directory.root}; `gpurefit lab down` ends it"
            )
        yield
    finally:
        os.close(handle)
