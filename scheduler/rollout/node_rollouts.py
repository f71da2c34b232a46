"""What a NodeRollout object asks of the ledger: to start its rollout, to edit it, or to end it."""

from datetime import datetime
from typing import Literal

from models import keys
from models.cluster.node_rollout import NodeRollout
from models.document import InputError, validate
from models.ledger import Ledger
from models.policy import Policy
from models.signature import Signature
from models.snapshot import Snapshot
from models.spec import EDITABLE, SpecOrManifest
from models.upgrade import Source, UpgradeRecord, UpgradeSpec
from scheduler.rollout.admission import edit_refusal, other_goal
from scheduler.rollout.all_or_none import held_by
from scheduler.rollout.commands import obeyed

PAUSED = "paused by its NodeRollout"


def spec_of(item: NodeRollout) -> UpgradeSpec | str:
    """The spec, or what is wrong with it."""
    try:
        manifest = {"kind": "NodeRollout", "metadata": {"name": item.name}, "spec": item.spec}
        return validate(SpecOrManifest, manifest).spec
    except InputError as error:
        return str(error)


def record_of(ledger: Ledger, item: NodeRollout) -> UpgradeRecord | None:
    """Its rollout: the one that it started, or a running one with its name and its goal."""
    record, spec = ledger.upgrades.get(item.name), spec_of(item)
    if record is None or (record.source and record.source.uid == item.uid):
        return record
    same = isinstance(spec, UpgradeSpec) and not other_goal(record.spec, spec)
    # A worker of release 0.1.0 drops the record's source.
    return record if same and (not record.result or has_started(item)) else None


def signature_of(item: NodeRollout) -> Signature:
    """Who wrote the object is in the cluster's audit log, or in Git."""
    reason = item.annotations.get("kubernetes.io/change-cause", "")
    return Signature(by=f"NodeRollout {item.name}"[:200], reason=reason[:300])


def has_started(item: NodeRollout) -> bool:
    return bool(item.status.get("startedAt"))


def repeat_refusal(ledger: Ledger, name: str, source: str | None) -> str | None:
    """Two workers may each start an object's rollout, and the first may be over before the second."""
    record = ledger.upgrades.get(name)
    return f"{name} has run already" if record and record.source and record.source.uid == source else None


def followed(snapshot: Snapshot, policy: Policy, ledger: Ledger, item: NodeRollout, now: datetime) -> Ledger:
    """The ledger, once the object's running rollout obeys it. A spec that is refused can still pause it."""
    record, spec = record_of(ledger, item), spec_of(item)
    if record is None or record.result:
        return ledger
    known = record.source.generation if record.source and record.source.uid == item.uid else 0
    if item.generation < known:
        return ledger
    # A drain that is returning its nodes is to finish that.
    releasing = record.spec.action == "drain" and record.rolling_back
    record = record.model_copy(update={"source": Source(uid=item.uid, generation=item.generation)})
    if item.deleted_at:
        if not (releasing or record.aborted):
            record = obeyed(snapshot, policy, ledger, record, "abort", now, signature_of(item))
        if not releasing:
            return ledger.with_upgrade(record)
    elif isinstance(spec, UpgradeSpec) and not edit_refusal(record, spec):
        record.spec = record.spec.model_copy(update={name: getattr(spec, name) for name in EDITABLE})
        if record.asking and item.annotations.get(keys.APPROVE) == record.asking:
            record = obeyed(snapshot, policy, ledger, record, "approve", now, signature_of(item))
    ours, wanted = (record.paused or "").startswith(PAUSED), item.spec.get("paused") and not releasing
    if wanted and not ours:
        reason = "; before that, ".join(filter(None, [PAUSED, record.paused]))
        record = record.with_pause(reason, now, itself=False).with_command(
            signature_of(item).on("pause", now)
        )
    elif ours and not wanted:
        record = obeyed(snapshot, policy, ledger, record, "resume", now, signature_of(item))
    return ledger.with_upgrade(record)


def deletion_step(snapshot: Snapshot, record: UpgradeRecord | None) -> Literal["wait", "release", "go"]:
    """For an object that is being deleted. It stays while a node that has failed its release is held."""
    if record is None or (record.result and not held_by(snapshot, record)):
        return "go"
    return "release" if record.result and not record.rolling_back else "wait"
