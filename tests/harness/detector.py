"""Reports faults on lab nodes, as the real detectors word them."""

from lab.api import NODES, STRATEGIC_PATCH
from lab.instance import Lab
from lab.simulator.reports import timestamp

JOB = {"template": {"spec": {"containers": [{"name": "main", "image": "lab.invalid/tool"}]}}}


def report(
    lab: Lab, node: str, kind: str, message: str = "", *, status: bool = True, reason: str = ""
) -> None:
    condition = {"type": kind, "status": str(status), "reason": reason or kind, "message": message}
    patch = {"status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]}}
    lab.api.patch(f"{NODES}/{node}/status", patch, STRATEGIC_PATCH)


def xid(lab: Lab, node: str, code: int, advice: str = "CONTACT_SUPPORT") -> None:
    message = (
        f"ErrorCode:{code} PCI:0000:3b:00 NVRM: Xid (PCI:0000:3b:00): {code} Recommended Action={advice};"
    )
    report(lab, node, "SysLogsXIDError", message, reason="SysLogsXIDErrorIsNotHealthy")


def withdraw(lab: Lab, node: str, kind: str = "SysLogsXIDError") -> None:
    report(lab, node, kind, "No Health Failures", status=False, reason=f"{kind}IsHealthy")
