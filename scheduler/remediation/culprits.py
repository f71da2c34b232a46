"""Ties an incident's faults to the GPUs that have them."""

import re
from collections.abc import Sequence

from models.gpu import Culprit, Gpu
from models.incident import Finding, Incident
from models.repair import Rung
from scheduler.fleet.inventory import MOST_GPUS
from scheduler.remediation.gpu_names import gpus_named
from scheduler.remediation.xids import xids_in

_ABOUT_A_LOST_GPU = re.compile(r"MissingGPU|GPUMissing|GpuCount|GpuBus|GpuLost|FallenOff|CountMismatch|Xid79")
_AMD_TROUBLE = re.compile(r"(?i)amdgpu .*(?:timeout|hang|uncorrectable|fault|reset begin|failed)")


def with_culprits(incident: Incident, gpus: Sequence[Gpu], kernel_log: str = "") -> Incident:
    """A fault stays with the part that it was first tied to: its address may hold another one later."""
    certain = [each for each in incident.culprits if each.gpu.identified or incident.work_done]
    settled = {name for each in certain for name in each.faults}
    pairs = [(each.gpu, name) for each in incident.culprits for name in each.faults]
    for fault in incident.faults:
        if fault.name not in settled and (found := _gpus_with(fault, gpus, kernel_log)):
            pairs = [pair for pair in pairs if pair[1] != fault.name] + [(gpu, fault.name) for gpu in found]
    culprits: dict[tuple[str, str], Culprit] = {}
    for gpu, name in pairs:
        culprits.setdefault((gpu.pci, gpu.uuid), Culprit(gpu=gpu, faults=[])).faults.append(name)
    return incident.model_copy(update={"culprits": list(culprits.values())[:MOST_GPUS]})


def with_returned_gpus(
    incident: Incident, tried: Sequence[Rung], recorded: Sequence[Gpu], answers: Sequence[Gpu]
) -> Incident:
    """A GPU that a remedy has brought back says which part it is. The record may have been out of date."""
    if incident.work_done or "replace" in tried:
        return incident
    # After a boot without one GPU, another may have its address.
    at_address = {
        gpu.pci: gpu
        for gpu in answers
        if gpu.identified and not any(gpu.is_same_part(old) and old.pci != gpu.pci for old in recorded)
    }
    culprits = [
        each
        if (gpu := at_address.get(each.gpu.pci)) is None or (each.gpu.serial and each.gpu.is_same_part(gpu))
        else Culprit(gpu=gpu, faults=each.faults)
        for each in incident.culprits
    ]
    return incident.model_copy(update={"culprits": culprits})


def _gpus_with(fault: Finding, gpus: Sequence[Gpu], kernel_log: str) -> list[Gpu]:
    if found := _look_up(fault, fault.gpus, gpus) or _by_the_log(fault, gpus, kernel_log):
        return found
    silent = [gpu for gpu in gpus if gpu.silent]
    # Where most are silent, it is the driver that does not answer.
    return silent if _ABOUT_A_LOST_GPU.search(fault.name) and len(silent) <= len(gpus) / 2 else []


def _by_the_log(fault: Finding, gpus: Sequence[Gpu], kernel_log: str) -> list[Gpu]:
    if fault.name.startswith("AMDGPU"):
        lines = filter(_AMD_TROUBLE.search, kernel_log.splitlines())
        # These lines do not say which fault they belong to, and a hive of GPUs is reset together.
        found = _look_up(fault, gpus_named("\n".join(lines)), gpus)
        return found if len(found) == 1 else []
    about_it = (line for line in kernel_log.splitlines() if fault.name in xids_in(line))
    return _look_up(fault, gpus_named("\n".join(about_it), fault.name), gpus)


def _look_up(fault: Finding, names: Sequence[str], gpus: Sequence[Gpu]) -> list[Gpu]:
    """By the surest kind of name that fits any GPU."""

    def named(kind: str) -> list[str]:
        return [name.partition("=")[2] for name in names if name.startswith(f"{kind}=")]

    uuids, addresses = named("uuid"), named("pci")
    if uuids:
        # A UUID that we do not know is another part, whatever we have recorded at its address.
        pci = addresses[0] if len(uuids) == len(addresses) == 1 else ""
        by_uuid = {gpu.uuid: gpu for gpu in gpus}
        return [by_uuid.get(uuid) or Gpu(uuid=uuid, pci=pci) for uuid in uuids]
    # After a boot without one GPU, the next has its index.
    by_index = {str(gpu.index): gpu for gpu in sorted(gpus, key=lambda gpu: not gpu.silent)}
    return (
        [gpu for gpu in gpus if gpu.serial and gpu.serial in named("serial")]
        or [gpu for gpu in gpus if gpu.pci in addresses]
        # Only an XID's address is sure to be a GPU's.
        or [Gpu(pci=pci) for pci in addresses if fault.name.startswith("Xid")]
        or [by_index[index] for index in named("index") if index in by_index]
    )
