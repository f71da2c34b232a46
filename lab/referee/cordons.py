"""Promises 5 and 6: when the engine may lift a cordon, and what it does when somebody lifts its own."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab import names
from lab.referee.evidence import Change, Evidence, Write
from lab.referee.removals import removals

_CHANGES_TO_A_HOST = ("install", "installed", "reset", "reboot", "power-cycle", "boot")


@dataclass(frozen=True)
class _Lift:
    cordoned: Change
    lifted: Change
    by_engine: Write | None


def _lifts(evidence: Evidence) -> Iterator[_Lift]:
    cordons: dict[str, Change] = {}
    for change in evidence.changes:
        if change.kind != "node" or change.gone:
            continue
        if change.facts["cordoned"]:
            cordons.setdefault(change.uid, change)
        elif cordoned := cordons.pop(change.uid, None):
            yield _Lift(cordoned, change, evidence.engine_write_behind(change))


def _unvalidated_change(evidence: Evidence, uid: str, since: float, until: float) -> str | None:
    """The host's last change in that span, unless a probe has found it healthy since."""
    last, validated = None, False
    for entry in evidence.journals.get(uid, []):
        if since <= entry["at"] <= until:
            if entry["event"] in _CHANGES_TO_A_HOST:
                last, validated = str(entry["event"]), False
            elif entry["event"] == "probe":
                validated = entry["healthy"]
    return None if validated else last


def returns_only_validated(evidence: Evidence) -> Iterator[str]:
    # A cordon that somebody lifted and the engine put back is one time out of service.
    out_since: dict[tuple[str, str], float] = {}
    for lift in _lifts(evidence):
        node, token = lift.lifted.uid, lift.cordoned.facts["token"]
        since = out_since.setdefault((node, token), lift.cordoned.at) if token else lift.cordoned.at
        if lift.by_engine and (change := _unvalidated_change(evidence, node, since, lift.by_engine.at)):
            yield f"{lift.lifted.facts['name']} was uncordoned with no healthy probe since its last {change}"


def cordons_respected(evidence: Evidence) -> Iterator[str]:
    for lift in _lifts(evidence):
        marked = lift.cordoned.facts["token"] or lift.cordoned.facts["state"]
        ours = evidence.engine_write_behind(lift.cordoned)
        if lift.by_engine and not (ours or marked):
            yield f"{lift.lifted.facts['name']} was uncordoned, though somebody else had cordoned it first"
        if not lift.by_engine and lift.lifted.facts["token"] and lift.lifted.facts["state"] != "quarantined":
            yield from _after_foreign_lift(evidence, lift)


def _after_foreign_lift(evidence: Evidence, lift: _Lift) -> Iterator[str]:
    name, token = lift.lifted.facts["name"], lift.lifted.facts["token"]
    later = [change for change in evidence.changes if change.revision > lift.lifted.revision]
    of_node = [change for change in later if change.uid == lift.lifted.uid]
    settled = next(
        (c for c in of_node if c.facts["token"] != token or c.facts["state"] == "quarantined"), None
    )
    known_from, until = lift.lifted.at + evidence.moment, settled.at if settled else float("inf")

    for write in evidence.writes:
        marks = write.response.get("metadata", {}).get("labels", {})
        created = write.verb == "create" and write.resource == "pods" and write.succeeded
        disrupts = marks.get(names.TOKEN) == token and marks.get(names.TASK) in ("install", "reset", "reboot")
        if created and disrupts and write.at > known_from:
            yield f"{name} was sent its {marks[names.TASK]} pod after somebody had lifted its cordon"
    for removal in removals(evidence):
        pod = removal.pod
        if (
            pod["node"] == name
            and known_from < removal.write.at < until
            and not (pod["engine"] or pod["daemon"] or pod.get("driver"))
            and all(claim.node == name for claim in removal.claims)
        ):
            yield f"{pod['name']} was removed from {name} after somebody had lifted its cordon"

    let_go = settled and not settled.facts["state"] and evidence.engine_write_behind(settled)
    if let_go and _unvalidated_change(evidence, lift.lifted.uid, lift.cordoned.at, until):
        yield f"{name} was changed and its cordon lifted by somebody, yet it was not quarantined"
