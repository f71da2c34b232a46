"""Whom to tell."""

from models.values import Input


class NotifyPolicy(Input):
    pass
