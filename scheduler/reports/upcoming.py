"""Which nodes have a drain ahead of them, what for, and when."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from models import keys
from models.goal import DRAIN
from models.history import State
from models.ledger import Claim, Ledger
from models.notice import Maintenance
from models.operation import read_journal
from models.policy import Policy
from models.signature import SignedCommand
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.claims.membership import Membership, is_member
from scheduler.common.text import stamp
from scheduler.drain.blocker import in_force
from scheduler.fleet.gates import claim_halted
from scheduler.placement.candidates import candidate_of
from scheduler.rollout.assessment import assess
from scheduler.rollout.estimate import estimate

_DRAINING = {"drain": "maintenance", "reboot": "a reboot", "upgrade": "an upgrade", "remediate": "a repair"}
_ACTIONS = _DRAINING | {"hold": "a hold", "release": "a release"}
_BLOCKED = "something blocks the drain, which will go ahead when that has cleared"
_NO_TIME = {"paused": "the rollout is paused", "awaiting-approval": "the rollout waits for approval"}


def upcoming(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime, only: str | None = None
) -> dict[str, list[Maintenance]]:
    """By node. With `only`, the rollouts that do not have that node are not played through."""
    found: defaultdict[str, list[Maintenance]] = defaultdict(list)
    for name, claim in ledger.claims.items():
        if under_way := under_claim(snapshot, policy, ledger, name, claim, now):
            found[name].append(under_way)
    for owner, request in ledger.requests.items():
        found[request.node].append(
            Maintenance(
                kind="repair" if request.action == "remediate" else "request",
                why=_requested(request.action),
                remark="it is queued, and will start as soon as it may",
                waits_for=f"{owner} is queued since {stamp(request.since)}: {request.cause}",
                tentative=request.action not in _DRAINING,
            )
        )
    for record in ledger.upgrades.values():
        if _drains(record) and (only is None or is_member(snapshot, policy, only, Membership.of(record))):
            for name, maintenance in _of_rollout(snapshot, policy, ledger, record, now):
                found[name].append(maintenance)
    return dict(found)


def under_claim(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, name: str, claim: Claim, now: datetime
) -> Maintenance | None:
    node, record = snapshot.nodes.get(name), ledger.upgrades.get(claim.upgrade or "")
    if node is None or (node.history and node.history[-1].token == claim.token):
        return None
    if record and not _drains(record):
        return None
    maintenance = cause_of(snapshot, ledger, name, claim)
    # A hold, a release and some repairs take a claim too, and stop nothing.
    maintenance.tentative = claim.purpose != "upgrade" and node.state != State.DRAINING
    # A repair moves whatever may leave, and does not wait for the rest.
    blockers = () if claim.purpose == "repair" else candidate_of(snapshot, policy, (name,)).blockers
    standing = in_force(blockers, now, policy.scheduling.longest_protection)
    if halted := claim_halted(policy, ledger, claim):
        maintenance.remark, maintenance.waits_for = "an operator has stopped all maintenance for now", halted
    elif standing and standing[0].lasting:
        maintenance.remark, maintenance.waits_for = _BLOCKED, standing[0].reason
    else:
        ends = filter(None, [claim.evict_after, *(each.until for each in standing)])
        maintenance.at = max(ends, default=claim.since)
    return maintenance


def cause_of(snapshot: Snapshot, ledger: Ledger, name: str, claim: Claim) -> Maintenance:
    """What a claim is for, without a time."""
    if claim.attempt and (record := ledger.upgrades.get(claim.upgrade or "")):
        return Maintenance(kind="rollout", why=_why(record), rollout=record.spec.name)
    node = snapshot.nodes.get(name)
    if claim.purpose == "repair":
        faults = node.incident.summary if node and node.incident else ""
        return Maintenance(kind="repair", why=f"a repair ({faults[:200]})" if faults else "a repair")
    journal = read_journal(node.annotations.get(keys.JOURNAL)) if node else []
    commands = [each for entry in journal if claim.token in entry.tokens for each in entry.commands]
    asked = next((each for each in reversed(commands) if each.command in _DRAINING), None)
    why = _requested(asked.command if asked else claim.purpose) + _reason(asked)
    return Maintenance(kind="request", why=why)


def _requested(action: str | None) -> str:
    return f"{_ACTIONS.get(action or '', 'maintenance')} that an operator has asked for"


def _reason(command: SignedCommand | None) -> str:
    return f" ({command.reason[:200]})" if command and command.reason else ""


def _drains(record: UpgradeRecord) -> bool:
    releasing = record.spec.goal == DRAIN and record.rolling_back
    return not (record.result or record.aborted or record.spec.gives_way or releasing)


def _why(record: UpgradeRecord) -> str:
    name, goal = record.spec.name, record.spec.goal
    if record.rolling_back:
        return f"the rollback of upgrade {name}"
    what = f"upgrade {name} to {goal.words}" if goal.versions else f"the {goal} rollout {name}"
    return what + _reason(record.commands[0] if record.commands else None)


def _of_rollout(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, now: datetime
) -> Iterator[tuple[str, Maintenance]]:
    rollout = assess(snapshot, policy, ledger, record, now)
    record, nodes = rollout.record, rollout.nodes
    if not _drains(record):
        return
    times: dict[str, datetime] = {}
    if rollout.phase not in _NO_TIME and not rollout.open_ended:
        for wave in estimate(snapshot, policy, ledger, rollout, now).forecast.waves:
            for candidate in wave.candidates:
                times |= dict.fromkeys(candidate.nodes, wave.evict_after.get(candidate, wave.start))
    # A spec that nobody has approved may select the wrong nodes, and a node's answer may spare it.
    unsettled = bool(rollout.unread) or (rollout.phase == "awaiting-approval" and not record.approved)
    why, dates = _why(record), _dates(record, now)
    for name, reason in (nodes["waiting"] | nodes["blocked"] | nodes["skipped"]).items():
        skipped = name in nodes["skipped"]
        no_time = "the rollout leaves the node out for now" if skipped else _BLOCKED
        yield (
            name,
            Maintenance(
                kind="rollout",
                why=why,
                rollout=record.spec.name,
                at=times.get(name),
                remark="; ".join(
                    filter(None, ["" if name in times else _NO_TIME.get(rollout.phase, no_time), dates])
                ),
                waits_for=rollout.reason if reason == rollout.phase else reason,
                tentative=unsettled or skipped,
            ),
        )


def _dates(record: UpgradeRecord, now: datetime) -> str:
    start, deadline = record.spec.start_at, record.deadline
    if record.rolling_back:
        return ""
    if start and record.spec.goal == DRAIN:
        return f"the nodes are to be empty by {stamp(start)}" if start > now else ""
    dates = [f"starts at {stamp(start)}"] if start and start > now else []
    dates += [f"is to be done by {stamp(deadline)}"] if deadline and deadline > now else []
    return f"the rollout {' and '.join(dates)}" if dates else ""
