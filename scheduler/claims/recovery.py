"""Rebuilds a lost ledger from the claims that are mirrored on the nodes."""

from contextlib import suppress

from pydantic import ValidationError

from models import keys
from models.cluster.node import Node
from models.ledger import Claim, Ledger
from models.snapshot import Snapshot

DELETED = "the ledger was deleted"


def mirrored_claim(node: Node) -> Claim | None:
    with suppress(ValidationError):
        return Claim.model_validate_json(node.annotations.get(keys.CLAIM, "")) if node.token else None
    return None


def mirrored_claims(snapshot: Snapshot) -> dict[str, Claim]:
    return {
        name: claim for name, node in snapshot.nodes.items() if node.token and (claim := mirrored_claim(node))
    }


def rebuild_ledger(snapshot: Snapshot, damage: str | None) -> Ledger:
    """A ledger is also absent on the first day; without `damage`, only claims on nodes show a loss."""
    claims = mirrored_claims(snapshot)
    if not claims and not damage:
        return Ledger()
    return Ledger(claims=claims, stop=f"{damage or DELETED}; it was rebuilt from the nodes")
