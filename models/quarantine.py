"""One stay in quarantine, which may outlast several claims."""

from pydantic import Field

from models.times import Time
from models.values import Input, NodeName, Record, Text


class Quarantine(Record):
    token: str = ""
    """That of the latest claim to end in it. A record that an older worker left behind has another."""
    since: Time | None = None
    cause: str = ""
    ticket: str = ""
    """What a person has acknowledged it with."""
    held: bool = False
    """Whether a person has drained or held the node since that claim."""


class Acknowledgement(Input):
    node: NodeName
    ticket: Text = Field(max_length=200)
