"""The ways to order an upgrade that the replays compare."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from benchmarks.philly_cluster import GPUS_PER_NODE, NODE_DURATION, Cluster, Run
from models import keys
from models.cluster.base import Condition, Owner
from models.cluster.node import Node, Taint
from models.cluster.pod import Container, Pod
from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.common.text import stamp
from scheduler.drain.step import next_drain_step
from scheduler.rollout.order import choose

_SPLIT_OFF = Taint(key=keys.OUTDATED_TAINT, effect="NoSchedule")


@dataclass
class EvictInOrder:
    """Takes nodes by name as places free, and evicts what is there."""

    budget: int

    def act(self, cluster: Cluster) -> None:
        for node in sorted(cluster.pending)[: self.budget - len(cluster.upgrading)]:
            cluster.cordon(node)
            cluster.upgrade(node)


@dataclass
class CordonAndWait:
    """Cordons nodes by name and waits for them to empty, until only evicting can meet the deadline."""

    budget: int
    deadline: timedelta

    def act(self, cluster: Cluster) -> datetime | None:
        waves = -(-len(cluster.pending | cluster.cordoned) // self.budget) + 1
        evict_at = cluster.start + self.deadline - waves * NODE_DURATION
        for node in sorted(cluster.pending)[: self.budget - len(cluster.upgrading | cluster.cordoned)]:
            cluster.cordon(node)
        for node in sorted(cluster.cordoned):
            if cluster.is_idle(node) or cluster.now >= evict_at:
                cluster.upgrade(node)
        return evict_at if cluster.now < evict_at else None


class Gpurefit:
    """Shows the cluster to the scheduler library as Kubernetes objects, and obeys it as the engine does."""

    def __init__(self, policy: Policy, deadline: timedelta | None) -> None:
        self._policy = policy
        self._spec = UpgradeSpec(name="replay", version="2", deadline=deadline)
        self._snapshot = Snapshot()
        self._claims: dict[str, Claim] = {}
        self._shown_nodes: dict[str, tuple[bool, Taint | None]] = {}
        self._closures: dict[str, Taint] = {}
        self._shown_runs: dict[str, Run] = {}
        self._seen: object = None
        self._wake_at: datetime | None = None

    def act(self, cluster: Cluster) -> datetime | None:
        out = cluster.cordoned | cluster.upgrading
        self._claims = {node: claim for node, claim in self._claims.items() if node in out}
        # Most events concern nodes that are already upgraded. Passing over them only saves time.
        old = cluster.pending | cluster.cordoned
        seen = out, len(old), [run for run in cluster.runs.values() if not old.isdisjoint(run.gpus_on)]
        if seen != self._seen or (self._wake_at and self._wake_at <= cluster.now):
            self._seen, self._wake_at = seen, self._decide(cluster)
        return self._wake_at

    def _decide(self, cluster: Cluster) -> datetime | None:
        self._show(cluster)
        record = UpgradeRecord(spec=self._spec, started_at=cluster.start)
        ledger = Ledger(claims=self._claims)
        choice = choose(self._snapshot, self._policy, ledger, record, cluster.pending, cluster.now)
        cluster.no_schedule = choice.no_schedule
        for start in choice.start:
            for node in start.nodes:
                cluster.cordon(node)
                self._claims[node] = Claim(
                    uid=node,
                    token=node,
                    owner=node,
                    purpose="upgrade",
                    since=cluster.now,
                    evict_after=start.evict_after,
                )
        self._change_closures(cluster, choice.closing.nodes)
        wake_at = [choice.wake_at]
        for node in sorted(cluster.cordoned):
            evict_after = self._claims[node].evict_after
            step = next_drain_step(self._snapshot, self._policy, node, cluster.now, evict_after=evict_after)
            wake_at.append(step.wake_at)
            if step.evict or not step.remaining:
                cluster.upgrade(node)
        return min(filter(None, wake_at), default=None)

    def _change_closures(self, cluster: Cluster, wanted: frozenset[str]) -> None:
        self._closures = {node: taint for node, taint in self._closures.items() if node in cluster.pending}
        closed = {node for node, taint in self._closures.items() if taint.effect == "NoSchedule"}
        for node in sorted((closed ^ wanted) & cluster.pending):
            effect = "NoSchedule" if node in wanted else "PreferNoSchedule"
            taint = Taint(
                key=keys.OUTDATED_TAINT, value=self._spec.name, effect=effect, time_added=stamp(cluster.now)
            )
            self._closures[node] = taint
            cluster.set_closed(node, node in wanted)

    def _show(self, cluster: Cluster) -> None:
        for name in cluster.free:
            state = (
                name in self._claims,
                _SPLIT_OFF if name in cluster.no_schedule else self._closures.get(name),
            )
            if self._shown_nodes.get(name) != state:
                self._shown_nodes[name] = state
                self._snapshot.put(_node(name, cordoned=state[0], taint=state[1]))
        for job, run in self._shown_runs.items():
            if cluster.runs.get(job) is not run:
                for node in run.gpus_on:
                    self._snapshot.remove(Pod, f"jobs/{job}-{node}")
        for job, run in cluster.runs.items():
            if self._shown_runs.get(job) is not run:
                for node in run.gpus_on:
                    self._snapshot.put(_pod(run, node))
        self._shown_runs = dict(cluster.runs)


def _node(name: str, *, cordoned: bool, taint: Taint | None) -> Node:
    return Node(
        name=name,
        unschedulable=cordoned,
        taints=(taint,) if taint else (),
        allocatable={"nvidia.com/gpu": str(GPUS_PER_NODE)},
        conditions=(Condition(type="Ready", status="True"),),
    )


def _pod(run: Run, node: str) -> Pod:
    return Pod(
        name=f"{run.job}-{node}",
        namespace="jobs",
        labels={"scheduling.x-k8s.io/pod-group": run.job},
        owners=(Owner(kind="Job", name=run.job, uid=run.job, controller=True),),
        node_name=node,
        containers=(Container(requests={"nvidia.com/gpu": str(run.gpus_on[node])}),),
        phase="Running",
        started_at=run.started,
        deadline_seconds=run.limit and int(run.limit.total_seconds()),
    )
