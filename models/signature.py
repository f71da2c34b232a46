"""Who gave a command, and why."""

from datetime import datetime

from pydantic import Field, ValidationError

from models.times import Time
from models.values import Input, Record, Text, plain_line


class Signature(Input):
    """It is what the sender says of itself. Nothing checks it."""

    by: Text = Field(default="", max_length=200)
    reason: Text = Field(default="", max_length=300)

    def on(self, command: str, at: datetime) -> "SignedCommand":
        return SignedCommand(command=command, by=plain_line(self.by), reason=plain_line(self.reason), at=at)


class SignedCommand(Record):
    command: str
    by: str = ""
    reason: str = ""
    at: Time

    @property
    def words(self) -> str:
        """To follow "by a person"."""
        return (f" ({self.by})" if self.by else "") + (f": {self.reason}" if self.reason else "")


def read_signature(sent: object) -> Signature:
    """A command is obeyed even if its signature is missing or makes no sense."""
    try:
        return Signature.model_validate(sent)
    except ValidationError:
        return Signature()
