"""The Prometheus queries that compare a rollout's canaries with its other nodes."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from models.policy.benchmarks import Better
from models.values import (
    BenchmarkName,
    Duration,
    Input,
    Name,
    NodeName,
    Percentage,
    Text,
    Timeout,
    parse_duration,
)

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")


class Prometheus(Input):
    url: str
    """Its address, up to but without `/api/v1`. It must hold no login."""
    secret: NodeName | None = None
    """A Secret in gpurefit's namespace with `token`, or `username` and `password`, and maybe `ca.crt`."""
    headers: dict[Name, Annotated[Text, Field(max_length=500)]] = {}
    """Sent with each query, such as a tenant's `X-Scope-OrgID`. They are not secret."""
    timeout: Timeout = parse_duration("30s")
    """How long one query may take."""

    @field_validator("url")
    @classmethod
    def _is_a_bare_url(cls, url: str) -> str:
        # The error leaves out the text, which may hold a password.
        if not re.fullmatch(r"https?://[^\s@?#]+", url):
            raise ValueError("expected an http:// or https:// URL with no spaces, login or query in it")
        try:
            usable = urlsplit(url).hostname and urlsplit(url).port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("its host or its port is not valid")
        return url.rstrip("/")

    @field_validator("headers")
    @classmethod
    def _are_plain(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if name.lower() in _CREDENTIALS:
                raise ValueError(f"{name} would put a credential in the policy; use `secret`")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"{name} must be one line of ASCII")
        return headers


class SoakQuery(Input):
    expr: Text = Field(min_length=1, max_length=2000)
    """PromQL that gives each node a value. Of several series for one node, the worst counts."""
    node_label: Name = "Hostname"
    """The label that names the node, with or without a domain or a port."""
    better: Better
    """`higher` for rates and clocks, `lower` for errors and times."""
    tolerance: Percentage = Field(default="10%", validate_default=True)
    """How much worse than the other nodes' median a canary may be."""
    margin: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The same in the query's own unit, for values near zero. The wider of the two applies."""
    lookback: Duration | None = None
    """How far back it reads. Unless set, the ranges in `expr` say. Set it for a recording rule."""


class SoakPolicy(Input):
    prometheus: Prometheus | None = None
    """Where the queries go."""
    queries: dict[BenchmarkName, SoakQuery] = Field(default={}, max_length=10)
    """By name, what is [compared during each soak](soak.md)."""
    settle: Duration = parse_duration("5m")
    """How long a canary is back in service before its samples count."""
    interval: Timeout = parse_duration("5m")
    """How often each query is asked."""
    checks: int = Field(default=3, ge=1, le=20, strict=True)
    """How many checks in a row must go badly before the rollout pauses."""
    min_others: int = Field(default=3, ge=1, le=1000, strict=True)
    """How many other nodes must have a value. With fewer, a check is inconclusive."""

    @model_validator(mode="after")
    def _has_somewhere_to_ask(self) -> Self:
        if self.queries and not self.prometheus:
            raise ValueError("its queries need `prometheus.url`")
        return self
