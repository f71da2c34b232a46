"""What the ledger keeps of a soak's queries."""

from datetime import datetime

from models.values import Record


class SoakCheck(Record):
    """The latest check of one query. If it is lost, the query is asked again."""

    of: str
    """A digest of the query and the canaries. When either changes, the check no longer counts."""
    at: datetime
    summary: str
    strikes: dict[str, int] = {}
    """For each matter that it found, how many checks in a row have found it."""
    overtime: int = 0
    """How many checks have been made since the soak's time was up."""
