"""What a start, and a person's commands, do to an upgrade's record."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from models.ledger import Ledger
from models.policy import Policy
from models.signature import Signature
from models.snapshot import Snapshot
from models.upgrade import (
    UNKNOWN_START,
    Command,
    Planned,
    Source,
    Target,
    UpgradeRecord,
    UpgradeSpec,
    attempt_at,
)
from scheduler.benchmarks.concern import FLEET_LOSS, SOAK
from scheduler.claims.membership import members
from scheduler.rollout.progress import node_progress
from scheduler.rollout.retention import pruned
from scheduler.rollout.schedule import approval_of


def is_outdated(ledger: Ledger, name: str, given_at: datetime) -> bool:
    """Whether a request is a repeat, or has been overtaken by a later one."""
    record = ledger.upgrades.get(name)
    return bool(record and record.steered_at and given_at <= record.steered_at)


def begin(
    ledger: Ledger,
    spec: UpgradeSpec,
    now: datetime,
    *,
    reopening: bool,
    source: str | None = None,
    signature: Signature | None = None,
    planned: Planned | None = None,
) -> Ledger:
    """Enters an upgrade. One that is reopened by `retry` or `rollback` keeps its past."""
    record = UpgradeRecord(spec=spec, started_at=now, attempt=attempt_at(now))
    if earlier := ledger.upgrades.get(spec.name):
        record.first_start = earlier.first_start or earlier.started_at
        if reopening:
            record.last_start = earlier.asked_at
            record.promoted, record.rolling_back = earlier.promoted, earlier.rolling_back
            record.targets = _to_reach_again(earlier)
            record.approved, record.given_up = earlier.approved, earlier.given_up
            record.concerns = _still_accepted(earlier)
        record.source = earlier.source
        if reopening or spec.action == "upgrade":
            record.commands, record.planned, record.idle = earlier.commands, earlier.planned, earlier.idle
    if source:
        record.source = Source(uid=source)
    if not reopening:
        record = record.with_command((signature or Signature()).on("start", now))
        record.planned = record.planned or planned
    record.adopted = list(_under_way(ledger, record).values())
    return pruned(ledger.with_upgrade(record), keep=spec.name)


def entered(ledger: Ledger, spec: UpgradeSpec, now: datetime) -> Ledger:
    """For a running workflow. A rebuilt ledger does not know which commands it had, so a person must look."""
    if spec.name in ledger.upgrades:
        return ledger
    record = UpgradeRecord(spec=spec, started_at=now, first_start=UNKNOWN_START, attempt="recovered")
    record.adopted = list(_under_way(ledger, record).values())
    reason = "its entry in the ledger was lost; check it, then resume, roll back or abort"
    return ledger.with_upgrade(record.with_pause(reason, now, itself=True))


def apply_commands(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    name: str,
    commands: Sequence[Command],
    given_at: datetime,
    signatures: Mapping[str, Signature] | None = None,
) -> Ledger:
    if is_outdated(ledger, name, given_at):
        return ledger
    record = ledger.upgrades[name]
    for command in commands:
        signature = (signatures or {}).get(command)
        record = obeyed(snapshot, policy, ledger, record, command, given_at, signature)
    return ledger.with_upgrade(record.model_copy(update={"steered_at": given_at}))


def obeyed(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    command: Command,
    given_at: datetime,
    signature: Signature | None = None,
) -> UpgradeRecord:
    signed = (signature or Signature()).on(command, given_at)
    record = record.with_command(signed)
    match command:
        case "pause" if record.paused and record.paused_itself:
            # Its own cause still needs an answer.
            pass
        case "pause":
            record = record.with_pause(
                f"paused by a person{signed.words if signed.reason else ''}", given_at, itself=False
            )
        case "resume":
            progress = node_progress(snapshot, policy, ledger, record)
            failed = (snapshot.nodes[node].uid for node, each in progress.items() if each.kind == "failed")
            record.failures = sorted({*record.failures, *failed})
            record.paused, record.paused_at, record.failures_accepted = None, None, len(record.failures)
            record.targets = _to_reach_again(record)
        case "promote":
            record.promoted = True
        case "abort":
            record.aborted = True
        case "approve":
            record.approved, record.asking = approval_of(members(snapshot, policy, ledger, record)), None
        case "rollback" if record.spec.action == "test":
            pass
        case "retry" | "rollback" | "release" if command != "release" or record.spec.action == "drain":
            record = next_attempt(policy, record, given_at, rolling_back=goes_back(record, command))
            record.adopted = _unfinished(snapshot, _under_way(ledger, record))
    return record


def goes_back(record: UpgradeRecord, command: Command) -> bool:
    """`retry` repeats what a person last asked for, which a drain that has given up is no longer doing."""
    return command != "retry" or (record.rolling_back and not record.given_up)


def next_attempt(policy: Policy, record: UpgradeRecord, at: datetime, *, rolling_back: bool) -> UpgradeRecord:
    return UpgradeRecord(
        spec=record.spec,
        started_at=record.started_at,
        first_start=record.first_start,
        last_start=record.last_start,
        steered_at=record.steered_at,
        attempt=attempt_at(at),
        promoted=record.promoted,
        rolling_back=rolling_back,
        take_quarantined=True,
        targets=_to_reach_again(record),
        approved=record.approved,
        irreversible=(rolling_back and irreversible_steps(policy, record.spec)) or None,
        source=record.source,
        concerns=_still_accepted(record),
        commands=record.commands,
        planned=record.planned,
        idle=record.idle,
    )


def _still_accepted(record: UpgradeRecord) -> list[str] | None:
    """A node's result stays on it, and would pause the next attempt again. The fleet is judged anew."""
    return [key for key in record.concerns or () if not key.startswith((SOAK, FLEET_LOSS))] or None


def irreversible_steps(policy: Policy, spec: UpgradeSpec) -> list[str]:
    return [name for name in spec.goal.steps if not (name in policy.steps and policy.steps[name].undoable)]


def _under_way(ledger: Ledger, record: UpgradeRecord) -> dict[str, str]:
    """By node, the tokens of the upgrade's claims that go the way that the record now goes."""
    return {
        node: claim.token
        for node, claim in ledger.claims.items()
        if claim.upgrade == record.spec.name and (claim.version != record.spec.goal) == record.rolling_back
    }


def _unfinished(snapshot: Snapshot, tokens: dict[str, str]) -> list[str]:
    """A node shows its outcome a moment before its claim ends. A person who retries has seen that failure."""
    return [
        token
        for name, token in tokens.items()
        if (node := snapshot.nodes.get(name)) and all(entry.token != token for entry in node.history)
    ]


def _to_reach_again(record: UpgradeRecord) -> dict[str, Target]:
    return {title: Target(before=target.before) for title, target in record.targets.items()}
