"""Whom to tell."""

from typing import Literal, get_args

from models.values import Input, Name, NodeName, Timeout, parse_duration

Topic = Literal["approval", "quarantine", "breaker", "upgrade-paused", "upgrade-done"]


class Webhook(Input):
    secret: NodeName
    """A Secret in gpurefit's namespace that holds the URL."""
    key: Name = "url"
    """The URL's key in that Secret."""
    format: Literal["json", "slack"] = "json"
    """`slack` is the form that Slack's incoming webhooks take."""
    topics: list[Topic] = list(get_args(Topic))
    """What it is told of."""


class NotifyPolicy(Input):
    webhooks: list[Webhook] = []
    """Each is called once for each occasion. Events are left in any case."""
    give_up_after: Timeout = parse_duration("1h")
    """How long a webhook that fails is tried again."""
