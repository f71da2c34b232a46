"""A node's GPUs, and the incidents that were tied to them."""

from collections.abc import Sequence

from cli.views.tables import Table, number
from models.gpu import GpuNote, PastIncident
from scheduler.common.text import some


def gpus_in_words(in_use: float, offered: int) -> str:
    """A pod keeps a GPU that its node has stopped offering."""
    if in_use > offered:
        return f"{number(in_use)} held by pods, but the node now offers only {offered}"
    return f"{number(in_use)} of {offered} in use"


def gpus_table(notes: Sequence[GpuNote]) -> Table:
    def row(note: GpuNote) -> list[str]:
        gpu, nodes = note.gpu, {each.node for each in note.incidents}
        faults = ", ".join(note.faults + ["does not answer"] * gpu.silent)
        index, past = "" if gpu.index is None else str(gpu.index), f"{len(note.incidents)} on {some(nodes)}"
        cells = [index, gpu.pci, gpu.serial, gpu.uuid, gpu.firmware, faults, past if nodes else ""]
        return [cell or "-" for cell in cells]

    header = ["GPU", "PCI", "Serial", "UUID", "Firmware", "Faults", "Incidents"]
    return Table("Physical GPUs", header, list(map(row, notes)))


def incidents_table(incidents: Sequence[PastIncident]) -> Table:
    rows = [
        [
            f"{each.since:%Y-%m-%d %H:%M:%S} UTC",
            each.node,
            each.rung,
            "; ".join(map(str, each.culprits)) or f"{', '.join(each.faults)}, tied to no GPU",
        ]
        for each in reversed(incidents)
    ]
    return Table(
        "Incidents of this node and its GPUs, newest first", ["Began", "Node", "Last remedy", "Faults"], rows
    )
