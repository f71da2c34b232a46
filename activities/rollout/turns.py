"""The fleet's side of an upgrade: entering it, taking commands, and claiming its next nodes."""

from datetime import timedelta
from functools import partial
from uuid import uuid4

from temporalio import activity

from activities.base import Activities, now
from activities.drivers.target import set_version
from activities.errors import Refused
from activities.node.claim import ticket_for
from activities.rollout.dry_run import try_writes
from activities.rollout.keeping import keep_reasons, plan_to_keep
from activities.rollout.soak import check_soak
from activities.rollout.taints import update_taints
from activities.rollout.throttle import Throttle
from activities.stalls import is_refusal, stalling
from kube.api import KubeError
from kube.cluster import Cluster
from kube.slices import in_slices
from models.cluster.node import Node
from models.ledger import Ledger
from models.node_change import NodeChange
from models.steps import Commands, Survey, Turn, TurnResult
from models.upgrade import UpgradeSpec
from scheduler.fleet.gates import may_write
from scheduler.rollout.admission import begin_refusal, is_reopening
from scheduler.rollout.advance import advanced
from scheduler.rollout.assessment import assess
from scheduler.rollout.commands import apply_commands, begin, entered, is_outdated
from scheduler.rollout.node_rollouts import repeat_refusal
from scheduler.rollout.rate_limit import limit_start_rate
from scheduler.rollout.sharing import declined
from scheduler.rollout.state import Rollout
from scheduler.rollout.testing import blaming

# A change of phase is reported at once; mere details no more often than this.
DETAILS_EVERY = timedelta(seconds=3)
# Bounds a turn's payload.
STARTS_PER_TURN = 100


class RolloutActivities(Activities):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._throttle = Throttle(cluster)

    @activity.defn
    async def begin_upgrade(self, request: Commands) -> None:
        cluster, spec, given_at = self.cluster, request.spec, activity.info().scheduled_time
        planned = None

        def decide(ledger: Ledger) -> Ledger:
            if is_outdated(ledger, spec.name, given_at):
                return ledger
            snapshot, policy, commands = cluster.snapshot, cluster.policy, request.commands
            refusal = repeat_refusal(ledger, spec.name, request.source)
            if refusal := refusal or begin_refusal(snapshot, policy, ledger, spec, commands, given_at):
                raise Refused(refusal)
            reopening = is_reopening(ledger, spec, commands)
            source, signature = request.source, request.signatures.get("start")
            begun = begin(
                ledger,
                spec,
                given_at,
                reopening=reopening,
                source=source,
                signature=signature,
                planned=planned,
            )
            return self._commanded(begun, request)

        try:
            # The cheap refusals come first, and observe mode must not even try a write.
            ledger = await cluster.ledger.fetch()
            if (entered_now := decide(ledger)) is not ledger:
                await try_writes(cluster, entered_now, entered_now.upgrades[spec.name])
                planned = entered_now.upgrades[spec.name].planned or await plan_to_keep(cluster, spec)
            await cluster.ledger.change(decide)
        except KubeError as error:
            if not is_refusal(error, activity.info().attempt):
                raise
            raise Refused(f"the API server refused: {error}") from None

    @activity.defn
    async def steer_upgrade(self, request: Commands) -> None:
        await self._until_enforcing()
        await self.cluster.ledger.change(
            lambda ledger: self._commanded(entered(ledger, request.spec, now()), request)
        )

    @activity.defn
    async def next_turn(self, turn: Turn) -> TurnResult:
        """Claims what may be claimed, and returns when the workflow has something to start or to show."""
        cluster, details_at = self.cluster, now() + DETAILS_EVERY
        with cluster.cache.subscribe() as changes:
            while True:
                await self._throttle.until_due(turn.spec.name)
                changes.event.clear()
                if not cluster.cache.fresh:
                    await changes.wait()
                    continue
                ledger, rollout = await self._advance(turn.spec)
                if rollout.retarget:
                    await self._retarget(rollout)
                    continue
                await self._decline(rollout)
                await self._blame(rollout)
                result = self._result(turn, ledger, rollout)
                if result.status.finished:
                    return result
                self._throttle.note(turn.spec.name, ledger, rollout.wake_at)
                has_details = result.status != turn.status
                if (
                    result.start
                    or result.survey
                    or not turn.status
                    or result.status.phase != turn.status.phase
                ):
                    return result
                if has_details and now() >= details_at:
                    return result
                if rollout.soak_due:
                    await check_soak(cluster, rollout)
                    continue
                await changes.wait(rollout.wake_at, details_at if has_details else None)

    async def _advance(self, spec: UpgradeSpec) -> tuple[Ledger, Rollout]:
        cluster, began = self.cluster, now()
        stored = await cluster.ledger.settled()
        if spec.name not in stored.upgrades:
            # Another worker may have entered it a moment ago.
            stored = await cluster.ledger.fetch()

        def look() -> tuple[Ledger, Ledger, Rollout]:
            seen = cached if spec.name in (cached := cluster.ledger.cached).upgrades else stored
            ledger = entered(seen, spec, began)
            return seen, ledger, self._assess(ledger, spec)

        seen, ledger, rollout = await in_slices(cluster.snapshot, look)
        if not may_write(cluster.policy):
            return ledger, rollout
        stale = await update_taints(cluster, rollout)
        if not rollout.start and rollout.record == cluster.ledger.cached.upgrades.get(spec.name):
            return ledger, rollout
        await keep_reasons(cluster, rollout)

        def decide(ledger: Ledger) -> Ledger:
            nonlocal rollout
            if stale or ledger is not seen:
                rollout = self._assess(entered(ledger, spec, now()), spec)
            return advanced(cluster.snapshot, ledger, rollout, now(), lambda: uuid4().hex[:16])

        ledger = await cluster.ledger.change(decide)
        rollout.note_claims()
        return ledger, rollout

    async def _retarget(self, rollout: Rollout) -> None:
        """By now the ledger has the version that each object named before."""
        for target, version in rollout.retarget:
            if refusal := await set_version(self.cluster, target, version):
                await self._pause(rollout.record.spec, refusal)

    async def _decline(self, rollout: Rollout) -> None:
        cluster, name = self.cluster, rollout.record.spec.name

        def decide(node: Node) -> NodeChange | None:
            return None if node.name in cluster.ledger.cached.claims else declined(node, name)

        for node in rollout.declined if may_write(cluster.policy) else ():
            async with stalling(cluster, node):
                await cluster.nodes.change(cluster.snapshot.nodes.get(node), decide)

    async def _blame(self, rollout: Rollout) -> None:
        cluster = self.cluster
        for blame in rollout.blamed if may_write(cluster.policy) else ():
            async with stalling(cluster, blame.node):
                await cluster.nodes.change(
                    cluster.snapshot.nodes.get(blame.node), partial(blaming, blame=blame)
                )

    async def _pause(self, spec: UpgradeSpec, reason: str) -> None:
        def decide(ledger: Ledger) -> Ledger:
            record = entered(ledger, spec, now()).upgrades[spec.name]
            return ledger.with_upgrade(record.with_pause(reason, now(), itself=True))

        await self.cluster.ledger.change(decide)

    def _assess(self, ledger: Ledger, spec: UpgradeSpec) -> Rollout:
        policy = self.cluster.policy
        with self._throttle.timing():
            rollout = assess(self.cluster.snapshot, policy, ledger, ledger.upgrades[spec.name], now())
        limit_start_rate(rollout, policy, ledger, now())
        return rollout

    def _result(self, turn: Turn, ledger: Ledger, rollout: Rollout) -> TurnResult:
        nodes = self.cluster.snapshot.nodes
        # A claim that shows on its node has a workflow, whichever run of the upgrade started it.
        fresh = {
            name: claim
            for name, claim in ledger.claims.items()
            if claim.upgrade == turn.spec.name and name in nodes and nodes[name].token != claim.token
        }
        tokens, started = {claim.token for claim in ledger.claims.values()}, set(turn.started)
        unstarted = [name for name, claim in fresh.items() if claim.token not in started]
        unread = rollout.unread[:STARTS_PER_TURN]
        return TurnResult(
            status=rollout.record.result or rollout.brief_status(),
            start=[ticket_for(self.cluster, name, fresh[name]) for name in unstarted[:STARTS_PER_TURN]],
            started=[token for token in turn.started if token in tokens],
            survey=Survey(upgrade=turn.spec.name, nodes=unread) if unread else None,
        )

    def _commanded(self, ledger: Ledger, request: Commands) -> Ledger:
        snapshot, policy = self.cluster.snapshot, self.cluster.policy
        name, given_at = request.spec.name, activity.info().scheduled_time
        return apply_commands(snapshot, policy, ledger, name, request.commands, given_at, request.signatures)

    async def _until_enforcing(self) -> None:
        with self.cluster.cache.subscribe() as changes:
            while not may_write(self.cluster.policy):
                await changes.wait()
