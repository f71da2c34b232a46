"""The next step of a drain, from the node's pods as they are now."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.text import stamp
from scheduler.drain.blocker import Blocker, first_end, in_force
from scheduler.drain.checkpoint import checkpoint_blocker, drain_began, gang_drain_began
from scheduler.drain.comeback import arrival_blocker
from scheduler.drain.faulty import binding, with_faulty_node_limits
from scheduler.drain.filters import blockers_of, safeguards
from scheduler.drain.guards import Guards, guards_of
from scheduler.drain.operands import operand_pdbs
from scheduler.drain.parties import Party, parties_of
from scheduler.drain.pdb import pdb_blocker
from scheduler.drain.roles import Role, role_of
from scheduler.drain.slurm import (
    is_slurm_worker,
    slurm_blocker,
)
from scheduler.drain.stops import Method, Refused, Stop
from scheduler.drain.surge import Surge, surge_blocker
from scheduler.drain.victims import pinned_to
from scheduler.fleet.holders import gpu_use
from scheduler.fleet.node_state import is_split_off
from scheduler.gangs import gang_of


@dataclass(frozen=True)
class DrainStep:
    evict: list[Pod] = field(default_factory=list)
    """To evict now. Whether a PodDisruptionBudget allows it is left to the API server."""
    notify: list[Pod] = field(default_factory=list)
    """To be asked for a checkpoint."""
    blockers: list[Blocker] = field(default_factory=list)
    remaining: list[Pod] = field(default_factory=list)
    """Workloads that must still go, terminating ones included. Without any, the node is drained."""
    wake_at: datetime | None = None
    """When the answer changes by time alone."""
    stops: list[Stop] = field(default_factory=list)
    """How the jobs whose turn has come are stopped. The pods of those that are evicted are in `evict`."""
    surges: list[Surge] = field(default_factory=list)
    """To be given a second replica now."""


def next_drain_step(
    snapshot: Snapshot,
    policy: Policy,
    node: str,
    now: datetime,
    *,
    pods: Collection[Pod] | None = None,
    evict_after: datetime | None = None,
    stop_operands: bool = True,
    repair: bool = False,
    known: Collection[Blocker] = (),
    refused: Refused = lambda _: "this drain only evicts",
) -> DrainStep:
    """What to do now about the node's work. Call it again on every change, and at `wake_at`.

    `pods` replaces the snapshot's pods of the node. Until `evict_after`, GPU work may run to its end.
    `notify` may name a gang's pods on other nodes, and so may `evict` when the gang stops.
    With `stop_operands`, whatever would keep the operands from stopping also keeps the work in place,
    unless this is a `repair`. `known` are blockers that the caller has found.

    Only a caller that carries out `stops` and `surges` passes `refused`.
    """
    limits = with_faulty_node_limits(policy) if repair else policy
    by_role = _by_role(snapshot, policy, node, pods)
    work_roles = (Role.WORKLOAD, Role.GPU_DAEMON) if stop_operands else (Role.WORKLOAD,)
    workloads, reservations = [pod for role in work_roles for pod in by_role[role]], by_role[Role.RESERVATION]
    remaining = workloads + reservations
    live = [pod for pod in workloads if not pod.deleted_at]
    parties = parties_of(snapshot, policy, node, live, refused)
    guards = {pod.key: guards_of(snapshot, policy, pod, refused) for pod in live}

    # 1. Find what forbids a removal. Work is better off away from a faulty node, whatever its operands say.
    asked = tuple(Role) if stop_operands and not repair else work_roles
    found = [*known, *_objections(snapshot, policy, node, {role: by_role[role] for role in asked})]
    found += [each for party in parties for each in party.blockers]
    if evict_after and now < evict_after:
        found += [
            Blocker(
                pod.key, f"{pod.key} may run until {stamp(evict_after)}", until=evict_after, notice="work"
            )
            for pod in live
            if (gang_of(snapshot, policy, pod) or gpu_use(snapshot, policy, pod)) and not is_slurm_worker(pod)
        ]
    by_pdbs = [each for pod in live if (each := pdb_blocker(snapshot, limits, pod, guards[pod.key].pdbs))]
    found += [each for each in by_pdbs if each.lasting]
    patience = max(policy.scheduling.longest_protection, (evict_after or now) - now)
    forbidding = in_force(binding(policy, found, repair=repair), now, patience)

    # 2. No job is lost for a drain that cannot finish. On a faulty node, whatever can leave does so.
    if forbidding and not repair:
        blockers = in_force(forbidding + by_pdbs, now, patience)
        return DrainStep(blockers=blockers, remaining=remaining, wake_at=first_end(blockers))
    free = [party for party in parties if not _is_held(party, forbidding)]

    # 3. Single replicas get their successors first, in case there is no room for one.
    surging = [
        surge for party in free for key in party.pods if key in guards and (surge := guards[key].surge)
    ]
    # A replica on a faulty node may not be serving, so it does not wait out the whole drain for one.
    wait = limits.drain.timeout / 2 if repair else None
    unmoved = [each for surge in surging if (each := surge_blocker(snapshot, surge, wait))]
    unmoved = [each for each in unmoved if each.until is None or now < each.until]
    surges = [surge for surge in surging if not surge.begun]
    free = [party for party in free if not _is_held(party, unmoved)] if repair or not unmoved else []

    # 4. A party goes as one: none of its pods before all have had their notice.
    step = DrainStep(blockers=forbidding + unmoved, remaining=remaining, surges=surges)
    step.blockers.extend(each for each in by_pdbs if not each.lasting)
    for party in free:
        if not _waits(snapshot, limits, node, now, party, guards, step, repair=repair):
            step.stops.extend(stop for stop in party.stops if stop not in step.stops)
            step.evict.extend(_evictions(snapshot, policy, node, party))

    if not any(gpu_use(snapshot, policy, pod) for pod in workloads):
        step.evict.extend(pod for pod in reservations if not pod.deleted_at)
    if policy.drain.finished_pods == "evict":
        step.evict.extend(pod for pod in by_role[Role.FINISHED] if not (pod.deleted_at or pod.mirror))
    return replace(step, wake_at=first_end(step.blockers))


def _objections(
    snapshot: Snapshot, policy: Policy, node: str, by_role: dict[Role, list[Pod]]
) -> list[Blocker]:
    """Those of single pods, and of the pods that wait for this node."""
    found = [
        each for role in by_role for pod in by_role[role] for each in blockers_of(snapshot, policy, pod, role)
    ]
    found += filter(None, (arrival_blocker(snapshot, pod, node) for pod in pinned_to(snapshot, policy, node)))
    for pod in by_role.get(Role.OPERAND, []) + by_role.get(Role.DRA_DRIVER, []):
        blocker = pdb_blocker(snapshot, policy, pod, operand_pdbs(snapshot, policy, pod))
        found += [blocker] if blocker and blocker.lasting else []
    return found


def _is_held(party: Party, blockers: Collection[Blocker]) -> bool:
    concerned = party.pods.keys() | {each.pod for each in party.blockers}
    return any(each.pod in concerned for each in blockers)


def _waits(
    snapshot: Snapshot,
    policy: Policy,
    node: str,
    now: datetime,
    party: Party,
    guards: Mapping[str, Guards],
    step: DrainStep,
    *,
    repair: bool,
) -> bool:
    """Adds to the step what the party waits for. Returns whether its pods must be left alone meanwhile."""
    nodes = filter(None, map(snapshot.nodes.get, {pod.node_name for pod in party.pods.values()}))
    began = gang_drain_began(policy, drain_began(policy, snapshot.nodes.get(node), now), nodes, now)
    waits = []
    for key, pod in party.pods.items():
        if blocker := checkpoint_blocker(policy, pod, began, now):
            step.notify.extend([] if blocker.until else [pod])
            waits.append(blocker)
        elif key in guards and guards[key].lifting:
            # It is asked to go all the same: the API server knows first when it may, and force needs its no.
            step.blockers.extend(guards[key].lifting)
        else:
            waits += binding(policy, filter(None, [slurm_blocker(pod)]), repair=repair)
    step.blockers.extend(waits)
    return bool(waits)


def _evictions(snapshot: Snapshot, policy: Policy, node: str, party: Party) -> list[Pod]:
    def goes_too(pod: Pod) -> bool:
        # Left running on a tainted node, it would rejoin its gang only to stop it again in a later wave.
        split_off = policy.scheduling.split_gangs and is_split_off(snapshot.nodes.get(pod.node_name))
        wanted = split_off or pod.key in at_once
        return wanted and not any(each.lasting for each in safeguards(snapshot, policy, pod))

    otherwise = {pod.key for stop in party.stops if stop.method is not Method.EVICT for pod in stop.pods}
    at_once = {pod.key for stop in party.stops if stop.at_once for pod in stop.pods}
    pods = (pod for key, pod in party.pods.items() if key not in otherwise)
    return [pod for pod in pods if pod.node_name == node or goes_too(pod)]


def operands_on(
    snapshot: Snapshot, policy: Policy, node: str, *, pods: Collection[Pod] | None = None
) -> list[Pod]:
    """The node's DaemonSet pods that use the driver: an operator's, the policy's, and any that watch GPUs."""
    by_role = _by_role(snapshot, policy, node, pods)
    return by_role[Role.OPERAND] + by_role[Role.DRA_DRIVER]


def _by_role(
    snapshot: Snapshot, policy: Policy, node: str, pods: Collection[Pod] | None
) -> dict[Role, list[Pod]]:
    by_role: dict[Role, list[Pod]] = {role: [] for role in Role}
    for pod in sorted(snapshot.pods_on(node) if pods is None else pods, key=lambda pod: pod.key):
        by_role[role_of(snapshot, policy, pod)].append(pod)
    return by_role
