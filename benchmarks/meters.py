"""What a lab's processes have used so far."""

import os
from collections.abc import Iterator
from pathlib import Path

from lab.api import Object
from lab.directory import read_json_lines
from lab.instance import Lab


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
