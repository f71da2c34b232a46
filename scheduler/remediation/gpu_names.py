"""Finds how a detector, an alert or the kernel names a GPU: as `uuid=`, `serial=`, `pci=` or `index=`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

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
    names = _names_by_fault(text)
    return list(names.get(fault, names[""]))


@lru_cache(maxsize=256)
def _names_by_fault(text: str) -> dict[str, list[str]]:
    """One pass serves all the faults of a message, which may have thousands. The key "" has every name."""
    parts: defaultdict[str, list[str]] = defaultdict(list)
    for part in _NEXT_REPORT.split(text) if len(xids_in(text)) > 1 else ():
        names = _names_in(part)
        for fault in xids_in(part):
            parts[fault] += names
    return {"": _names_in(text)} | {
        fault: list(dict.fromkeys(its))[:MOST_NAMES] for fault, its in parts.items()
    }


def _names_in(text: str) -> list[str]:
    found = {"uuid": _UUID.findall(text), "pci": pci_addresses(text), "index": _INDEX.findall(text)}
    return list(dict.fromkeys(f"{kind}={each}" for kind in found for each in found[kind]))[:MOST_NAMES]


def gpus_labelled(labels: Mapping[str, str]) -> list[str]:
    names = gpus_named(" ".join(labels.get(key, "")[:100] for key in _IDENTITY_LABELS))
    if serial := labels.get("serial_number"):
        names.append(f"serial={plain_line(serial[:64])}")
    indexes = (whole_number(labels.get(key), 255) for key in _INDEX_LABELS)
    return names + [f"index={index}" for index in indexes if index is not None]
