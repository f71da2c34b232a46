"""A physical GPU, and the record of the incidents that outlives its node."""

from collections.abc import Sequence
from functools import lru_cache

from pydantic import TypeAdapter

from models.lenient import if_readable
from models.times import Time
from models.values import Record


class Gpu(Record):
    """What is not known of it is empty."""

    index: int | None = None
    """As `nvidia-smi` numbers it."""
    pci: str = ""
    """The address without its function, as in `0000:3b:00`."""
    uuid: str = ""
    serial: str = ""
    firmware: str = ""
    model: str = ""
    silent: bool = False
    """It did not answer the latest query, and is known from an earlier one or from the kernel log."""

    @property
    def identified(self) -> bool:
        return bool(self.serial or self.uuid)

    def is_same_part(self, other: "Gpu") -> bool:
        if self.serial and other.serial:
            return self.serial == other.serial
        return bool(self.uuid) and self.uuid == other.uuid

    def is_replaced_in(self, later: Sequence["Gpu"]) -> bool:
        """Whether it is none of these, and one of them has its address."""
        succeeded = any(each.identified and each.pci == self.pci for each in later)
        return self.identified and succeeded and not any(map(self.is_same_part, later))

    def __str__(self) -> str:
        name = "GPU" if self.index is None else f"GPU {self.index}"
        known = ", ".join(filter(None, [self.serial and f"serial {self.serial}", self.uuid]))
        return name + (f" at {self.pci}" if self.pci else "") + (f" ({known})" if known else "")


class Culprit(Record):
    """A GPU, with the faults of one incident that were tied to it."""

    gpu: Gpu
    faults: list[str]

    def __str__(self) -> str:
        return f"{', '.join(self.faults)} on {self.gpu}"


class PastIncident(Record):
    id: str
    node: str
    node_uid: str
    since: Time
    faults: list[str] = []
    culprits: list[Culprit] = []
    rung: str = ""
    """The last that was chosen for it."""

    def faults_of(self, gpu: Gpu) -> list[str]:
        return [name for each in self.culprits if each.gpu.is_same_part(gpu) for name in each.faults]


class GpuNote(Record):
    """One of a node's GPUs, as `node explain` shows it."""

    gpu: Gpu
    faults: list[str] = []
    """Those that it has now."""
    incidents: list[PastIncident] = []
    """Those that were tied to it, on any node."""


_GPUS = TypeAdapter(list[Gpu])


def read_gpus(annotation: str | None) -> list[Gpu]:
    return if_readable(_GPUS.validate_json, annotation) or []


def write_gpus(gpus: list[Gpu]) -> str:
    return _GPUS.dump_json(gpus, exclude_defaults=True).decode()


@lru_cache(maxsize=4096)
def read_past_incident(text: str) -> PastIncident | None:
    return if_readable(PastIncident.model_validate_json, text)
