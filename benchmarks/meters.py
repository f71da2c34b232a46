"""What a lab's processes have used so far."""

import itertools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from lab.api import Object
from lab.directory import read_json_lines
from lab.instance import Lab
from tests.harness.outside import free_port


def cpu_seconds(lab: Lab, process: str) -> float:
    fields = Path(f"/proc/{lab.processes.pid(process)}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(lab: Lab, process: str) -> int:
    status = Path(f"/proc/{lab.processes.pid(process)}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def requests(lab: Lab) -> Iterator[Object]:
    """The engine's entries in the audit log, other than its watches."""
    for entry in read_json_lines(lab.directory.audit_log):
        if entry.get("userAgent", "").startswith("gpurefit/") and entry["verb"] != "watch":
            yield entry


class Stalls:
    """Asks a worker for its health and its metrics, as a kubelet and Prometheus would.

    The event loop that answers also sends the heartbeats, so a slow answer has delayed those too.
    """

    def __init__(self) -> None:
        self._port = free_port()
        self.environment = {"GPUREFIT_HTTP_ADDRESS": f"127.0.0.1:{self._port}"}
        self.longest = 0.0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._ask, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _ask(self) -> None:
        for turn in itertools.count():
            if self._done.wait(0.5):
                return
            began = time.monotonic()
            # Nothing listens while the worker is restarted.
            with suppress(OSError), closing(HTTPConnection("127.0.0.1", self._port)) as connection:
                connection.request("GET", "/healthz" if turn % 60 else "/metrics")
                connection.getresponse().read()
                self.longest = max(self.longest, time.monotonic() - began)
