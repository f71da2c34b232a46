"""Keeps the upgrades' records small enough for the ledger, which is one ConfigMap of at most 1 MiB."""

from models import keys
from models.ledger import Ledger
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.common.text import some

FINISHED_UPGRADES_KEPT = 20
# The other half is for a thousand claims, the stalls and the waiting requests.
_MOST_BYTES = 512 * 1024


def pruned(ledger: Ledger, *, keep: str) -> Ledger:
    """Forgets the oldest finished upgrades but `keep`, while they are too many or too large."""
    # A schedule learns from its test's record when it is next due, so those go last.
    finished = sorted(
        (name.startswith(keys.SCHEDULED), each.started_at, name)
        for name, each in ledger.upgrades.items()
        if each.result
    )
    count, size = len(finished), sum(map(_size, ledger.upgrades.values()))
    for *_, name in finished:
        too_much = count > FINISHED_UPGRADES_KEPT or size > _MOST_BYTES
        if too_much and name != keep and not forget_refusal(ledger, name):
            count, size = count - 1, size - _size(ledger.upgrades[name])
            ledger = ledger.without_upgrade(name)
    return ledger


def forget_refusal(ledger: Ledger, name: str) -> str | None:
    """A claim learns from its upgrade's record that it is no longer wanted."""
    record = ledger.upgrades.get(name)
    if record and not record.result:
        return f"{record.spec.title} has not ended; abort it first"
    if record and record.holds_nodes:
        return f"drain {name} still holds nodes; run `gpurefit rollout release {name}` first"
    held = [node for node, claim in ledger.claims.items() if claim.upgrade == name]
    return f"{record.spec.title if record else name} still holds {some(held)}" if held else None


def size_refusal(ledger: Ledger, spec: UpgradeSpec) -> str | None:
    running = {name: _size(each) for name, each in ledger.upgrades.items() if not each.result}
    running.pop(spec.name, None)
    needed, free = _size(spec), max(_MOST_BYTES - sum(running.values()), 0)
    if needed <= free:
        return None
    return (
        f"the spec takes {needed // 1024 + 1} KiB, and the running rollouts leave {free // 1024} KiB of the "
        "ledger; shorten `first` or `nodes`, or wait for one of them to end"
    )


def _size(stored: UpgradeRecord | UpgradeSpec) -> int:
    return len(stored.model_dump_json(exclude_none=True).encode())
