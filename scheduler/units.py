"""Units: the nodes that must be taken together, so that a gang stops once and a rack goes as one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field
from datetime import timedelta

from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.blocker import Blocker
from scheduler.gangs import Gang
from scheduler.gpus import gpu_use
from scheduler.memo import remembered
from scheduler.protection import gang_protections, is_preemptible
from scheduler.topology import level_label
from scheduler.wording import some
from scheduler.work import Victim, work_on


@dataclass(eq=False, slots=True)
class Unit:
    nodes: tuple[str, ...]
    victims: list[Victim] = field(default_factory=list)
    """All that it costs: evicted pods, stranded ones, and the rest of each gang that stops."""
    stopped: list[Gang] = field(default_factory=list)
    shrunk: list[Gang] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    """Some may have expired."""
    guarded: dict[str, list[Pod]] = field(default_factory=dict)
    notice: timedelta = timedelta()
    jobs: int = 0
    """The GPU jobs and gangs that it interrupts. Without any, it is idle."""
    gpus: float = 0
    non_preemptible: bool = False
    since: float = 0
    """When the oldest of those jobs' pods started, in seconds since 1970."""
    cost: tuple[object, ...] = ()
    """Sorts the cheapest first. No two units that are asked about together have the same."""

    def describe(self) -> str:
        """For a unit of several nodes."""
        gangs = [str(gang) for gang in self.stopped if len(gang.nodes) > 1]
        return f"the {len(self.nodes)} nodes of {some(gangs, 2)}" if gangs else f"{some(self.nodes)} together"


def units_of(snapshot: Snapshot, policy: Policy, pending: Set[str], loose: Set[str]) -> list[Unit]:
    """Each pending node in one unit. Gangs no longer tie the `loose` ones to any other."""
    tied = set(pending - loose)
    gangs = {gang for work in work_on.each(snapshot, policy, tied) for gang in work.spanning}
    # An elastic gang that can spare each of its pending nodes ties none of them.
    ties: list[Collection[str]] = [gang.nodes & tied for gang in gangs if not gang.critical.isdisjoint(tied)]
    if policy.scheduling.together:
        ties += together(snapshot, policy, pending)
    groups = _connected(ties)
    alone = set(pending).difference(*groups)
    return unit_of.each(snapshot, policy, [*zip(alone), *(tuple(sorted(group)) for group in groups)])


def together(snapshot: Snapshot, policy: Policy, nodes: Iterable[str]) -> list[tuple[str, ...]]:
    """The smallest sets in which the policy lets these nodes be taken: racks, or single nodes."""
    label = level_label(snapshot, policy.scheduling.together or "")
    known = snapshot.nodes
    sets: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(nodes):
        domain = known[name].labels.get(label) if name in known else None
        sets[(domain, "") if domain else ("", name)].append(name)
    return [tuple(names) for names in sets.values()]


def _connected(ties: Iterable[Collection[str]]) -> list[set[str]]:
    group_of: dict[str, set[str]] = {}
    for tie in ties:
        touched = {id(group_of[node]): group_of[node] for node in tie if node in group_of}.values()
        largest = max(touched, key=len, default=set())
        for others in (tie, *touched):
            if others is not largest:
                largest.update(others)
                group_of.update(dict.fromkeys(others, largest))
    return list({id(group): group for group in group_of.values()}.values())


@remembered
def unit_of(snapshot: Snapshot, policy: Policy, nodes: tuple[str, ...]) -> Unit:
    """What taking exactly these nodes would cost."""
    unit = Unit(nodes)
    for node in nodes:
        work = work_on(snapshot, policy, node)
        unit.victims += work.victims + work.pinned
        unit.blockers += work.blockers
        unit.notice = max(unit.notice, work.notice)
        for budget, pods in work.guarded.items():
            unit.guarded.setdefault(budget, []).extend(pods)
    taken = frozenset(nodes)
    for gang in dict.fromkeys([each.gang for each in unit.victims if each.gang and each.pod.node_name]):
        stops = not gang.survives(taken)
        (unit.stopped if stops else unit.shrunk).append(gang)
        unit.blockers += gang_protections(snapshot, policy, gang, stops=stops)
        unit.non_preemptible = unit.non_preemptible or not is_preemptible(snapshot, gang)
        if stops and not gang.nodes <= taken:
            elsewhere = [pod for pod in gang.members if pod.node_name not in taken]
            unit.victims += [Victim(pod, gpu_use(snapshot, policy, pod), gang) for pod in elsewhere]
    working = [victim for victim in unit.victims if victim.is_work]
    unit.jobs = len({victim.job for victim in working})
    unit.gpus = sum(victim.gpus for victim in working)
    if started := [victim.pod.started_at for victim in working if victim.pod.started_at]:
        unit.since = min(started).timestamp()
    # Among equals, the youngest work has the least to lose.
    unit.cost = unit.jobs, unit.gpus, len(unit.victims), -unit.since, *nodes
    return unit
