"""What the lab raises for a person to read."""


class LabError(Exception):
    """The lab could not do what was asked."""


class BadInput(LabError):
    """The request itself is wrong; nothing was changed."""
