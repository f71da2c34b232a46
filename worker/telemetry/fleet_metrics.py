"""The fleet as gauges, worked out from the cache at each scrape. No label names a node or a pod."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from models.cluster.node import Node
from models.history import State
from models.ledger import Ledger, Purpose
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.benchmarks.soak import soak_length
from scheduler.claims.budget import Budget
from scheduler.fleet.gates import halted, may_write, pod_init_enforced, repairs_enforced
from scheduler.fleet.gpus import fleet
from scheduler.fleet.node_state import driver_version
from scheduler.fleet.quarantine import ticket_of
from scheduler.fleet.windows import window_refusal
from scheduler.rollout.progress import node_progress

_VERSION = version("gpurefit")
_OUR_STATES = {state.value for state in State}
_STATES = (
    "in-service",
    "claimed",
    "cordoned-by-others",
    "not-ready",
    "acknowledged",
    "other",
    *sorted(_OUR_STATES),
)
_STANDINGS = ("done", "active", "pending", "blocked", "skipped", "failed")
# Versions are read from node labels, which anyone may set.
_MOST_VERSIONS = 20


def gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpurefit_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gpurefit_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def fleet_metrics(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime
) -> Iterator[GaugeMetricFamily]:
    nodes, budget = fleet(snapshot, policy), Budget(snapshot, policy, ledger)
    parts = {
        "engine": may_write(policy),
        "remediation": repairs_enforced(policy),
        "pod-init": pod_init_enforced(policy),
    }
    yield _gauges("info", "The worker's version.", "version", {_VERSION: 1})
    yield _gauges("enforcing", "1 if that part acts, 0 if it observes.", "part", parts)
    yield gauge("stopped", "1 between `gpurefit stop` and `gpurefit go`.", bool(ledger.stop))
    yield gauge("breaker_open", "1 while the breaker is open.", ledger.breaker is not None)

    states = Counter(_state(node, ledger) for node in nodes.values())
    yield _gauges("nodes", "GPU nodes in scope.", "state", {state: states[state] for state in _STATES})
    versions = Counter(driver_version(node, policy) or "unknown" for node in nodes.values())
    common = Counter(dict(versions.most_common(_MOST_VERSIONS)))
    common += Counter(other=versions.total() - common.total())
    yield _gauges("driver_nodes", "GPU nodes by loaded driver.", "version", common)

    yield gauge("budget_max_unavailable", "budget.maxUnavailable, as a count.", budget.limit)
    yield gauge(
        "budget_unavailable", "Nodes that are claimed, cordoned or NotReady.", len(budget.unavailable)
    )
    yield gauge("budget_max_parallel", "budget.maxParallel.", policy.budget.max_parallel)
    purposes = Counter(claim.purpose for claim in ledger.claims.values())
    yield _gauges(
        "claims",
        "Claimed nodes.",
        "purpose",
        {each: purposes[each] for each in get_args(Purpose)},
    )
    # A node that was cordoned early is meant to wait for its work to end.
    drains = [
        (now - (claim.evict_after or claim.since)).total_seconds()
        for name, claim in ledger.claims.items()
        if name in nodes and nodes[name].state == State.DRAINING
    ]
    yield gauge("longest_drain_seconds", "Age of the oldest drain in progress.", max([0, *drains]))
    yield from _waits(ledger, now)
    yield from _upgrades(snapshot, policy, ledger, now)


def _waits(ledger: Ledger, now: datetime) -> Iterator[GaugeMetricFamily]:
    stalls = [(now - each.since).total_seconds() for each in ledger.stalls.values()]
    yield gauge("stalled_nodes", "Nodes whose work needs a write that the cluster refuses.", len(stalls))
    yield gauge("longest_stall_seconds", "Age of the oldest such stall.", max([0, *stalls]))
    requests = [(now - each.since).total_seconds() for each in ledger.requests.values()]
    yield gauge("waiting_requests", "Requests for one node that wait for a claim.", len(requests))
    yield gauge("longest_request_wait_seconds", "Age of the oldest such request.", max([0, *requests]))


def _state(node: Node, ledger: Ledger) -> str:
    if ticket_of(node):
        return "acknowledged"
    if node.state and (node.unschedulable or node.token):
        return node.state if node.state in _OUR_STATES else "other"
    if node.name in ledger.claims:
        return "claimed"
    if node.unschedulable:
        return "cordoned-by-others"
    return "in-service" if node.ready else "not-ready"


def _upgrades(snapshot: Snapshot, policy: Policy, ledger: Ledger, now: datetime) -> list[GaugeMetricFamily]:
    def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"gpurefit_upgrade_{name}", meaning, labels=["upgrade", *labels])

    nodes = family("nodes", "Nodes of each running rollout.", "standing")
    paused = family("paused", "1 while it is paused, by a person or by the engine.", "by")
    idle = family("idle_seconds", "Since it last claimed or released a node.")
    waiting = family("waiting", "1 while it is meant to wait: paused, stopped, soaking, or for a set time.")
    for name, record in ledger.upgrades.items():
        if record.result:
            continue
        kinds = Counter[str](each.kind for each in node_progress(snapshot, policy, ledger, record).values())
        for kind in _STANDINGS:
            nodes.add_metric([name, kind], kinds[kind])
        paused.add_metric([name, "engine"], bool(record.paused) and record.paused_itself)
        paused.add_metric([name, "person"], bool(record.paused) and not record.paused_itself)
        idle_for = now - _last_progress(snapshot, ledger, record)
        idle.add_metric([name], max(idle_for.total_seconds(), 0))
        waiting.add_metric([name], _meant_to_wait(policy, ledger, record, idle_for, now))
    return [nodes, paused, idle, waiting]


def _last_progress(snapshot: Snapshot, ledger: Ledger, record: UpgradeRecord) -> datetime:
    """From the cluster, not from memory, so that a restart of the worker does not reset it."""
    name = record.spec.name
    claimed = (claim.since for claim in ledger.claims.values() if claim.upgrade == name)
    released = (
        entry.at for node in snapshot.nodes.values() for entry in node.history if entry.upgrade == name
    )
    return max([record.started_at, record.due_at, *claimed, *released])


def _meant_to_wait(
    policy: Policy, ledger: Ledger, record: UpgradeRecord, idle_for: timedelta, now: datetime
) -> bool:
    canary = record.spec.canary
    return bool(
        record.paused
        or record.asking
        or now < record.due_at
        or halted(policy, ledger)
        or (canary and not record.promoted and idle_for < soak_length(policy.soak, canary.soak))
        or (record.deadline and now < record.deadline)
        or (not record.spec.urgent and window_refusal(policy, now))
    )
