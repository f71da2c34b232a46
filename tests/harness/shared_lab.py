"""One control plane for many tests."""

import pytest

from lab import crds
from lab.operators import manifests
from tests.harness.fixture import LabFixture
from tests.harness.reset import reset

_SERVERS = {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "temporal", "simulator"}


class SharedLab:
    """The lab of one pytest process. It is started on first use, and again if a test has broken it."""

    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self._lab: LabFixture | None = None

    def clean(self, nodes: int, worker: bool, dra: bool, backend: str = "host") -> LabFixture:
        if self._lab is None or not set(self._lab.processes.running()) >= _SERVERS:
            self.stop()
            self._lab = LabFixture.start(self._folders.mktemp("lab"), nodes=0, worker=False)
        lab = self._lab
        # A running worker learns of new kinds only after a moment.
        new_kinds = backend != "host" and not all(
            lab.api.find(f"{crds.DEFINITIONS}/{each.name}") for each in manifests.DEFINITIONS
        )
        for name in lab.workers():
            if new_kinds or not (name == "worker" and worker and lab.worker_is_stock):
                lab.kill_worker(name)
        lab.expected_violations.clear()
        lab.backend = backend
        reset(lab, nodes, dra, backend)
        if worker and not lab.workers():
            lab.start_worker()
        return lab

    def stop(self) -> None:
        if self._lab:
            self._lab.stop()
