"""Which parts a node's GPUs are: by its probes, by what was recorded earlier, and by its DRA driver."""

import re
from collections.abc import Iterable, Sequence

from models import keys
from models.cluster.node import Node
from models.gpu import Gpu, read_gpus, write_gpus
from models.policy import Policy
from models.snapshot import Snapshot
from models.values import plain_line
from scheduler.common.parsing import whole_number
from scheduler.fleet.gpus import listed_devices
from scheduler.fleet.inventory import MOST_GPUS, declared_gpus
from scheduler.fleet.shares import MOST_SHARES

# nvidia-smi writes the domain with eight digits, and the kernel with four.
_PCI = re.compile(r"(?i)\b([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2})\b")
# Boards without a serial would otherwise all be one part.
_NO_VALUE = re.compile(r"(?i)\[.*\]|n/a|none|unknown.*|not .*|err!?|(?:0x)?(?:0+|f+)|.*\?\?.*")


def pci_addresses(text: str) -> list[str]:
    return [f"{int(domain, 16):04x}:{slot.lower()}" for domain, slot in _PCI.findall(text)]


def reported_gpus(report: str) -> list[Gpu]:
    """Reads a host task's lines `gpu=INDEX, PCI, UUID, SERIAL, FIRMWARE, MODEL`.

    A line that begins with `logged=` is from the kernel log, and counts only for a GPU that did not answer.
    """
    found: dict[str, Gpu] = {}
    for line in report.splitlines():
        key, _, row = line.partition("=")
        if key not in ("gpu", "logged") or row.count(",") < 5:
            continue
        index, address, uuid, serial, firmware, model = (each.strip() for each in row.split(",", 5))
        for pci in pci_addresses(address)[:1]:
            gpu = Gpu(
                index=whole_number(index, 255),
                pci=pci,
                uuid=_value(uuid),
                serial=_value(serial),
                firmware=_value(firmware),
                model=_value(model),
                silent=key == "logged",
            )
            if pci not in found or (found[pci].silent and gpu.identified):
                found[pci] = gpu
    return list(found.values())[:MOST_GPUS]


def probed_gpus(snapshot: Snapshot, node: Node) -> list[Gpu]:
    """What the latest probe under the node's present claim has reported."""
    probes = [
        pod
        for pod in snapshot.pods_on(node.name)
        if pod.namespace == keys.NAMESPACE
        and (pod.labels.get(keys.TASK), pod.labels.get(keys.TOKEN)) == ("probe", node.token)
        and any(each.exit_code == 0 for each in pod.statuses)
    ]
    probes.sort(key=lambda pod: pod.created_at.timestamp() if pod.created_at else 0)
    return reported_gpus(probes[-1].statuses[0].exit_message) if probes else []


def recorded_gpus(node: Node) -> list[Gpu]:
    return read_gpus(node.annotations.get(keys.GPUS))


def with_answers(node: Node, answers: Sequence[Gpu]) -> list[Gpu]:
    """The node's record after a query. A GPU that has stopped answering stays in it."""
    earlier = recorded_gpus(node)
    if not answers:
        return earlier
    # A person who has accepted fewer GPUs has taken the others out.
    accepted = declared_gpus(node)
    complete = sum(not gpu.silent for gpu in answers) >= min(len(earlier), accepted or MOST_SHARES)
    unheard = [] if complete else _left_out(earlier, answers)
    gpus = [_filled(gpu, earlier) for gpu in answers]
    return _in_order([*gpus, *(gpu.model_copy(update={"silent": True}) for gpu in unheard)])


def gpu_marks(node: Node, answers: Sequence[Gpu]) -> dict[str, str | None]:
    return {keys.GPUS: write_gpus(with_answers(node, answers))} if answers else {}


def known_gpus(snapshot: Snapshot, policy: Policy, node: Node, answers: Sequence[Gpu] = ()) -> list[Gpu]:
    """The record, and what only the DRA driver knows. That shows no serial, but needs no probe."""
    gpus, published = with_answers(node, answers), {}
    for device in listed_devices(snapshot, policy, node.name).values():
        pci, uuid = "".join(pci_addresses(device.pci)[:1]), _value(device.gpu_uuid)
        if pci or uuid:
            published[uuid or pci] = Gpu(pci=pci, uuid=uuid, model=_value(device.product))
    return _in_order([*gpus, *_left_out(published.values(), gpus)])


def _left_out(gpus: Iterable[Gpu], others: Sequence[Gpu]) -> list[Gpu]:
    """Those that are not among the others, and whose place none of the others has."""
    taken = {name for each in others for name in (each.uuid, each.pci) if name}
    return [gpu for gpu in gpus if not taken & {gpu.uuid, gpu.pci}]


def _filled(gpu: Gpu, earlier: Sequence[Gpu]) -> Gpu:
    """A GPU that is failing may give its address and little else."""
    for old in earlier:
        if old.uuid == gpu.uuid if gpu.uuid else not gpu.serial and old.pci == gpu.pci:
            blank = [name for name, value in gpu if value in ("", None)]
            return gpu.model_copy(update={name: getattr(old, name) for name in blank})
    return gpu


def _in_order(gpus: list[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: (gpu.pci, gpu.uuid))[: 2 * MOST_GPUS]


def _value(text: str) -> str:
    return "" if _NO_VALUE.fullmatch(text) else plain_line(text[:64])
