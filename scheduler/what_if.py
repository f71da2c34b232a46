"""Would the pods that a drain evicts fit elsewhere?"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from models.cluster.node import Node
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.gangs import kueue
from scheduler.gpus import gpu_use
from scheduler.room import Need, Room, need_of, room_on
from scheduler.topology import HOSTNAME
from scheduler.units import Unit
from scheduler.work import Victim

_Domain = tuple[str, str] | None
"""A label and its value, or anywhere."""


@dataclass(eq=False)
class _Kind:
    """Pods that ask alike, and the nodes found so far that would take one if nothing else moved."""

    pod: Pod
    selector: dict[str, str]
    need: Need
    unseen: Iterable[Room]
    fitting: list[Room] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)


@dataclass
class _Trial:
    leaving: Collection[str]
    rooms: dict[str, Room]
    """Only those that it has changed."""
    passed: dict[_Kind, int]
    """Rooms only shrink, so one that refused a kind need not be asked again."""

    def copy(self) -> "_Trial":
        return _Trial(self.leaving, dict(self.rooms), dict(self.passed))


class WhatIf:
    """Trial placements on one state of the cluster, fullest node first. A trial leaves nothing behind."""

    def __init__(self, snapshot: Snapshot, policy: Policy, leaving: Collection[str] = ()) -> None:
        """`leaving` nodes take no pods, cordoned yet or not."""
        self._snapshot, self._policy, self._leaving = snapshot, policy, leaving
        self._kinds: dict[Hashable, _Kind] = {}
        self._by_level: dict[str, dict[str, list[Room]]] = {}
        self._free_by_level: dict[str, list[tuple[str, float]]] = {}

    def shortage(self, *units: Unit, work_only: bool = False) -> str | None:
        """Why the pods would not all find a place were these units taken at once, or None if they would.

        `work_only` leaves out the pods with no GPU and no gang, unless several share a budget.
        """
        trial = _Trial({node for unit in units for node in unit.nodes}, {}, {})
        moving: dict[str, Victim] = {}
        for unit in units:
            queueing = {id(pod) for pods in unit.guarded.values() if len(pods) > 1 for pod in pods}
            for victim in unit.victims:
                pod = victim.pod
                counts = not work_only or victim.is_work or id(pod) in queueing
                # Nothing recreates an ownerless pod, and a gang's other members keep their places.
                if counts and pod.node_name in trial.leaving and (pod.owners or victim.gang):
                    moving[pod.key] = victim
        for gang in sorted(
            (gang for unit in units for gang in unit.stopped + unit.shrunk if gang.colocations), key=str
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
    def _rooms(self) -> list[Room]:
        names = sorted(self._snapshot.nodes.keys() - set(self._leaving))
        rooms = filter(None, room_on.each(self._snapshot, self._policy, names))
        return sorted(rooms, key=attrgetter("free_gpus"))

    def _domains(self, label: str) -> dict[str, list[Room]]:
        if label not in self._by_level:
            domains = self._by_level[label] = {}
            for room in self._rooms:
                if label in room.node.labels:
                    domains.setdefault(room.node.labels[label], []).append(room)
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
                (domain, sum(room.free_gpus for room in rooms))
                for domain, rooms in sorted(self._domains(label).items())
            ]
        return self._free_by_level[label]

    def _place(
        self, trial: _Trial, victims: Iterable[Victim], domain: _Domain
    ) -> tuple[Victim, _Kind] | None:
        """Largest first. Answers with the first pod that finds no room."""
        for victim in sorted(victims, key=lambda each: -each.gpus):
            kind = self._kind_of(victim, domain)
            index = trial.passed.get(kind, 0)
            while index < len(kind.fitting) or _find_another(kind):
                room = kind.fitting[index]
                name = room.node.name
                changed = trial.rooms.get(name)
                if name not in trial.leaving and not (changed and changed.lacks(kind.need)):
                    trial.rooms[name] = (changed or room).after(kind.need)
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
            rooms = self._domains(domain[0]).get(domain[1], []) if domain else self._rooms
            kind = self._kinds[key] = _Kind(pod, selector, self._need_of(victim), iter(rooms))
        return kind

    def _need_of(self, victim: Victim) -> Need:
        return need_of(self._snapshot, self._policy, victim.pod, victim.use)


def _find_another(kind: _Kind) -> bool:
    for room in kind.unseen:
        short = room.lacks(kind.need)
        refusal = f"lack {short}" if short else _mismatch(kind, room.node)
        if refusal is None:
            kind.fitting.append(room)
            return True
        kind.refusals[refusal] += 1
    return False


def _mismatch(kind: _Kind, node: Node) -> str | None:
    terms = kind.pod.node_terms
    if not kind.selector.items() <= node.labels.items() or (
        terms and not any(t.matches(node) for t in terms)
    ):
        return "do not match its selector"
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not kind.pod.tolerates(taint):
            return "have a taint that it does not tolerate"
    return None


def _summary(kind: _Kind) -> str:
    """Counts by reason, which stay short in a fleet of any size."""
    counts = sorted(kind.refusals.items(), key=lambda each: (-each[1], each[0]))[:3]
    if kind.fitting:
        counts.append(("are being drained or filled by the other evicted pods", len(kind.fitting)))
    return (
        f" (of the nodes in service, {', '.join(f'{count} {why}' for why, count in counts)})"
        if counts
        else ""
    )
