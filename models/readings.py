"""What a node said when it was last asked for its steps' versions, and about its boot."""

from pydantic import TypeAdapter

from models.lenient import if_readable
from models.times import Time
from models.values import Record


class Reading(Record):
    at: Time
    boot_id: str
    version: str | None = None
    """None if nothing is installed, if its devices differ, or after an error."""
    error: str | None = None
    booted_at: Time | None = None
    """This and the next are only in the reading that is named `reboot`."""
    reboot_required: bool = False


_READINGS = TypeAdapter(dict[str, Reading])


def read_readings(annotation: str | None) -> dict[str, Reading]:
    """A damaged annotation only means that the node is asked again."""
    return if_readable(_READINGS.validate_json, annotation) or {}


def write_readings(readings: dict[str, Reading]) -> str:
    return _READINGS.dump_json(readings, exclude_defaults=True).decode()
