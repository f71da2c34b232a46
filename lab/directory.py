"""The folder that holds one lab: where each file is, and what the lab was started with."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from lab.errors import BadInput


@dataclass(frozen=True)
class Timings:
    """Seconds that a simulated host takes. The node annotation `lab/<name>-seconds` overrides each."""

    install: float = 0.3
    reboot: float = 1.0
    slow_return: float = 6.0
    # How long Ready outlives a silent kubelet, and the feature-discovery label a reboot.
    ready_lingers: float = 2.5
    label_lingers: float = 0.5
    # From a task pod's admission until its command runs, and from then until its status says so.
    task_start: float = 0.05
    status_lags: float = 0.15
    # How long GPUs stay allocatable without their device plugin, and how long they take to return with it.
    gpus_linger: float = 0.3
    gpus_return: float = 0.2
    # From a boot until the health monitors have withdrawn their faults.
    monitors_start: float = 0.3
    benchmark: float = 0.1


@dataclass(frozen=True)
class Ports:
    etcd: int
    etcd_peer: int
    api_server: int
    temporal: int
    temporal_http: int
    temporal_ui: int
    simulator: int


@dataclass(frozen=True)
class Description:
    """What another process needs to work with a lab."""

    ports: Ports
    timings: Timings
    lab_token: str
    admin_token: str
    planted_secret: str
    temporal_on_disk: bool


class LabDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.description_file = self.root / "lab.json"
        self.env = self.root / "env"
        self.kubeconfig = self.root / "kubeconfig"
        self.worker_kubeconfig = self.root / "worker.kubeconfig"
        self.audit_log = self.root / "audit.jsonl"
        self.record = self.root / "record.jsonl"
        self.bin = self.root / "bin"
        self.journals = self.root / "journals"
        self.logs = self.root / "logs"
        self.state = self.root / "state"
        self.certificate = self.state / "server.crt"
        self.processes = self.state / "processes"
        self.reset_time = self.state / "reset-time"
        self.uptime = self.state / "uptime.jsonl"
        self.temporal_namespace_file = self.state / "temporal-namespace"

    def log(self, process: str) -> Path:
        return self.logs / f"{process}.log"

    def journal(self, node: str) -> Path:
        return self.journals / f"{node}.jsonl"

    def judged_since(self) -> float:
        """When the lab was last reset. What happened before is not judged again."""
        return float(self.reset_time.read_text()) if self.reset_time.exists() else 0.0

    def temporal_namespace(self) -> str:
        file = self.temporal_namespace_file
        return file.read_text() if file.exists() else "default"

    def description(self) -> Description:
        try:
            saved = json.loads(self.description_file.read_text())
            saved |= {"ports": Ports(**saved["ports"]), "timings": Timings(**saved["timings"])}
            return Description(**saved)
        except (OSError, ValueError, KeyError, TypeError):
            raise BadInput(f"--dir: {self.root} holds no lab; start one with `gpurefit lab up`") from None

    def drop_databases(self) -> None:
        """They are most of a stopped lab's size, and no lab starts from them again."""
        shutil.rmtree(self.state / "etcd", ignore_errors=True)
        for file in self.state.glob("temporal.db*"):
            file.unlink()

    def prepare(self, description: Description) -> None:
        """Makes room for a new lab, removing an earlier lab's files and nobody else's."""
        files = [self.description_file, self.env, self.kubeconfig, self.worker_kubeconfig]
        files += [self.audit_log, self.record]
        folders = [self.bin, self.journals, self.logs, self.state, self.processes]
        if taken := [path.name for path in files + folders if path.exists()]:
            try:
                self.description()
            except BadInput:
                raise BadInput(f"--dir: {self.root} is not a lab, and its {taken[0]} is in the way") from None
        write_private(self.description_file, json.dumps(asdict(description), indent=2))
        for file in files[1:]:
            write_private(file, "")
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(mode=0o700)


def write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Every complete line; the file's writer may be in the middle of one more."""
    if path.exists():
        with path.open("rb") as file:
            yield from map(json.loads, takewhile(lambda line: line.endswith(b"\n"), file))


def log_tail(path: Path, lines: int = 20) -> str:
    return "\n".join(path.read_text(errors="replace").splitlines()[-lines:]) if path.exists() else ""
