"""What one node lacks of a goal, in which order it gets that, and how it is undone."""

from collections.abc import Mapping, Sequence

from models.cluster.node import Node
from models.goal import DRIVER, KERNEL, Goal
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import Change, Ticket
from scheduler.fleet.versions import is_version
from scheduler.operators import backend_of
from scheduler.operators.backend import Backend


def unfit_for(snapshot: Snapshot, policy: Policy, node: Node, goal: Goal) -> str | None:
    if goal.driver and (unfit := backend_of(snapshot, policy, node).unfit_host()):
        return unfit
    built_in = KERNEL in goal.versions and KERNEL in policy.steps and not policy.steps[KERNEL].apply
    if built_in and Backend(snapshot, policy, node).unfit_host():
        return f"it runs {node.os_image[:80]}, and the built-in kernel step needs apt or dnf"
    return None


def lacking_steps(
    policy: Policy, ticket: Ticket, present: Mapping[str, str], *, undoing: bool
) -> list[Change]:
    """A node that was changed and never validated gets every step: it may boot into anything."""
    may_undo = policy.upgrade.on_failure == "rollback"
    changes = [
        Change(
            name=name,
            version=wanted,
            before=present.get(name),
            reboot=policy.steps[name].reboot,
            timeout=policy.steps[name].timeout,
            undoable=may_undo and (undoing or policy.steps[name].undoable),
            undoing=undoing,
        )
        for name, wanted in ticket.claim.goal.steps.items()
        if ticket.changed or not is_version(name, present.get(name), wanted)
    ]
    return _in_order(changes[::-1] if undoing else changes)


def driver_change(ticket: Ticket, version: str) -> Change:
    return Change(
        name=DRIVER,
        version=version,
        before=ticket.previous,
        reboot="shared" if ticket.reboots else "never",
        timeout=ticket.limits.install,
        undoable=ticket.roll_back,
    )


def with_reboots(changes: Sequence[Change]) -> list[tuple[Change, bool]]:
    """Each change, and whether a reboot follows it at once."""
    planned, owed = [], False
    for change in changes:
        owed = owed or change.reboot != "never"
        now = change.reboot == "own" or (owed and change is changes[-1])
        planned.append((change, now))
        owed = owed and not now
    return planned


def so_far(given: Sequence[Change]) -> str:
    """For the end of a quarantine's reason. A driver alone is named by the reason itself."""
    return f"; it has been given {', '.join(map(str, given))}" if any(c.name != DRIVER for c in given) else ""


def undo_refusal(begun: Sequence[Change]) -> str | None:
    """If the node cannot be put back as it was, what its reason is to add, which may be nothing."""
    for change in begun:
        if change.before and is_version(change.name, change.before, change.version):
            return f"; it was not rolled back, as it had this {change.name} already"
        if not change.undoable:
            return "" if len(begun) == 1 and change.name == DRIVER else f"; {change.name} is not undone"
        if change.before is None:
            return f"; it was not rolled back, as its earlier {change.name} is not known"
    return None


def undone(begun: Sequence[Change]) -> list[Change]:
    back = [
        each.model_copy(update={"version": each.before, "before": each.version, "undoing": not each.undoing})
        for each in reversed(begun)
    ]
    return _in_order(back)


def _in_order(changes: list[Change]) -> list[Change]:
    """In both directions, the rest is built for the kernel, and the driver against the rest."""
    return sorted(changes, key=lambda change: (change.name != KERNEL, change.name == DRIVER))
