"""Since when and why a node is quarantined, and whether a person has acknowledged that."""

from models import keys
from models.cluster.node import Node
from models.history import HistoryEntry, Outcome
from models.ledger import Claim
from models.lenient import if_readable
from models.node_change import NodeChange
from models.quarantine import Quarantine
from models.values import plain_line
from scheduler.fleet.node_state import is_quarantined

_LEAVE_IT_AS_IT_IS = (Outcome.HELD, Outcome.SKIPPED, Outcome.GIVEN_BACK)


def quarantine_of(node: Node) -> Quarantine | None:
    """Until a person or another claim touches it, the node's history says all."""
    if not is_quarantined(node):
        return None
    entry = _latest_entry(node) or next(reversed(node.history), None)
    derived = Quarantine(token=entry.token, since=entry.at) if entry else Quarantine()
    derived.cause = entry.reason if entry and entry.outcome == Outcome.QUARANTINED else node.reason
    return _stored(node) or derived


def ticket_of(node: Node) -> str:
    quarantine = quarantine_of(node)
    return quarantine.ticket if quarantine else ""


def ticket_under_claim(node: Node) -> str:
    """That of the quarantine which the node's present claim has interrupted."""
    quarantine = _stored(node)
    return quarantine.ticket if quarantine else ""


def acknowledged(node: Node, ticket: str) -> NodeChange | None:
    """An empty ticket withdraws the acknowledgement."""
    quarantine = quarantine_of(node)
    if quarantine is None:
        return None
    return NodeChange(annotations=_marks(quarantine.model_copy(update={"ticket": plain_line(ticket)})))


def quarantine_marks(node: Node) -> dict[str, str | None]:
    """A claim replaces the node's state, so its cordon notes the quarantine that it interrupts."""
    return _marks(quarantine_of(node))


def quarantine_resumed(
    node: Node, claim: Claim, outcome: Outcome, reason: str, hold: str | None
) -> dict[str, str | None]:
    """For a claim that leaves its node in quarantine. One that was there already keeps its age and ticket."""
    quarantine = _stored(node)
    if quarantine is None:
        return _marks(None)
    quarantine.held = outcome == Outcome.HELD
    if not quarantine.held:
        quarantine.token = claim.token
    if claim.purpose != "maintenance":
        # Another repair or upgrade has found a cause of its own.
        return _marks(quarantine.model_copy(update={"cause": plain_line(reason)}))
    shown = [quarantine.cause, hold and f"held: {hold}", not quarantine.held and f"since then: {reason}"]
    return _marks(quarantine) | {keys.REASON: "; ".join(each for each in shown if each)}


def _latest_entry(node: Node) -> HistoryEntry | None:
    """That of the claim which left the node as it is, unless the history has forgotten it."""
    return next((each for each in reversed(node.history) if each.outcome not in _LEAVE_IT_AS_IT_IS), None)


def _stored(node: Node) -> Quarantine | None:
    stored = if_readable(Quarantine.model_validate_json, node.annotations.get(keys.QUARANTINE))
    if stored is None:
        return None
    entry = _latest_entry(node)
    return stored if entry is None or entry.token == stored.token else None


def _marks(quarantine: Quarantine | None) -> dict[str, str | None]:
    return {keys.QUARANTINE: quarantine.model_dump_json(exclude_defaults=True) if quarantine else None}
