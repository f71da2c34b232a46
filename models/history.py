"""What gpurefit remembers on a node: its last few times out of service."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from models.goal import DRIVER, TEST, Goal
from models.ledger import Purpose
from models.lenient import if_readable
from models.times import Time
from models.values import Record

KEPT = 16
# Reboots and repairs must not push out what a rollback goes by.
CHANGES_KEPT = 8


class State(StrEnum):
    """Values of the node's state label."""

    FAULTY = "faulty"
    AWAITING_APPROVAL = "awaiting-approval"
    AWAITING_WORK = "awaiting-work"
    CORDONED = "cordoned"
    DRAINING = "draining"
    INSTALLING = "installing"
    REBOOTING = "rebooting"
    RESETTING = "resetting"
    POWER_CYCLING = "power-cycling"
    REPLACING = "replacing"
    VALIDATING = "validating"
    MEASURING = "measuring"
    KEPT = "kept"
    HELD = "held"
    QUARANTINED = "quarantined"


class Outcome(StrEnum):
    UPGRADED = "upgraded"
    UNCHANGED = "unchanged"
    REBOOTED = "rebooted"
    HELD = "held"
    RELEASED = "released"
    REPAIRED = "repaired"
    CLEARED = "cleared"
    REPLACED = "replaced"
    PAUSED = "paused"
    HANDED_OVER = "handed-over"
    SKIPPED = "skipped"
    ROLLED_BACK = "rolled-back"
    GIVEN_BACK = "given-back"
    QUARANTINED = "quarantined"

    @property
    def failed(self) -> bool:
        return self in (Outcome.ROLLED_BACK, Outcome.GIVEN_BACK, Outcome.QUARANTINED)


class HistoryEntry(Record):
    """One finished claim."""

    token: str
    owner: str
    purpose: Purpose
    outcome: Outcome
    reason: str = ""
    since: Time
    at: Time
    out_at: Time | None = None
    """When the claim took the node out of service, or `at` if it never did. Release 0.1.0 leaves it out."""
    upgrade: str | None = None
    attempt: str | None = None
    target: str | None = None
    """The claim's goal."""
    previous: str | None = None
    """The driver version before."""
    version: str | None = None
    """The driver version that the node reported at the end, under `boot_id`."""
    boot_id: str | None = None
    gpus: int = 0
    """How many the node offered before."""
    changed: bool = False
    """Whether it was handed over with a change that had not been validated."""
    faults: list[str] = []
    faulted_at: Time | None = None
    evidence: str | None = None
    """The name of a ConfigMap, which expires."""
    layout: dict[str, str] = {}
    """How the GPUs were divided when `gpus` was counted. Release 0.1.0 leaves it out."""
    steps_before: dict[str, str] = {}

    @property
    def before(self) -> dict[str, str]:
        """The versions that are known of the time before: the steps' and the driver's."""
        return self.steps_before | ({DRIVER: self.previous} if self.previous else {})

    @property
    def sets(self) -> Mapping[str, str]:
        """The versions that it may have left in place of the ones it found."""
        touched = self.changed or self.outcome in (Outcome.UPGRADED, Outcome.QUARANTINED)
        return Goal(self.target or "").versions if touched else {}


class Baseline(Record):
    """What a node had before we touched it, and must have again. It outlasts a quarantine."""

    gpus: int = 0
    version: str | None = None
    operands: list[str] = []
    """Names of DaemonSets."""
    excused: list[str] = []
    """The operands that were unready before we came, as `namespace/name` of their DaemonSets."""
    labels: dict[str, str] = {}
    """Those that say which pool and which rack or zone it counts against."""
    layout: dict[str, str] = {}
    """How the GPUs were divided when `gpus` was counted."""
    steps: dict[str, str] = {}
    """The versions of the steps that its claims are to change."""


_ENTRIES = TypeAdapter(tuple[HistoryEntry, ...])
_LIST = TypeAdapter(list[Any])


@lru_cache(maxsize=2048)
def read_history(annotation: str) -> tuple[HistoryEntry, ...]:
    """Oldest first. Anyone can edit an annotation, so an entry that is damaged is left out."""
    try:
        return _ENTRIES.validate_json(annotation)
    except ValidationError:
        return tuple(filter(None, map(_read_entry, _stored_entries(annotation))))


def _stored_entries(annotation: str) -> list[Any]:
    return if_readable(_LIST.validate_json, annotation) or []


def _read_entry(stored: Any) -> HistoryEntry | None:
    """A later release may know more outcomes and purposes. Such an entry still shows that its claim ended."""
    try:
        if stored["outcome"] not in [*Outcome]:
            reason = f"{stored['outcome']}: {stored.get('reason', '')}"
            stored = stored | {"outcome": Outcome.SKIPPED, "reason": reason}
        if stored["purpose"] not in get_args(Purpose):
            stored = stored | {"purpose": "maintenance"}
        return HistoryEntry.model_validate(stored)
    except (KeyError, TypeError, ValidationError):
        return None


def append_history(annotation: str | None, entry: HistoryEntry) -> str:
    """The earlier entries stay as they were stored, whatever we can read of them."""
    entries = _stored_entries(annotation or "")
    if entry.target == TEST:
        # Tests repeat on a schedule, and would push out what rollbacks and repairs go by.
        entries = [each for each in entries if not (isinstance(each, dict) and each.get("target") == TEST)]
    entries.append(entry.model_dump(mode="json", exclude_defaults=True))
    changes = [each for each in entries if (read := _read_entry(each)) and read.sets][-CHANGES_KEPT:]
    older = [each for each in entries[:-KEPT] if each in changes]
    return _LIST.dump_json(older + entries[-KEPT:]).decode()


def reaches_back_to(history: Sequence[HistoryEntry]) -> datetime | None:
    """The time from which a full history tells of every change of a version."""
    return history[0].since if len(history) >= KEPT else None


def read_baseline(annotation: str | None) -> Baseline | None:
    return if_readable(Baseline.model_validate_json, annotation)


def write_history(visits: Sequence[HistoryEntry]) -> str:
    return _ENTRIES.dump_json(tuple(visits[-KEPT:]), exclude_defaults=True).decode()
