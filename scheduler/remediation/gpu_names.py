"""Finds how a detector, an alert or the kernel names a GPU: as `uuid=`, `serial=`, `pci=` or `index=`."""

import re
from collections.abc import Mapping

from models.values import plain_line
from scheduler.common.parsing import whole_number
from scheduler.fleet.identities import pci_addresses
from scheduler.remediation.xids import xids_in

MOST_NAMES = 24
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The kernel's "GPU4" is a number of the driver's own, and no index.
_INDEX = re.compile(r"(?i)\bGPU(?:[ _]?(?:id|index))?[ :=]([0-9]{1,2})\b(?![:.]\w)")
_NEXT_REPORT = re.compile(r"[;\n]|(?=NVRM: Xid)")
# Those of DCGM's exporter, AMD's exporter and gpud.
_IDENTITY_LABELS = ("UUID", "uuid", "gpu_uuid", "pci_bus_id")
_INDEX_LABELS = ("gpu", "gpu_id")


def gpus_named(text: str, fault: str = "") -> list[str]:
    """Of a text that reports several XIDs, only the part about `fault` counts."""
    if fault.startswith("SXid"):
        # Its address is a switch's.
        return []
    if fault in (xids := xids_in(text)) and len(xids) > 1:
        text = "\n".join(part for part in _NEXT_REPORT.split(text) if fault in xids_in(part))
    found = {"uuid": _UUID.findall(text), "pci": pci_addresses(text), "index": _INDEX.findall(text)}
    return list(dict.fromkeys(f"{kind}={each}" for kind in found for each in found[kind]))[:MOST_NAMES]


def gpus_labelled(labels: Mapping[str, str]) -> list[str]:
    names = gpus_named(" ".join(labels.get(key, "")[:100] for key in _IDENTITY_LABELS))
    if serial := labels.get("serial_number"):
        names.append(f"serial={plain_line(serial[:64])}")
    indexes = (whole_number(labels.get(key), 255) for key in _INDEX_LABELS)
    return names + [f"index={index}" for index in indexes if index is not None]
