"""The status of a NodeRollout, with the conditions that `kubectl wait`, Flux and Argo CD read."""

from datetime import datetime

from pydantic import ValidationError

from models import keys
from models.cluster.node_rollout import NodeRollout, NodeRolloutStatus, RolloutCondition
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import FINAL_PHASES, UpgradeRecord, UpgradeSpec, UpgradeStatus
from models.values import plain_line
from scheduler.claims.membership import Selection
from scheduler.common.text import digest
from scheduler.rollout.admission import edit_refusal, other_goal
from scheduler.rollout.all_or_none import result_now
from scheduler.rollout.assessment import assess
from scheduler.rollout.node_rollouts import has_started, record_of, spec_of


def shown_status(item: NodeRollout) -> NodeRolloutStatus:
    try:
        return NodeRolloutStatus.model_validate(item.status)
    except ValidationError:
        return NodeRolloutStatus()


def status_of(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, item: NodeRollout, refusal: str | None, now: datetime
) -> NodeRolloutStatus:
    """`refusal` is why a rollout that has not started cannot."""
    shown, record, spec = shown_status(item), record_of(ledger, item), spec_of(item)
    problem = spec if isinstance(spec, str) else None
    if record:
        progress = result_now(snapshot, policy, ledger, record)
        status = _of_record(record, progress or assess(snapshot, policy, ledger, record, now).brief_status())
        counts = status.counts or {}
        if (
            status.phase == "completed"
            and counts["skipped"]
            and (item.spec.get("strict") or not counts["done"])
        ):
            status.phase = "incomplete"
        if isinstance(spec, UpgradeSpec) and (not record.result or other_goal(record.spec, spec)):
            problem = edit_refusal(record, spec)
    elif has_started(item):
        # The ledger keeps only the last few records.
        status = shown.model_copy()
        if status.phase not in FINAL_PHASES:
            status.phase, status.message = "aborted", "its record is no longer in the ledger"
        if isinstance(spec, UpgradeSpec) and _identity(spec) != shown.identity:
            problem = f"it ran as {shown.goal}, and its goal and nodes cannot change; make another object"
    else:
        problem = problem or refusal
        phase = "refused" if problem else "paused" if item.spec.get("paused") else "starting"
        status = NodeRolloutStatus(phase=phase, message=problem)
    status.observed_generation = item.generation
    needs_a_person = bool(record and not record.result and record.paused and record.paused_itself)
    status.conditions = _conditions(status, shown, problem, needs_a_person, now)
    return status


def _of_record(record: UpgradeRecord, progress: UpgradeStatus) -> NodeRolloutStatus:
    notes = progress.failed + progress.blocked + (progress.skipped if progress.finished else [])
    first_with = {each.reason: each.node for each in reversed(notes) if each.reason not in progress.reason}
    troubles = [f"{node}: {reason}" for reason, node in reversed(first_with.items())][:3]
    if record.asking:
        troubles.insert(0, f"or annotate it {keys.APPROVE}={record.asking}")
    return NodeRolloutStatus(
        phase=progress.phase,
        message=plain_line("; ".join(filter(None, [progress.reason, *troubles])))[:1000] or None,
        goal=record.spec.goal,
        identity=_identity(record.spec),
        progress=f"{progress.counts['done']}/{sum(progress.counts.values())}",
        counts=progress.counts,
        plan=record.asking,
        started_at=record.began_at.replace(microsecond=0),
        finished_at=progress.finished_at and progress.finished_at.replace(microsecond=0),
    )


def _identity(spec: UpgradeSpec) -> str:
    labels, expressions, names = Selection.of(spec)
    return digest(
        str(spec.goal),
        repr(spec.only_if),
        sorted(labels),
        sorted(map(repr, expressions)),
        sorted(names or ()),
    )


def _conditions(
    status: NodeRolloutStatus,
    shown: NodeRolloutStatus,
    problem: str | None,
    needs_a_person: bool,
    now: datetime,
) -> list[RolloutCondition]:
    # For a drain, `Complete` says that the nodes are empty, which they no longer are after its release.
    ready = status.phase in ("completed", "released") and not problem
    stalled = bool(problem) or needs_a_person or (status.phase in FINAL_PHASES and not ready)
    reason = "Refused" if problem else (status.phase or "").title().replace("-", "")
    states = {
        "Complete": ready and status.phase == "completed",
        "Ready": ready,
        "Reconciling": not (ready or stalled),
        "Stalled": stalled,
    }
    since = {(str(each.type), str(each.status)): each.last_transition_time for each in shown.conditions}
    return [
        RolloutCondition.model_validate(
            {
                "type": kind,
                "status": str(holds),
                "reason": reason,
                "message": plain_line(problem or status.message or "")[:1000],
                "observedGeneration": status.observed_generation,
                "lastTransitionTime": since.get((kind, str(holds)), now.replace(microsecond=0)),
            }
        )
        for kind, holds in states.items()
    ]
