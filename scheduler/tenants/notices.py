"""What each workload's owner should have been told by now. All of it may be read by any tenant."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from models import keys
from models.cluster.pod import Pod
from models.ledger import Ledger
from models.notice import MOST_NODES, Maintenance, Stage, StopMethod, WorkloadNotice
from models.policy import Policy
from models.snapshot import Snapshot
from models.values import format_duration, plain_line
from scheduler.common.text import digest, some, stamp
from scheduler.drain.blocker import in_force
from scheduler.drain.victims import work_on
from scheduler.pod_init.held_nodes import holds
from scheduler.reports.upcoming import upcoming
from scheduler.tenants.addressees import Addressee, addressee_of, addressees_on, ends_on

# Most nodes that are being worked on are back before a waiting pod's owner would look.
_BRIEF_ABSENCE = timedelta(seconds=30)
HAS_A_POD = "It has a pod that "
_STOPS: dict[StopMethod, str] = {
    "evicted": "gpurefit has evicted its pods from {nodes}, for {why}.",
    "deleted": "gpurefit has deleted its pods on {nodes} in spite of their PodDisruptionBudget, for {why}.",
    "suspended": "gpurefit has suspended it, to drain {nodes} for {why}, and will resume it by itself.",
    "ended": "gpurefit has ended it, to drain {nodes} for {why}. Nothing recreates its pods.",
}


class Letter(NamedTuple):
    """A notice, and where it goes."""

    key: str
    """One for each workload and cause. All single-node requests are one cause, and so are all repairs."""
    to: Addressee
    notice: WorkloadNotice
    tentative: bool = False
    """It only keeps an earlier notice current."""
    due: datetime | None = None
    """It is not worth an Event before this."""


def letters(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> list[Letter]:
    """All that hold now: of the drains ahead, and of the workloads that wait for held nodes."""
    ahead = upcoming(snapshot, policy, ledger, now)
    return [*scheduled(snapshot, policy, ahead, now), *_held(snapshot, policy, ledger)]


def scheduled(
    snapshot: Snapshot, policy: Policy, ahead: Mapping[str, Collection[Maintenance]], now: datetime
) -> Iterator[Letter]:
    addressees: dict[tuple[str, str], Addressee] = {}
    found: defaultdict[tuple[str, str], dict[str, Maintenance]] = defaultdict(dict)
    for node in sorted(ahead):
        for to in addressees_on(snapshot, policy, node):
            end = ends_on(snapshot, policy, node).get(to.id)
            for maintenance in (each for each in ahead[node] if not (end and each.at and end <= each.at)):
                addressees.setdefault(key := (to.id, _cause(maintenance)), to)
                found[key].setdefault(node, maintenance)
    for key, by_node in found.items():
        to, certain = addressees[key], {node: each for node, each in by_node.items() if not each.tentative}
        yield _scheduled(snapshot, policy, to, certain or by_node, now)._replace(tentative=not certain)


def stopped(to: Addressee, node: str, maintenance: Maintenance, method: StopMethod, now: datetime) -> Letter:
    message = _STOPS[method].format(nodes=node, why=maintenance.why)
    notice = _notice("stopped", to, [node], maintenance.why, message)
    notice.rollout, notice.at, notice.method = maintenance.rollout, now, method
    return Letter(digest(to.id, _cause(maintenance)), to, notice)


def called_off(notice: WorkloadNotice) -> WorkloadNotice:
    message = (
        f"It is no longer to be stopped for {notice.why}. The drain was called off, or its pods have left."
    )
    return notice.model_copy(update={"stage": "called-off", "at": None, "message": message})


def _cause(maintenance: Maintenance) -> str:
    return f"{maintenance.kind} {maintenance.rollout or ''}"


def _scheduled(
    snapshot: Snapshot, policy: Policy, to: Addressee, by_node: Mapping[str, Maintenance], now: datetime
) -> Letter:
    node, first = min(by_node.items(), key=lambda each: (each[1].at is None, each[1].at or now, each[0]))
    nodes = f"node {node} is" if len(by_node) == 1 else f"nodes {some(by_node)} are"
    if first.at is None:
        when = f"No time is set: {_own_blocker(snapshot, policy, to, node, now) or first.remark}."
    else:
        time = f"at about {stamp(first.at)}" if first.at > now else f"from now on ({stamp(now)})"
        when = f"Expect it to be stopped {time}" + (f"; {first.remark}." if first.remark else ".")
    message = f"Its {nodes} to be drained for {first.why}. {when} {_how_to_postpone(policy, to, first)}"
    notice = _notice("scheduled", to, by_node, first.why, message)
    notice.rollout, notice.at = first.rollout, first.at and max(first.at, now)
    return Letter(digest(to.id, _cause(first)), to, notice)


def _own_blocker(snapshot: Snapshot, policy: Policy, to: Addressee, node: str, now: datetime) -> str | None:
    """What the workload itself puts in the way. Another tenant's pods are none of its owner's business."""
    work = work_on(snapshot, policy, node)
    for blocker in in_force(work.blockers, now, policy.scheduling.longest_protection):
        pod = snapshot.get(Pod, blocker.pod)
        if blocker.lasting and pod and addressee_of(snapshot, policy, pod).id == to.id:
            return f"it blocks the drain, as {blocker.reason[:300]}"
    return None


def _how_to_postpone(policy: Policy, to: Addressee, maintenance: Maintenance) -> str:
    if maintenance.kind == "repair" and "protectedPods" in policy.drain.faulty_nodes.evict_anyway:
        return "The drain of a faulty node cannot be postponed."
    longest = format_duration(policy.scheduling.longest_protection)
    limit = f", by up to {longest}" if maintenance.kind == "rollout" else ""
    mark = f"{keys.DO_NOT_DISRUPT_UNTIL}=YYYY-MM-DDTHH:MM:SSZ"
    return f"To postpone that{limit}: kubectl -n {to.namespace} annotate --overwrite {to.annotate} {mark}"


def _held(snapshot: Snapshot, policy: Policy, ledger: Ledger) -> Iterator[Letter]:
    seen = set()
    for key, hold in sorted(holds(snapshot, ledger, policy).items()):
        to = addressee_of(snapshot, policy, snapshot.all(Pod)[key])
        if to.id not in seen and to.namespace != keys.NAMESPACE:
            seen.add(to.id)
            notice = _notice("held", to, hold.nodes, hold.why, f"{HAS_A_POD}{hold}.")
            yield Letter(digest(to.id), to, notice, due=hold.claimed_at and hold.claimed_at + _BRIEF_ABSENCE)


def _notice(stage: Stage, to: Addressee, nodes: Collection[str], why: str, message: str) -> WorkloadNotice:
    return WorkloadNotice(
        stage=stage,
        namespace=to.namespace,
        kind=to.about.kind[:63],
        name=to.about.name[:253],
        owner=plain_line(to.owner),
        why=plain_line(why),
        nodes=sorted(nodes)[:MOST_NODES],
        node_count=len(nodes),
        message=plain_line(message)[:1000],
    )
