"""What the commands that only look decide on: a cluster or a snapshot, a policy, and a time."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cli.options import Global
from cli.run.command import read_bytes, read_file
from cli.views.text import note
from kube.cluster import connect
from models import keys
from models.document import InputError
from models.ledger import Ledger
from models.listing import read_listing
from models.policy import Policy
from models.snapshot import Snapshot
from models.stored import LedgerDamaged, our_configmap, read_ledger, read_policy


@dataclass(frozen=True)
class Situation:
    snapshot: Snapshot
    policy: Policy
    ledger: Ledger
    now: datetime


async def look(
    command: str, snapshot_file: Path | None, policy_file: Path | None, now: str | None
) -> Situation:
    """It needs no Temporal, and writes nothing."""
    moment = _parse_time(now) if now is not None else None
    policy = read_file(Policy, policy_file) if policy_file else None
    if snapshot_file:
        content = read_bytes(snapshot_file)
        try:
            snapshot, warnings = read_listing(content)
        except InputError as error:
            raise InputError(f"{snapshot_file}: {error}") from None
    else:
        async with connect(command, Global.context) as cluster:
            snapshot = cluster.snapshot
            hidden = sorted({path.rpartition("/")[2] for path in cluster.cache.forbidden})
            warnings = [f"not allowed to list {', '.join(hidden)}; reckoning without them"] if hidden else []
    try:
        ledger = read_ledger(our_configmap(snapshot, keys.LEDGER_CONFIGMAP))
    except LedgerDamaged as damage:
        ledger = Ledger()
        warnings.append(str(damage))
    for warning in warnings:
        note(f"warning: {warning}")
    policy = policy or read_policy(our_configmap(snapshot, keys.POLICY_CONFIGMAP))
    return Situation(snapshot, policy, ledger, moment or datetime.now(UTC))


def _parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1970 <= moment.year < 9000:
        raise InputError(f"--now: {text!r} is not an RFC 3339 time such as 2026-03-01T09:00:00Z")
    return moment.astimezone(UTC)
