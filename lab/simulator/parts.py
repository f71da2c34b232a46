"""The GPUs in a machine. The annotation `lab/gpu-<slot>: SERIAL` fits another at the next boot."""

import hashlib
from typing import NamedTuple
from uuid import UUID

from lab.api import Object
from lab.objects import annotations

_FIRST_BUS = 0x3B


class Part(NamedTuple):
    slot: int
    serial: str

    @property
    def address(self) -> str:
        return f"0000:{(_FIRST_BUS + self.slot) % 256:02x}:00"

    def uuid(self, vendor: str) -> str:
        """It goes with the part, from one machine to the next."""
        unique = hashlib.sha256(self.serial.encode()).digest()
        return unique[:8].hex() if vendor == "amd" else f"GPU-{UUID(bytes=unique[:16])}"


def fitted_parts(node: Object, count: int) -> list[Part]:
    def original(slot: int) -> str:
        return f"165{UUID(node['metadata']['uid']).int % 10**8:08d}{slot:02d}"

    return [Part(slot, annotations(node).get(f"lab/gpu-{slot}") or original(slot)) for slot in range(count)]


def identity_lines(node: Object, vendor: str, parts: list[Part]) -> str:
    """As the host scripts report them. With `lab/hide-serials` there is no serial, as in some clouds."""
    hidden, lines = "lab/hide-serials" in annotations(node), []
    for index, part in enumerate(parts):
        if vendor == "amd":
            row = [
                "",
                f"{part.address}.0",
                part.uuid(vendor),
                "" if hidden else part.serial,
                "113-M3000100-102",
            ]
        else:
            serial = "[N/A]" if hidden else part.serial
            row = [str(index), f"0000{part.address.upper()}.0", part.uuid(vendor), serial, "96.00.74.00.01"]
        lines.append(f"gpu={', '.join(row)}, Simulated GPU\n")
    return "".join(lines)
