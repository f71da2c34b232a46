"""The phase and the reason with which a rollout ends."""

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import Phase
from scheduler.common.text import some
from scheduler.rollout.progress import superseded
from scheduler.rollout.state import Kind, Rollout

ABORTED = "aborted by a person"
_COUNTED: tuple[Kind, ...] = ("done", "failed", "blocked", "skipped")


def ending(snapshot: Snapshot, policy: Policy, ledger: Ledger, rollout: Rollout) -> tuple[Phase, str]:
    record, nodes = rollout.record, rollout.nodes
    counts = dict[str, int]((kind, len(nodes[kind])) for kind in _COUNTED)
    counts |= {"skipped": counts["skipped"] - len(rollout.undecided), "undecided": len(rollout.undecided)}
    tally = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    if record.spec.action == "drain":
        return _of_a_drain(rollout, tally)
    if later := superseded(snapshot, policy, ledger, record):
        tally += f"; left with a later {'version' if record.spec.steps else 'driver'}: {some(later)}"
    if record.irreversible:
        tally += f"; {some(record.irreversible)} cannot be undone"
    if nodes["failed"] or nodes["blocked"] or rollout.undecided:
        return "incomplete", tally
    return "rolled-back" if record.rolling_back else "completed", tally


def left_by_abort(rollout: Rollout) -> str:
    """The reason of an aborted rollout. Any node that it still has in progress is stalled."""
    left = [
        f"{title} still names {target.reached}"
        for title, target in rollout.record.targets.items()
        if target.reached not in (None, target.before)
    ]
    if active := rollout.nodes["active"].keys():
        left.append(f"it ended without waiting for the cluster to accept the release of {some(active)}")
    return "; ".join([ABORTED, *left])


def _of_a_drain(rollout: Rollout, tally: str) -> tuple[Phase, str]:
    record, nodes = rollout.record, rollout.nodes
    missing = nodes["failed"] or nodes["skipped"] or nodes["blocked"]
    if not record.rolling_back:
        if missing:
            return "incomplete", "it holds no node, because of {}: {}".format(*min(missing.items()))
        return "completed", f"{tally}; they are held until `gpurefit rollout release {record.spec.name}`"
    left = f"; still held: {some(nodes['failed'] | nodes['skipped'] | nodes['blocked'])}" if missing else ""
    if record.given_up == ABORTED:
        return "aborted", ABORTED + left
    if record.given_up:
        return "incomplete", f"it gave its nodes back, because of {record.given_up}{left}"
    return "incomplete" if missing else "released", tally + left
