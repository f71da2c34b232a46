"""When a soak's queries are asked, and whether their checks pause the rollout or let the soak end."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from models.policy import Policy
from models.policy.soak import SoakPolicy
from models.snapshot import Snapshot
from models.soak import SoakCheck
from models.upgrade import UpgradeRecord
from scheduler.benchmarks.concern import SOAK, Concern
from scheduler.benchmarks.soak import INCONCLUSIVE, Comparison, compare, unanswered, warm_up
from scheduler.common.text import counted, digest, some
from scheduler.fleet.inventory import gpu_model
from scheduler.remediation.alert_nodes import node_called
from scheduler.rollout.canary import CanaryStage

Series = Sequence[tuple[str, float]]
"""For each series of an answer, the label that names its node, and its value."""


class DueChecks(NamedTuple):
    settings: SoakPolicy
    queries: dict[str, str]
    """By name, the digest that its check must carry."""
    canaries: tuple[str, ...]
    final_from: datetime


class Soak(NamedTuple):
    reason: str = ""
    """Why it pauses or goes on soaking. It is empty once the canaries have passed."""
    concerns: Sequence[Concern] = ()
    wake_at: datetime | None = None
    due: DueChecks | None = None


def soak_stage(policy: Policy, record: UpgradeRecord, stage: CanaryStage, now: datetime) -> Soak:
    """For canaries that are all back in service."""
    settings, ends, began = policy.soak, stage.soaked_at, stage.back_at
    assert ends and began
    # A person who resumes may have mended Prometheus, so it is asked once more.
    final_from = max(ends, record.steered_at or ends)
    concerns, notes, times, due = list[Concern](), dict[str, str](), list[datetime](), dict[str, str]()
    for name, query in settings.queries.items():
        subject = digest(query.model_dump_json(), settings.min_others, stage.canaries, began.timestamp())
        at = began + warm_up(settings, query)
        if (check := (record.soak_checks or {}).get(name)) and check.of == subject and check.at >= at:
            is_final = check.at >= final_from
            unseen = [matter for matter in check.strikes if _key(name, matter) not in (record.concerns or ())]
            concerns += _confirmed(settings, name, check, unseen, is_final=is_final)
            notes[name] = check.summary
            if is_final and not unseen:
                continue
            at = check.at + settings.interval
            # The end of the soak must not hurry the repeat of a check that found a canary worse.
            if not is_final and set(unseen) <= {INCONCLUSIVE}:
                at = min(at, final_from)
        else:
            notes[name] = f"it is first asked at {at:%Y-%m-%d %H:%M:%S} UTC"
        times.append(at)
        if at <= now:
            due[name] = subject
    if concerns:
        reasons = _by_query((each.key.split("/")[1], each.reason) for each in concerns)
        return Soak(f"in the soak, {reasons}; resume to accept that, or roll back", concerns)
    if now < ends:
        lead = f"the canary soaks until {ends:%Y-%m-%d %H:%M:%S} UTC"
    elif times:
        lead = "the canary soaks until its last check is done"
    else:
        return Soak()
    return Soak(
        "; ".join(filter(None, [lead, _by_query(notes.items())])),
        wake_at=min((at for at in [*times, ends] if at > now), default=None),
        due=DueChecks(settings, due, stage.canaries, final_from) if due else None,
    )


def checked(
    snapshot: Snapshot,
    record: UpgradeRecord,
    due: DueChecks,
    others: Collection[str],
    answers: Mapping[str, Series | str],
    asked_at: datetime,
) -> UpgradeRecord:
    """The record with a new check for each answer. An answer that is text says why there was none."""
    settings = due.settings
    checks = {name: check for name, check in (record.soak_checks or {}).items() if name in settings.queries}
    for name, answer in answers.items():
        matters, summary = _comparison(snapshot, settings, name, answer, due.canaries, others)
        before = checks[name] if name in checks and checks[name].of == due.queries[name] else None
        strikes = before.strikes if before else {}
        overtime = before.overtime if before and before.at >= due.final_from else 0
        checks[name] = SoakCheck(
            of=due.queries[name],
            at=asked_at,
            summary=summary,
            strikes={matter: strikes.get(matter, 0) + 1 for matter in matters},
            overtime=overtime + (asked_at >= due.final_from),
        )
    return record.model_copy(update={"soak_checks": checks})


def values_by_node(snapshot: Snapshot, series: Series) -> dict[str, list[float]]:
    nodes = {label: node_called(snapshot, label) for label in {label for label, _ in series}}
    values = defaultdict(list)
    for label, value in series:
        if node := nodes[label]:
            values[node].append(value)
    return values


def _comparison(
    snapshot: Snapshot,
    settings: SoakPolicy,
    name: str,
    answer: Series | str,
    canaries: Collection[str],
    others: Collection[str],
) -> Comparison:
    if isinstance(answer, str):
        return unanswered(answer)
    query, values = settings.queries[name], values_by_node(snapshot, answer)
    if answer and not values:
        return unanswered(f"none of its series names a node in the label {query.node_label}")
    # A node may have been deleted while Prometheus was asked.
    nodes = {node: snapshot.nodes.get(node) for node in (*canaries, *others)}
    models = {node: gpu_model(found) if found else "" for node, found in nodes.items()}
    return compare(query, values, canaries, others, models, settings.min_others)


def _confirmed(
    settings: SoakPolicy, name: str, check: SoakCheck, unseen: list[str], *, is_final: bool
) -> list[Concern]:
    worse = [matter for matter in unseen if matter != INCONCLUSIVE]
    if repeated := [matter for matter in worse if check.strikes[matter] >= settings.checks]:
        reason = f"worse in {counted(settings.checks, 'check')} in a row, as {check.summary}"
        return [Concern(_key(name, matter), reason) for matter in repeated]
    # Checks that go badly in different ways must not hold the soak for ever.
    if is_final and check.overtime >= settings.checks:
        reason = f"{'worse' if worse else INCONCLUSIVE} at the end, as {check.summary}"
        return [Concern(_key(name, matter), reason) for matter in unseen]
    return []


def _key(query: str, matter: str) -> str:
    return f"{SOAK}{query}/{matter}"


def _by_query(notes: Iterable[tuple[str, str]]) -> str:
    """When Prometheus is down, every query says the same, and once is enough."""
    names = defaultdict(set)
    for name, note in notes:
        names[note].add(name)
    return "; ".join(f"{some(queries, len(queries))}: {note}" for note, queries in names.items())
