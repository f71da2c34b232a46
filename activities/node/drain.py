"""Empties a node: workloads through the Eviction API, then the GPU operands."""

import asyncio
from collections.abc import Collection
from datetime import datetime, timedelta

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode
from activities.errors import Failed, Withdrawn
from activities.node.distant_pods import DistantPods
from activities.node.jobs_hit import noting_jobs
from activities.node.owners import StoppedOwners, forewarn
from activities.node.pending_commands import await_commands
from activities.node.stopping import Stopper
from kube import paths
from kube.api import KubeError
from kube.events import leave_event
from kube.lookups import kubelet_is_silent
from kube.removals import refused_by_pdb, remove
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import State
from models.node_change import NodeChange
from models.steps import Step
from scheduler.claims.blocked_repairs import may_clear, note_blocked
from scheduler.drain.grace import grace_ends
from scheduler.drain.pdb import pdbs_of
from scheduler.drain.removal import Removal
from scheduler.drain.verdict import DrainState, Verdict, first_few, force_at_timeout, judge_drain, refusal_of
from scheduler.fleet.gates import is_urgent
from scheduler.fleet.windows import window_refusal
from scheduler.operators import backend_of
from scheduler.operators.backend import Barrier
from scheduler.operators.preflight import node_refusal

# As kubectl does. A change to the pod's PodDisruptionBudget retries at once.
RETRY_REFUSED = timedelta(seconds=5)
# A pod that is merely shutting down is not worth a write to the node until it has taken this long.
SHOW_AFTER = timedelta(seconds=2)


class DrainActivities(Activities):
    @activity.defn
    async def drain(self, step: Step) -> str:
        """Returns the boot ID of the empty node."""
        claimed = ClaimedNode(self.cluster, step.ticket)
        node = await claimed.current()
        claimed.check_may_disrupt(node)
        # No job is lost for work that the node's GPU operator would then spoil.
        snapshot, policy, version = self.cluster.snapshot, self.cluster.policy, claimed.claim.goal.driver
        if version and (refusal := node_refusal(snapshot, policy, node, version)):
            raise Withdrawn(refusal)
        if step.stop_operands and (
            objection := next(backend_of(snapshot, policy, node).reboot_objections(), None)
        ):
            raise Failed(str(objection))
        # On an empty node the operands are next, and their barrier can share this write.
        state = _state_of(claimed, stop_operands=step.stop_operands)
        verdict = judge_drain(snapshot, policy, node, now(), state)
        if verdict.remaining and not verdict.of_operands:
            await await_commands(claimed, step.deadline)
            await forewarn(claimed)
        await claimed.enter(State.DRAINING, "evicting pods", _raising(verdict.barrier))
        repairing = claimed.claim.purpose == "repair"
        drain = Drain(claimed, step.deadline, stop_operands=step.stop_operands, kubelet_may_be_dead=repairing)
        # An install follows an upgrade's drain, and reads the node, its pods and its boot ID for itself.
        node = await drain.run(confirm=claimed.claim.purpose != "upgrade")
        return (await self._until_window_opens(claimed) or node).boot_id

    async def _until_window_opens(self, claimed: ClaimedNode) -> Node | None:
        """A node that was cordoned early can run empty at any hour. Returns it if it had to wait."""
        evict_after, node = claimed.claim.evict_after, None
        upgrade = self.cluster.ledger.cached.upgrades.get(claimed.claim.upgrade or "")
        if evict_after is None or (upgrade and is_urgent(self.cluster.policy, upgrade.spec)):
            return None
        with self.cluster.cache.subscribe(claimed.name) as changes:
            while now() < evict_after and (closed := window_refusal(self.cluster.policy, now())):
                await claimed.show(closed[0])
                await changes.wait(closed[1], evict_after)
                claimed.check_may_disrupt(node := await claimed.current())
        return node


class Drain:
    """Carries out verdicts until the node is empty.

    Destructive steps run one first: it costs little on an empty node, and proves that it is.
    """

    def __init__(
        self,
        claimed: ClaimedNode,
        deadline: datetime,
        *,
        stop_operands: bool,
        kubelet_may_be_dead: bool = False,
    ) -> None:
        self._kubelet_may_be_dead = kubelet_may_be_dead
        self._claimed, self._cluster, self._deadline = claimed, claimed.cluster, deadline
        self._state = _state_of(claimed, stop_operands=stop_operands)
        self._owners = StoppedOwners(claimed)
        self._stopper = Stopper(claimed, self._state, self._owners)
        self._verdict = Verdict()
        self._distant = DistantPods()
        self._show_at = now() + SHOW_AFTER
        self._wake_at: list[datetime | None] = []
        self._asked: dict[str, tuple[datetime, object]] = {}
        self._forced: set[str] = set()

    async def run(self, *, confirm: bool = True) -> Node:
        """Returns the node once it is empty: with `confirm`, once the API server itself shows it so."""
        claimed = self._claimed
        cordoned = await claimed.current()
        with (
            self._cluster.cache.subscribe(claimed.name) as changes,
            self._distant.waking(self._cluster.snapshot, changes),
        ):
            while True:
                self._wake_at = []
                node = await claimed.current()
                left = await self._round(node, None)
                if left is None:
                    if not confirm:
                        return node
                    pods = await self._cluster.nodes.fetch_pods(claimed.name, cordoned=cordoned)
                    node = await claimed.fetch()
                    if (left := await self._round(node, pods)) is None:
                        return node
                deadline = grace_ends(self._cluster.policy, self._verdict.remaining, self._deadline)
                if now() >= deadline:
                    await self._force_or_give_up(left)
                    continue
                if now() >= self._show_at:
                    await claimed.show(left)
                else:
                    self._wake_at.append(self._show_at)
                await changes.wait(deadline, *self._wake_at)

    async def _round(self, node: Node, pods: Collection[Pod] | None) -> str | None:
        """Does what can be done now, and says what is left."""
        claimed, state = self._claimed, self._state
        claimed.check_may_disrupt(node)
        if sibling := self._uncordoned_sibling():
            self._verdict = Verdict()
            self._wake_at.append(now() + timedelta(milliseconds=100))
            return f"waiting for {sibling} to be cordoned too"
        verdict = self._verdict = await self._stop_jobs(node, pods)
        # No watch tells of a new right, and a blocker may hang on any pod of a gang.
        unwatched = state.unchangeable or verdict.blockers
        self._wake_at += [verdict.wake_at, now() + RETRY_REFUSED if unwatched else None]
        if verdict.barrier != Barrier():
            await claimed.change(lambda _: _raising(verdict.barrier))
        async with noting_jobs(claimed, verdict, state):
            await asyncio.gather(*map(self._give_notice, verdict.notify), *map(self._ask, verdict.removals))
        await self._owners.after_round(verdict, state)
        left = verdict.waiting_for(state)
        if left and verdict.is_blocked(state) and now() >= self._show_at and node.reason != left[:600]:
            routine = verdict.only_gives_notice(state)
            await claimed.event(
                node, "DrainWaiting" if routine else "DrainBlocked", left, warning=not routine
            )
        if left and self._kubelet_may_be_dead and not node.ready and verdict.needs_only_the_kubelet:
            self._wake_at.append(now() + RETRY_REFUSED)
            if await kubelet_is_silent(self._cluster.api, node.name, now()):
                return None
        return left

    async def _stop_jobs(self, node: Node, pods: Collection[Pod] | None) -> Verdict:
        """Suspends and surges what is due, and returns the verdict on the pods."""
        cluster, stopper = self._cluster, self._stopper
        stopper.begin_round()
        while True:
            self._claimed.check_may_disrupt(node)
            verdict = judge_drain(cluster.snapshot, cluster.policy, node, now(), self._state, pods=pods)
            self._distant.awaited_by(verdict)
            if await stopper.read_afresh(verdict):
                continue
            if not (verdict.suspensions or verdict.surges):
                return verdict
            # Nothing makes two suspensions under one PDB wait for each other, as two evictions would.
            async with noting_jobs(self._claimed, verdict, self._state), cluster.changing_workloads:
                verdict = judge_drain(cluster.snapshot, cluster.policy, node, now(), self._state, pods=pods)
                await stopper.carry_out(verdict)

    def _uncordoned_sibling(self) -> str | None:
        """An evicted gang must not be placed again on another of the nodes that were taken with it."""
        if group := self._claimed.claim.group:
            for name, claim in self._cluster.ledger.cached.claims.items():
                node = self._cluster.snapshot.nodes.get(name)
                if claim.group == group and node and not node.unschedulable:
                    return name
        return None

    async def _ask(self, removal: Removal) -> None:
        """Each verdict repeats a removal until the cache shows it done, so not each is sent."""
        pod = removal.pod
        pdbs = [pdb.resource_version for pdb in pdbs_of(self._cluster.snapshot, pod)]
        again_at, earlier = self._asked.get(pod.uid, (now(), None))
        # An eviction that was accepted changes its PDB too, and that may reach the cache before the pod does.
        lifted = pdbs != earlier and pod.uid in self._state.refusals
        if pod.uid not in self._forced and (lifted or now() >= again_at):
            again_at = now() + RETRY_REFUSED
            self._asked[pod.uid] = again_at, pdbs
            await self._remove(removal)
        self._wake_at.append(again_at if again_at > now() else None)

    async def _remove(self, removal: Removal) -> None:
        refusal = None
        try:
            await remove(self._cluster.api, removal)
        except KubeError as error:
            refusal = refusal_of(self._cluster.snapshot, removal, str(error), by_pdb=refused_by_pdb(error))
        self._state.answered(removal, refusal)

    async def _give_notice(self, pod: Pod) -> None:
        annotations = {keys.CHECKPOINT_REQUESTED: now().isoformat().replace("+00:00", "Z")}
        patch = {"metadata": {"resourceVersion": pod.resource_version, "annotations": annotations}}
        try:
            raw = await self._cluster.api.patch(paths.pod(pod.namespace, pod.name), patch)
        except KubeError as error:
            if error.status in (404, 409):
                return
            raise
        self._cluster.cache.refresh(Pod.read(raw))
        message = f"node {pod.node_name} is being drained; save your work, then set {keys.CHECKPOINT_DONE}"
        await leave_event(
            self._cluster.api, pod, "CheckpointRequested", message, occasion=self._claimed.claim.token
        )

    async def _force_or_give_up(self, left: str) -> None:
        claimed, cluster = self._claimed, self._cluster
        forced = force_at_timeout(cluster.snapshot, cluster.policy, self._verdict, self._state)
        if not forced:
            if self._state.repair and may_clear(await claimed.current(), self._verdict, self._state):
                await claimed.change(note_blocked)
            raise Failed(f"the drain timed out: {left}")
        message = f"deleting {first_few([each.pod.key for each in forced])}: drain.forceAfterTimeout is set"
        await claimed.event(await claimed.current(), "DrainForced", message, warning=True)
        async with noting_jobs(claimed, self._verdict, self._state):
            await asyncio.gather(*map(self._remove, forced))
        for removal in forced:
            if refusal := self._state.refusals.get(removal.pod.uid):
                raise Failed(f"the drain timed out, and force failed: {removal.pod.key}: {refusal.message}")
        await self._owners.tell([each.pod for each in forced], "deleted")
        self._forced.update(each.pod.uid for each in forced)
        self._deadline = now() + claimed.ticket.limits.drain


def _state_of(claimed: ClaimedNode, *, stop_operands: bool) -> DrainState:
    claim = claimed.claim
    return DrainState(stop_operands, repair=claim.purpose == "repair", evict_after=claim.evict_after)


def _raising(barrier: Barrier) -> NodeChange:
    return NodeChange(labels=barrier.labels, taints=barrier.taints)
