"""How much of the record is kept."""

from pydantic import Field

from models.values import Input, Timeout, parse_duration


class RecordPolicy(Input):
    max_age: Timeout = parse_duration("400d")
    """How long a NodeOperation is kept after its end."""
    max_count: int = Field(default=50_000, ge=1)
    """The most NodeOperations to keep. Those of tests go first, and then the oldest."""
