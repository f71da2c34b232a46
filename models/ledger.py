"""The ledger: who holds which node, the stop switch, and each upgrade's record."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from pydantic import Field

from models.goal import Goal
from models.upgrade import UpgradeRecord
from models.values import Record

Purpose = Literal["upgrade", "repair", "maintenance"]
# The most stalls, and the most requests, that the ledger notes. It must fit in a ConfigMap.
MOST_NOTES = 100


class Claim(Record):
    """The right to take one node out of service.

    It must gain no key: a step compares its copy with the ledger's, which an older worker may rewrite.
    """

    uid: str
    token: str
    owner: str
    """The ID of the workflow that holds it."""
    purpose: Purpose
    since: datetime
    upgrade: str | None = None
    attempt: str | None = None
    version: str | None = None
    """The text of the `goal`."""
    group: str | None = None
    """Shared by nodes that were claimed together; all are cordoned before any is drained."""
    evict_after: datetime | None = None
    """Set on a node that is cordoned early: until then its GPU work may run to its end."""
    by_person: bool | None = None
    """Set on a repair that a person asked for, which the breaker does not hold."""

    @property
    def goal(self) -> Goal:
        return Goal(self.version or "")


class Breaker(Record):
    """Open: so much is failing at once that the cause is likely not the nodes."""

    reason: str
    since: datetime


class Stall(Record):
    """The cluster refuses a write that the work on one node needs. The node may not be able to show that."""

    cause: str
    since: datetime
    token: str | None = None
    """Of the claim whose step keeps trying. Without one, the sweeper keeps trying the node."""


class WaitingRequest(Record):
    """A workflow that was started for one node, and has no claim yet."""

    node: str
    cause: str
    since: datetime
    action: str | None = None
    """What a person asked for: `drain`, `reboot`, `hold`, `release`, `upgrade` or `remediate`."""


class Ledger(Record):
    version: Literal[1] = 1
    claims: dict[str, Claim] = {}
    """By node name."""
    upgrades: dict[str, UpgradeRecord] = {}
    stalls: dict[str, Stall] = Field(default={}, exclude_if=lambda stalls: not stalls)
    """By node name."""
    requests: dict[str, WaitingRequest] = Field(default={}, exclude_if=lambda requests: not requests)
    """By workflow ID."""
    breaker: Breaker | None = None
    """While it is open, no automatic claim is granted."""
    breaker_reset_at: datetime | None = None
    stop: str = Field(default="", exclude=True)
    """Why the engine is stopped; empty while it runs. Stored under a key of its own."""

    def with_claims(self, claims: dict[str, Claim]) -> "Ledger":
        """A request that has its claim waits no longer."""
        granted = self.without_requests({claim.owner for claim in claims.values()})
        return granted.model_copy(update={"claims": self.claims | claims})

    def without_claim(self, node: str, token: str) -> "Ledger":
        if not self.holds(node, token):
            return self
        claims = {name: claim for name, claim in self.claims.items() if name != node}
        stalls = {name: stall for name, stall in self.stalls.items() if stall.token != token}
        return self.model_copy(update={"claims": claims, "stalls": stalls})

    def with_stall(self, node: str, stall: Stall) -> "Ledger":
        """A stall keeps its age when its cause changes."""
        if known := self.stalls.get(node):
            stall = stall.model_copy(update={"since": known.since})
        elif len(self.stalls) >= MOST_NOTES:
            return self
        return self.model_copy(update={"stalls": self.stalls | {node: stall}})

    def without_stalls(self, nodes: Collection[str]) -> "Ledger":
        stalls = {name: stall for name, stall in self.stalls.items() if name not in nodes}
        return self.model_copy(update={"stalls": stalls})

    def with_request(self, owner: str, request: WaitingRequest) -> "Ledger":
        if owner not in self.requests and len(self.requests) >= MOST_NOTES:
            return self
        return self.model_copy(update={"requests": self.requests | {owner: request}})

    def without_requests(self, owners: Collection[str]) -> "Ledger":
        requests = {owner: request for owner, request in self.requests.items() if owner not in owners}
        return self.model_copy(update={"requests": requests})

    def with_upgrade(self, record: UpgradeRecord) -> "Ledger":
        return self.model_copy(update={"upgrades": self.upgrades | {record.spec.name: record}})

    def without_upgrade(self, name: str) -> "Ledger":
        upgrades = {each: record for each, record in self.upgrades.items() if each != name}
        return self.model_copy(update={"upgrades": upgrades})

    def holds(self, node: str, token: str) -> bool:
        return node in self.claims and self.claims[node].token == token
