"""Would the pods that a drain evicts fit elsewhere?"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.drain.slurm import (
    is_slurm_worker,
)
from scheduler.drain.victims import Victim
from scheduler.fleet.holders import gpu_use
from scheduler.fleet.topology import HOSTNAME
from scheduler.gangs import kueue
from scheduler.placement.candidates import Candidate
from scheduler.placement.capacity import Need, NodeCapacity, capacity_in_service, capacity_of, need_of
from scheduler.placement.fit import mismatch, without_our_taints

_Domain = tuple[str, str] | None
"""A label and its value, or anywhere."""


@dataclass(eq=False)
class _Kind:
    """Pods that ask alike, and the nodes found so far that would take one if nothing else moved."""

    pod: Pod
    selector: dict[str, str]
    need: Need
    unseen: Iterable[NodeCapacity]
    fitting: list[NodeCapacity] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)


@dataclass
class _Trial:
    leaving: Collection[str]
    capacities: dict[str, NodeCapacity]
    """Only those that it has changed."""
    passed: dict[_Kind, int]
    """Capacities only shrink, so one that refused a kind need not be asked again."""

    def copy(self) -> "_Trial":
        return _Trial(self.leaving, dict(self.capacities), dict(self.passed))


class WhatIf:
    """Trial placements on one state of the cluster, fullest node first. A trial leaves nothing behind."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        leaving: Collection[str] = (),
        returning: Collection[str] = (),
    ) -> None:
        """`leaving` nodes take no pods, cordoned yet or not. `returning` ones do, though they are out now."""
        self._snapshot, self._policy, self._leaving, self._returning = snapshot, policy, leaving, returning
        self._kinds: dict[Hashable, _Kind] = {}
        self._by_level: dict[str, dict[str, list[NodeCapacity]]] = {}
        self._free_by_level: dict[str, list[tuple[str, float]]] = {}

    def refusal(self, *candidates: Candidate, work_only: bool = False) -> str | None:
        """Why the pods would not all find a place were these candidates taken at once, or None if they would.

        `work_only` leaves out the pods with no GPU and no gang, unless a PDB or a surge waits for them.
        """
        trial = _Trial({node for candidate in candidates for node in candidate.nodes}, {}, {})
        moving: dict[str, Victim] = {}
        for candidate in candidates:
            queueing = {id(pod) for pods in candidate.guarded.values() if len(pods) > 1 for pod in pods}
            queueing.update(map(id, candidate.surged))
            for victim in candidate.victims:
                pod = victim.pod
                counts = not work_only or victim.is_work or id(pod) in queueing
                # Nothing recreates an ownerless pod, and a gang's other members keep their places.
                if (
                    counts
                    and pod.node_name in trial.leaving
                    and (pod.owners or victim.gang)
                    and not (pod.daemon_set or _stays_behind(pod))
                ):
                    moving[pod.key] = victim
        for gang in sorted(
            (
                gang
                for candidate in candidates
                for gang in candidate.stopped + candidate.shrunk
                if gang.colocations
            ),
            key=str,
        ):
            for label, pods in gang.colocations:
                displaced = [moving.pop(pod.key) for pod in pods if pod.key in moving]
                staying = [
                    pod
                    for pod in pods
                    if pod.node_name and not pod.finished and pod.node_name not in trial.leaving
                ]
                if not displaced:
                    continue
                stops = not gang.survives(trial.leaving)
                placed = self._in_one_domain(trial, label, displaced, staying, stops=stops)
                if placed is None:
                    return f"no one {label} has room for {gang}"
                trial = placed
        if stuck := self._place(trial, moving.values(), None):
            victim, kind = stuck
            return f"{victim.pod.key} would fit on no other node{_summary(kind)}"
        return None

    @cached_property
    def _capacities(self) -> list[NodeCapacity]:
        snapshot, policy, nodes = self._snapshot, self._policy, self._snapshot.nodes
        names = sorted(nodes.keys() - {*self._leaving, *self._returning})
        capacities = list(filter(None, capacity_of.each(snapshot, policy, names)))
        for name in sorted(nodes.keys() & self._returning):
            capacities.append(capacity_in_service(snapshot, policy, without_our_taints(nodes[name])))
        return sorted(capacities, key=attrgetter("free_gpus"))

    def _domains(self, label: str) -> dict[str, list[NodeCapacity]]:
        if label not in self._by_level:
            domains = self._by_level[label] = {}
            for capacity in self._capacities:
                if label in capacity.node.labels:
                    domains.setdefault(capacity.node.labels[label], []).append(capacity)
        return self._by_level[label]

    def _in_one_domain(
        self, trial: _Trial, label: str, displaced: list[Victim], staying: list[Pod], *, stops: bool
    ) -> _Trial | None:
        nodes = self._snapshot.nodes
        homes = sorted(
            {nodes[pod.node_name].labels.get(label, "") for pod in staying if pod.node_name in nodes}
        )
        options = [(home, displaced) for home in homes]
        if stops or not homes:
            # A gang that restarts may move house, all of it.
            everyone = displaced + [
                Victim(pod, gpu_use(self._snapshot, self._policy, pod), None) for pod in staying
            ]
            gpus = sum(victim.gpus for victim in everyone)
            options += [
                (domain, everyone)
                for domain, free in self._free_gpus(label)
                if free >= gpus and domain not in homes
            ]
        for domain, victims in options:
            attempt = trial.copy()
            if not self._place(attempt, victims, (label, domain)):
                return attempt
        return None

    def _free_gpus(self, label: str) -> list[tuple[str, float]]:
        if label not in self._free_by_level:
            self._free_by_level[label] = [
                (domain, sum(capacity.free_gpus for capacity in capacities))
                for domain, capacities in sorted(self._domains(label).items())
            ]
        return self._free_by_level[label]

    def _place(
        self, trial: _Trial, victims: Iterable[Victim], domain: _Domain
    ) -> tuple[Victim, _Kind] | None:
        """Largest first. Answers with the first pod that finds no room."""
        for victim in sorted(victims, key=attrgetter("gpus"), reverse=True):
            kind = self._kind_of(victim, domain)
            index = trial.passed.get(kind, 0)
            while index < len(kind.fitting) or _find_another(kind):
                capacity = kind.fitting[index]
                name = capacity.node.name
                changed = trial.capacities.get(name)
                if name not in trial.leaving and not (changed and changed.lacks(kind.need)):
                    trial.capacities[name] = (changed or capacity).after(kind.need)
                    break
                index += 1
            else:
                return victim, kind
            trial.passed[kind] = index
        return None

    def _kind_of(self, victim: Victim, domain: _Domain) -> _Kind:
        pod, use = victim.pod, victim.use
        selector = pod.node_selector or {}
        if selector and kueue.POD_SET in pod.labels:
            # Kueue wrote its choice of place into the selector, and would choose again.
            chosen = (HOSTNAME, domain[0] if domain else None)
            selector = {label: value for label, value in selector.items() if label not in chosen}
        # Pods of one template share these parts, and the kind keeps them alive through its pod.
        template = id(pod.containers), id(pod.init_containers), id(pod.node_terms), id(pod.tolerations)
        special = pod.overhead or pod.claims or (use and use.fraction)
        key = template, domain, tuple(selector.items()), self._need_of(victim) if special else None
        kind = self._kinds.get(key)
        if kind is None:
            capacities = self._domains(domain[0]).get(domain[1], []) if domain else self._capacities
            kind = self._kinds[key] = _Kind(pod, selector, self._need_of(victim), iter(capacities))
        return kind

    def _need_of(self, victim: Victim) -> Need:
        return need_of(self._snapshot, self._policy, victim.pod, victim.use)


def _stays_behind(pod: Pod) -> bool:
    """Its operator keeps one on each node, and starts it again when the node returns."""
    return is_slurm_worker(pod) or pod.labels.get("longhorn.io/component") == "instance-manager"


def _find_another(kind: _Kind) -> bool:
    for capacity in kind.unseen:
        short = capacity.lacks(kind.need)
        refusal = f"lack {short}" if short else mismatch(kind.pod, kind.selector, capacity.node)
        if refusal is None:
            kind.fitting.append(capacity)
            return True
        kind.refusals[refusal] += 1
    return False


def _summary(kind: _Kind) -> str:
    """Counts by reason, which stay short in a fleet of any size."""
    counts = sorted(kind.refusals.items(), key=lambda each: (-each[1], each[0]))[:3]
    if kind.fitting:
        counts.append(("would be drained or filled by the other evicted pods", len(kind.fitting)))
    return (
        f" (of the nodes in service, {', '.join(f'{count} {why}' for why, count in counts)})"
        if counts
        else ""
    )
