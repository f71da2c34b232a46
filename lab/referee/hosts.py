"""Promises 2 to 4: what may be on a host when it is changed, and how it is rebooted."""

from collections import defaultdict
from collections.abc import Iterator

from lab import names
from lab.referee.evidence import Evidence


def changed_only_when_empty(evidence: Evidence) -> Iterator[str]:
    # A dead kubelet starts no task, so every journal entry was made while it lived.
    for event, change in (("install", "a driver install"), ("reset", "a GPU reset")):
        for entry in evidence.journal_entries(event):
            if entry["workloads"]:
                yield f"{entry['node']} began {change} under {', '.join(entry['workloads'])}"
    for entry in evidence.journal_entries("reboot"):
        if entry["evictable"]:
            yield f"{entry['node']} rebooted under {', '.join(entry['evictable'])}"
        if entry["draDriver"]:
            yield f"{entry['node']} rebooted with its DRA driver running"
    yield from _dra_driver_goes_last(evidence)


def _dra_driver_goes_last(evidence: Evidence) -> Iterator[str]:
    claim_holders: defaultdict[str, dict[str, str]] = defaultdict(dict)
    ready: dict[str, bool] = {}
    removed: set[str] = set()
    evicted = {
        write.name for write in evidence.writes if write.resource == "pods/eviction" and write.succeeded
    }
    for change in evidence.changes:
        facts = change.facts
        if change.kind == "node":
            ready[facts["name"]] = facts["ready"]
        if change.kind != "pod":
            continue
        holders = claim_holders[facts["node"]]
        if facts["claims"] and not (change.gone or facts["finished"]):
            holders[change.uid] = facts["name"]
        else:
            holders.pop(change.uid, None)
        leaving = change.gone or facts["terminating"]
        if facts["operand"] == names.DRA_PLUGIN and leaving and change.uid not in removed:
            removed.add(change.uid)
            by_engine = evidence.engine_write_behind(change) or facts["name"] in evicted
            if holders and by_engine and ready.get(facts["node"]):
                yield f"the DRA driver of {facts['node']} was removed before {', '.join(holders.values())}"


def reboots_follow_sync(evidence: Evidence) -> Iterator[str]:
    for entry in evidence.journal_entries("reboot"):
        if not entry["synced"]:
            yield f"{entry['node']} was rebooted by {entry['pod']} without a sync"


def one_reboot_per_intent(evidence: Evidence) -> Iterator[str]:
    for journal in evidence.journals.values():
        pods: set[str] = set()
        # Claim tokens and attempts that have had their reboot. An install earns another.
        served: set[tuple[str, str | None]] = set()
        for entry in journal:
            if entry["event"] == "install":
                served = {intent for intent in served if intent[0] != entry["token"]}
            elif entry["event"] == "reboot":
                intent = (entry["token"], entry["attempt"])
                if entry["pod"] in pods:
                    yield f"{entry['node']} was rebooted twice by pod {entry['pod']}"
                elif intent in served:
                    yield f"{entry['node']} was rebooted twice for one attempt of claim {entry['token']}"
                pods.add(entry["pod"])
                served.add(intent)
