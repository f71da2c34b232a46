"""What `fleet report` answers."""

from datetime import datetime

from models.values import Duration, Record


class Figures(Record):
    nodes: int = 0
    """As it is now, like `gpus` and `versions`."""
    gpus: int = 0
    availability: float = 1
    """The share of the GPU-hours in which gpurefit did not have their node out of service."""
    gpu_hours: float = 0
    gpu_hours_lost: float = 0
    gpu_hours_lost_by_cause: dict[str, float] = {}
    mean_time_to_repair_seconds: float | None = None
    """From a fault's cordon to the node's return, over the repairs that ended in the period."""
    repairs: int = 0
    """Those that ended in the period."""
    open_repairs: int = 0
    """Those that had not ended by its end."""
    faults: dict[str, int] = {}
    """How many of the period's incidents had each, the commonest first."""
    jobs_hit: int = 0
    """Each job once, however often it was hit."""
    job_gpu_hours_lost: float = 0
    """What those jobs had run until then. It is no part of `gpu_hours_lost`."""
    versions: dict[str, int] = {}
    """Nodes by driver version."""


class Offender(Record):
    """A node, or a GPU wherever it was, with several incidents in the period."""

    node: str
    """For a GPU, that of its latest incident."""
    gpu: str | None = None
    """Its serial number, or else its UUID."""
    pool: str
    incidents: int
    faults: dict[str, int]
    gpu_hours_lost: float


class Interval(Record):
    start: datetime
    gpu_hours_lost: float


class FleetReport(Figures):
    cluster: str | None = None
    since: datetime
    until: datetime
    pools: dict[str, Figures] = {}
    """Nodes that are in no pool are under the empty name."""
    repeat_offenders: list[Offender] = []
    interval: Duration
    series: list[Interval] = []
    warnings: list[str] = []
